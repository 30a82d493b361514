// Only the handlers that need one of these get it. They keep no state, so they serve any app that uses the class.
import type { CanActivate } from '@nestjs/common';
import { GUARDS_METADATA, INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import { watchGuards } from '../request/hooks/guard-results.js';
import { watchHandlers } from '../request/hooks/handler-hook.js';
import { handlerInterceptor } from '../request/hooks/interceptor.js';
import { detach, expectedRequestOf } from '../request/attachment.js';
import { admitLate } from '../request/shedding/shedding.js';
import { holdUntilHandled } from '../request/slots/slots.js';
import { bind } from './declarations.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import type { LimitedHandler } from './routes.js';

/** Nest has no hook for "after all guards", so this goes last among a handler's own. */
const lastGuard: CanActivate = {
  canActivate(context) {
    const request = expectedRequestOf(context);
    if (!request?.route.checksAfterGuards) return true;
    const checked = request.checkAfterGuards();
    if (!request.route.holdsSlots) return (detach(request), checked);
    return checked === true
      ? holdUntilHandled(request)
      : Promise.resolve(checked).then((admitted) => admitted && holdUntilHandled(request));
  },
};

const sheddingGuard: CanActivate = { canActivate: admitLate };

/** Call it before `bindEnhancers`, so that no limit is charged after the guards for a request that is shed. */
export function bindSheddingGuard(handler: object): void {
  bind(GUARDS_METADATA, handler, sheddingGuard, 'last');
}

export function bindEnhancers(handlers: readonly LimitedHandler[]): void {
  // First, because the wrappers are what the rest must be bound to.
  for (const { route, binding } of handlers) {
    binding.bind?.(route);
    if (route.watchesGuards) watchGuards(binding.contextType);
    if (route.transport.hasGuards && (route.holdsSlots || route.transport.quirks?.skipsDepartedClients))
      watchHandlers();
  }
  for (const { route, binding } of handlers) {
    const { host, method, transport, checksAfterGuards, followsHandler } = route;
    // Global enhancers may not reach these transports, and ours must come before the class's own.
    if (!binding.hasAppLimits) bind(GUARDS_METADATA, host, RateLimitGuard, 'first');
    if (!transport.hasGuards) continue;
    const handler: object = host.prototype[method];
    if (checksAfterGuards) bind(GUARDS_METADATA, handler, lastGuard, 'last');
    if (followsHandler) bind(INTERCEPTORS_METADATA, handler, handlerInterceptor, 'first');
  }
}
