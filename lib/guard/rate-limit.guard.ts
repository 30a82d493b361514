import { type CanActivate, type ExecutionContext, Inject, Injectable } from '@nestjs/common';
import { grpc, pauseStream } from '../transport/grpc.js';
import { exposeToBrowsers } from '../transport/headers.js';
import { rawOf } from '../transport/http.js';
import { transportOfCall } from '../transport/transports.js';
import { whenConnected } from './connections.js';
import { LimitedRequest } from './limited-request.js';
import { notYetCharged, passedMiddleware } from './middleware.js';
import { fieldOfOperation } from './operation-limits.js';
import { attach, isAttached } from './request-state.js';
import type { Route } from './route.js';
import { type Runtime, RUNTIME } from './runtime.js';

/** Enforces the limits of a route. However often it is bound, a request pays once. */
@Injectable()
export class RateLimitGuard implements CanActivate {
  constructor(@Inject(RUNTIME) private readonly runtime: Runtime) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    if (!this.runtime.isEnforcing || isAttached(context)) return true;
    const type = context.getType<string>();
    const route = this.runtime.routes.find(context);
    // Also without limits, because the handler may throw a RateLimitException of its own.
    if (type === 'http' || type === 'graphql') exposeHeaders(context, route);
    const connected = type === 'ws' ? whenConnected(context.getArgByIndex(0)) : undefined;
    if (!route) return connected ?? true;
    const request = this.createRequest(route, context);
    attach(request);
    if (route.transport === grpc) pauseStream(request.args);
    return connected ? connected.then((admitted) => admitted && request.checkEarly()) : request.checkEarly();
  }

  private createRequest(route: Route, context: ExecutionContext): LimitedRequest {
    const earlier = route.transport.hasAppLimits ? passedMiddleware(route.transport.request(context.getArgs())) : [];
    const limits = notYetCharged(route.limits, earlier);
    if (route.hasOperationLimits) return fieldOfOperation(this.runtime, route, context, limits, earlier);
    return new LimitedRequest(this.runtime, route, context, limits, earlier);
  }
}

function exposeHeaders(context: ExecutionContext, route: Route | undefined): void {
  const args = context.getArgs();
  const transport = route?.transport ?? transportOfCall(context.getType(), args)!;
  const headers = transport.origin(args)?.headers;
  const response = headers?.origin === undefined ? undefined : transport.response(args);
  if (response) exposeToBrowsers(headers, rawOf(response));
}
