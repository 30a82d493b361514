import { type CanActivate, type ExecutionContext, Inject, Injectable } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { secondCore } from '../nest.js';
import { LimitedRequest } from '../request/limited-request.js';
import { attach, isAttached } from '../request/attachment.js';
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
    const handler = this.runtime.isEnforcing && !isAttached(context) && this.routes.find(context);
    if (!handler) return true;
    const { binding, route } = handler;
    const mayGoOn = binding.onCall?.(context.getArgs(), route);
    if (!route) return mayGoOn ?? true;
    if (needsNestHooks(route) && !(context instanceof ExecutionContextHost)) throw secondCore(route.place);
    const request =
      binding.afterMiddleware?.createRequest(route, context) ?? new LimitedRequest(this.runtime, route, context);
    attach(request);
    return mayGoOn ? mayGoOn.then((goesOn) => goesOn && request.checkBeforeGuards()) : request.checkBeforeGuards();
  }
}
