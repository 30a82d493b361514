// Under `count`, a request is charged first and may be refunded later. So a limit can be full of requests that will not
// count, and that must not start a `blockFor`. We keep a second count, of only the requests that did count.
import { relatedId } from '../core/id.js';
import { adjust, type Outcome, peek, type Take } from '../core/operation.js';
import type { Limiter } from '../limiter/limiter.js';
import type { Reservation } from '../limiter/reservation.js';

/** The request has ended, and what it is still charged stays. */
export function noteCounted(limiter: Limiter, { take: { rule, id }, standingCost }: Reservation): void {
  if (rule.blockMs > 0 && standingCost > 0) void limiter.apply([adjust(rule, relatedId(id, 'counted'), standingCost)]);
}

/** Starts the block that a refused take has held back, if the requests that counted are enough to refuse it. */
export async function blockIfCounted(limiter: Limiter, take: Take, outcome: Outcome): Promise<Outcome> {
  const { rule, id, cost } = take;
  if (outcome.reason !== 'exhausted' || take.blockMs === rule.blockMs) return outcome;
  const [counted] = await limiter.apply([peek(rule, relatedId(id, 'counted'), cost)]);
  if (counted.reason !== 'exhausted') return outcome;
  const [blocked] = await limiter.apply([{ ...take, units: 0, blockMs: rule.blockMs }]);
  return blocked.reason ? blocked : outcome;
}
