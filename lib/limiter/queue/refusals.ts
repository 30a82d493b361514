// Finds out, as early as possible, that a waiter cannot be served, and says why. Nothing here changes anything.
// `costsAhead` are those of the waiters before it in its own flow.
import { type Decision, toDecision, unavailable, UNAVAILABLE_RETRY_MS, uncounted } from '../../core/decision.js';
import type { Demand } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Refusal } from '../reservation.js';
import type { Forecast } from './forecast.js';
import { costIn, type Costs, type Line, type Waiter, type WaitRefusal } from './line.js';

/** Undefined if the waiter may still be served in time. */
export function findRefusal(waiter: Waiter, costsAhead: Costs, now: number): WaitRefusal | undefined {
  const { deadline } = waiter;
  for (const [line, demand] of waiter.demands) {
    const { forecast } = line;
    const rule = forecast.ruleFor(demand);
    if (!rule.enforced) continue;
    if (forecast.neverFits(demand)) return tooCostly(demand, rule);

    // Only a call with no deadline waits for Redis to come back.
    if (forecast.isStoreUnavailable && deadline < Infinity) {
      return { demand, decision: unavailable(rule, { degraded: true }), why: 'Redis is not available' };
    }
    if (missesDeadline(forecast, demand, { costAhead: costIn(costsAhead, line), deadline, now })) {
      return tooLate(waiter, costsAhead, now);
    }
  }
  return undefined;
}

/** The refusal by the limit in which the waiter's turn is latest. */
export function tooLate(waiter: Waiter, costsAhead: Costs, now: number): WaitRefusal {
  const refusals = waiter.flow.lines.map((line) => refusalBy(line, waiter, costsAhead, now));
  const { demand, decision } = refusals.reduce(longerRefusal);
  const cause = decision.reason === 'blocked' ? 'the key is blocked, and ' : '';
  return { demand, decision, why: `${cause}its turn would not come within "maxWait"` };
}

export function queueIsFull(waiter: Waiter, line: Line, costsAhead: Costs, now: number): WaitRefusal {
  const { demand, decision } = refusalBy(line, waiter, costsAhead, now);
  return { demand, decision, why: `its queue is full ("maxQueue" is ${demand.rule.maxQueue})` };
}

/** The cause is in this process, and not in the limit. */
export function notAvailable(demand: Demand, why: string, options?: { degraded: boolean }): WaitRefusal {
  return { demand, decision: unavailable(demand.rule, options), why };
}

function missesDeadline(
  forecast: Forecast,
  demand: Demand,
  { costAhead, deadline, now }: { costAhead: number; deadline: number; now: number },
): boolean {
  const isOutOfTime = deadline <= now;
  if (isOutOfTime && forecast.expectedTurnAt(demand, costAhead, now) > now) return true;

  // While there is time, we go by the best case. A slot can come free at any moment, and a process can give up its claim.
  const turnAt = forecast.earliestTurnAt(demand, costAhead, now);
  const waitsForSlot = turnAt === Infinity;
  return !waitsForSlot && turnAt > Math.max(deadline, now);
}

function tooCostly(demand: Demand, rule: Rule): WaitRefusal {
  const decision: Decision = { ...uncounted(rule), allowed: false, retryAfterMs: Infinity, reason: 'too-costly' };
  return { demand, decision, why: `a cost of ${demand.cost} can never fit` };
}

/** Its `retryAfterMs` is when the waiter's turn in this line would have come. */
function refusalBy(line: Line, waiter: Waiter, costsAhead: Costs, now: number): Refusal {
  const { forecast, parked } = line;
  const demand = waiter.demandIn(line);
  const costAhead = costIn(costsAhead, line) + parked.costAbove(demand.priority);
  const waitMs = forecast.expectedTurnAt(demand, costAhead, now) - now;
  const retryAfterMs = waitMs === Infinity ? UNAVAILABLE_RETRY_MS : Math.max(1, Math.ceil(waitMs));

  const reason = forecast.unblockedAt > now ? 'blocked' : 'exhausted';
  const lastKnown = forecast.lastAnswer ? toDecision(forecast.lastAnswer) : uncounted(forecast.ruleFor(demand));
  return { demand, decision: { ...lastKnown, allowed: false, remaining: 0, delayMs: 0, retryAfterMs, reason } };
}

function longerRefusal(first: Refusal, second: Refusal): Refusal {
  return second.decision.retryAfterMs > first.decision.retryAfterMs ? second : first;
}
