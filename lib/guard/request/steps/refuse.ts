// Ends a request that is not admitted, because a limit has refused it or a callback has thrown.
import { logErrors } from '../../../limiter/logger.js';
import { RateLimitException, unlisted } from '../../../limiter/rate-limit.exception.js';
import type { RequestState } from '../request-state.js';
import { writeRetryAfter } from '../response/headers.js';
import { withoutStack } from '../response/without-stack.js';
import type { Failure } from '../transport.js';
import type { LimitRefusal } from './verdict.js';

/** See `fail`. */
export function refuse(request: RequestState, refusal: LimitRefusal): Promise<true> {
  // The trace would show only our own code.
  const exception = withoutStack(() => unlisted(new RateLimitException(refusal.decision)));
  return fail(request, exception, refusal);
}

/** Refunds the request, and throws. It resolves only for an event that cannot be refused, whose handler must run. */
export async function fail(request: RequestState, error: unknown, refusal?: LimitRefusal): Promise<true> {
  const { args, route, limiter } = request;
  const { events, broker, quirks } = route.transport;

  const refunds = request.reservation.cancel();
  // The handler will not run, so it will not release the parents' slots.
  if (route.holdsSlots) request.freeUnheldSlots();
  // The headers should show the refunds. At shutdown, there is no time for that.
  if (!limiter.queue.closed) await refunds;

  const isDroppable = refusal !== undefined && mayDrop(request, refusal);
  const failure: Failure = { args, handler: route.handler, error, mayDrop: isDroppable };
  if (events?.handlesAnyway(failure)) return true;
  if (!events) broker?.acknowledge(args);

  const response = request.writeHeaders();
  writeRetryAfter(response, error);
  if (refusal) callOnRefused(request, refusal);
  throw events?.errorFor(failure) ?? quirks?.errorFor?.(failure) ?? error;
}

/** Whether an event is over a limit with `whenLimited: 'drop'`. One that only could not wait, as at shutdown, is not. */
export function mayDrop({ limiter }: RequestState, { demand, decision }: LimitRefusal): boolean {
  const isDeniedByOutage = decision.degraded && limiter.settings.onOutage === 'deny';
  const isOverLimit = decision.reason !== 'unavailable' || isDeniedByOutage;
  return demand.limit.dropsEvents && isOverLimit;
}

function callOnRefused(request: RequestState, { demand, decision }: LimitRefusal): void {
  const { onRefused } = request.limiter.settings;
  if (!onRefused) return;
  void logErrors('"onRefused"', () => onRefused({ req: request.req, key: demand.key, decision }, request.ctx));
}
