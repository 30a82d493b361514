import { type CanActivate, type ExecutionContext, Inject, Injectable } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { secondCore } from '../nest.js';
import { attach, isAttached } from '../request/attachment.js';
import { LimitedRequest } from '../request/limited-request.js';
import { needsNestHooks } from '../request/route/route.js';
import { type Runtime, RUNTIME } from '../request/runtime.js';
import { type Routes, ROUTES } from './routes.js';

/** Enforces the limits of a route. However often it is bound, a request pays once. */
@Injectable()
export class RateLimitGuard implements CanActivate {
  constructor(
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Inject(ROUTES) private readonly routes: Routes,
  ) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    if (!this.runtime.isEnforcing || isAttached(context)) return true;
    const handler = this.routes.find(context);
    if (!handler) return true;

    const { binding, route } = handler;
    const mayGoOn = binding.onCall?.(context.getArgs(), route);
    if (!route) return mayGoOn ?? true;

    // We have wrapped the methods of only our own copy of @nestjs/core.
    const isFromOurCore = context instanceof ExecutionContextHost;
    if (!isFromOurCore && needsNestHooks(route)) throw secondCore(route.place);

    const request =
      binding.afterMiddleware?.createRequest(route, context) ?? new LimitedRequest(this.runtime, route, context);
    attach(request);
    return mayGoOn ? checkWhenReady(request, mayGoOn) : request.checkBeforeGuards();
  }
}

async function checkWhenReady(request: LimitedRequest, mayGoOn: Promise<boolean>): Promise<boolean> {
  return (await mayGoOn) && request.checkBeforeGuards();
}
