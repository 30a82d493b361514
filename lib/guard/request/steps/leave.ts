// Ends a request that has nobody left to answer.
import { unavailable } from '../../../core/decision.js';
import { RateLimitException } from '../../../limiter/rate-limit.exception.js';
import type { RequestState } from '../request-state.js';

/**
 * Whether a broker has taken the call back, and so will deliver it again.
 * Any other call is handled though its client has hung up, unless we have made it wait.
 */
export function isTakenBack({ route, args }: RequestState): boolean {
  return route.transport.broker !== undefined && route.transport.hasLeft(args);
}

/** Returns what the guard gives Nest, or throws what the broker needs. */
export function leave(request: RequestState): false {
  const { route, args, reservation } = request;
  // Nest will answer 403, which must not count as the client's failure.
  request.reportStatus();
  for (const parent of request.parents) parent.reportStatus();
  void request.holds.releaseGuards?.();
  request.freeUnheldSlots();

  const { broker } = route.transport;
  if (!broker) return false;
  // The call will come again, so this delivery must cost nothing, and be no error.
  void reservation.cancel();
  throw broker.giveBack(args, new RateLimitException(unavailable(route.limits[0].rule)));
}
