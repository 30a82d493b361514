// Binds our guards, our interceptor and our hooks, each only to the handlers that need it.
// They keep no state, so they serve any app that uses the class.
import type { CanActivate } from '@nestjs/common';
import { GUARDS_METADATA, INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import { watchGuards } from '../request/hooks/guard-results.js';
import { watchHandlers } from '../request/hooks/handler-hook.js';
import { handlerInterceptor } from '../request/hooks/interceptor.js';
import { lastGuard } from '../request/hooks/last-guard.js';
import { admitLate } from '../request/shedding/shedding.js';
import { bind } from './declarations.js';
import type { LimitedHandler } from './handler.js';
import { RateLimitGuard } from './rate-limit.guard.js';

const sheddingGuard: CanActivate = { canActivate: admitLate };

/** @param shedLate See `Routes.takeShedLate`. */
export function bindEnhancers(handlers: readonly LimitedHandler[], shedLate: readonly object[]): void {
  // This guard comes before our last one, so that no limit is charged after the guards for a request that is shed.
  for (const handler of shedLate) bind(GUARDS_METADATA, handler, sheddingGuard, 'last');
  // A binding may wrap a handler, and the rest must then be bound to the wrapper.
  handlers.forEach(installHooks);
  handlers.forEach(bindToHandler);
}

function installHooks({ route, binding }: LimitedHandler): void {
  const { transport } = route;
  binding.bind?.(route);
  if (route.watchesGuards) watchGuards(binding.contextType);
  const needsHandlerHook = route.holdsSlots || transport.quirks?.skipsDepartedClients;
  if (transport.hasGuards && needsHandlerHook) watchHandlers();
}

function bindToHandler({ route, binding }: LimitedHandler): void {
  const { host, method, transport } = route;
  // Global enhancers may not reach these transports, and ours must come before the class's own.
  if (!binding.usesHttpApp) bind(GUARDS_METADATA, host, RateLimitGuard, 'first');
  if (!transport.hasGuards) return;

  const handler: object = host.prototype[method];
  if (route.checksAfterGuards) bind(GUARDS_METADATA, handler, lastGuard, 'last');
  if (route.followsHandler) bind(INTERCEPTORS_METADATA, handler, handlerInterceptor, 'first');
}
