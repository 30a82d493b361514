// Only the handlers that need one of these get it. They keep no state, so they serve any app that uses the class.
import type { CanActivate, Type } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA, GUARDS_METADATA, INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import { events } from '../transport/events.js';
import { grpc } from '../transport/grpc.js';
import { connection, ws } from '../transport/ws.js';
import { hideUnseenClients, watchConnections } from './connections.js';
import { bind } from './declarations.js';
import { ClassRefusalFilter } from './filters.js';
import { watchGuards } from './guard-results.js';
import { handlerInterceptor, lastInterceptor } from './interceptor.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import { requestOf } from './request-state.js';
import type { Route } from './route.js';
import type { Runtime } from './runtime.js';
import { holdUntilIntercepted, holdWhileRunning } from './slots.js';
import { wrapMethod } from './wrap-method.js';

/** Nest has no hook for "after all guards", so this goes last among a handler's own. */
const lastGuard: CanActivate = {
  canActivate(context) {
    const request = requestOf(context);
    if (!request?.route.checksLate) return true;
    const checked = request.checkLate();
    return request.route.holdsSlots ? checked.then((admitted) => admitted && holdUntilIntercepted(request)) : checked;
  },
};

const classFilter = new ClassRefusalFilter();

export function bindEnhancers(routes: readonly Route[], runtime: Runtime): void {
  // First, because the wrappers are what the rest must be bound to.
  for (const { host, method, transport, holdsSlots, watchesGuards } of routes) {
    if (watchesGuards) watchGuards();
    if (transport === ws || transport === connection) watchConnections(host, runtime);
    if (transport === connection) hideUnseenClients(host);
    if (holdsSlots && transport !== connection) wrapMethod(host, method, (_, __, call) => holdWhileRunning(call));
  }
  for (const { host, method, transport, checksLate, watchesStatus, holdsSlots } of routes) {
    // Global enhancers may not reach these transports, and ours must come before the class's own.
    if (!transport.hasAppLimits) bind(GUARDS_METADATA, host, RateLimitGuard, 'first');
    if (transport === connection) continue;
    if (!transport.hasAppLimits && holdsSlots) bind(INTERCEPTORS_METADATA, host, handlerInterceptor, 'first');
    const handler: object = host.prototype[method];
    if (checksLate) bind(GUARDS_METADATA, handler, lastGuard, 'last');
    const needsResult = holdsSlots || watchesStatus || transport === events || transport === grpc;
    if (needsResult) bind(INTERCEPTORS_METADATA, handler, handlerInterceptor, 'first');
    if (holdsSlots) bind(INTERCEPTORS_METADATA, handler, lastInterceptor, 'last');
  }
}

/** Nest tries a class's filters from last to first, so the app's own come before this one. */
export function bindRefusalFilter(host: Type): void {
  bind(EXCEPTION_FILTERS_METADATA, host, classFilter, 'first');
}
