// Tells a call as early as possible that it cannot be served.
import { type Decision, toDecision, unavailable, UNAVAILABLE_RETRY_MS, uncounted } from '../../core/decision.js';
import { ceilingOf, type Demand, NEVER } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Refusal } from '../reservation.js';
import type { Waiter, WaitRefusal } from './line.js';

/** Why the call need not wait at all, if that is known. `costsAhead` are those of its own lane, for each line, if any. */
export function refusalFor(waiter: Waiter, costsAhead: readonly number[], now: number): WaitRefusal | undefined {
  const { lane, demands, deadline } = waiter;
  let hasToWait = false;
  for (const [i, { forecast, waiting }] of lane.lines.entries()) {
    const [demand, rule] = [demands[i], forecast.ruleFor(demands[i])];
    if (!rule.enforced) continue;
    if (!forecast.last!.degraded && ceilingOf(rule, demand.cost, demand.priority) === NEVER)
      return tooCostly(demand, rule);
    // Only a call with no deadline waits for Redis to come back.
    if (forecast.last!.reason === 'unavailable' && deadline < Infinity) {
      return { demand, decision: unavailable(rule, true), why: 'Redis is not available' };
    }
    const turnAt = forecast.turnAt(demand, costsAhead[i] ?? 0, now);
    // A slot can come free at any moment.
    if (turnAt === Infinity ? deadline <= now : turnAt > Math.max(deadline, now))
      return tooLate(waiter, costsAhead, now);
    hasToWait ||= turnAt > now || (waiting > 0 && waiter.hasToWait === undefined);
  }
  waiter.hasToWait ??= false;
  return hasToWait ? countAsWaiting(waiter, costsAhead, now) : undefined;
}

/** Gives a refusal if one of its lines is full. */
export function countAsWaiting(waiter: Waiter, costsAhead: readonly number[], now: number): WaitRefusal | undefined {
  const { lane, demands } = waiter;
  if (waiter.hasToWait) return undefined;
  const full = lane.lines.findIndex(
    ({ waiting }, i) => demands[i].rule.enforced && waiting >= demands[i].rule.maxQueue,
  );
  if (full >= 0) {
    return {
      ...refusalAt(waiter, full, costsAhead, now),
      why: `its queue is full ("maxQueue" is ${demands[full].rule.maxQueue})`,
    };
  }
  waiter.hasToWait = true;
  for (const line of lane.lines) line.waiting++;
  // In a microtask, because the listener may end the wait.
  if (waiter.onWait) void Promise.resolve().then(waiter.onWait);
  return undefined;
}

/** The refusal by the limit in which its turn is latest. */
export function tooLate(waiter: Waiter, costsAhead: readonly number[], now: number): WaitRefusal {
  const refusal = waiter.demands
    .map((_, i) => refusalAt(waiter, i, costsAhead, now))
    .reduce((a, b) => (b.decision.retryAfterMs > a.decision.retryAfterMs ? b : a));
  const cause = refusal.decision.reason === 'blocked' ? 'the key is blocked, and ' : '';
  return { ...refusal, why: `${cause}its turn would not come within "maxWait"` };
}

export function tooCostly(demand: Demand, rule: Rule): WaitRefusal {
  const decision: Decision = { ...uncounted(rule), allowed: false, retryAfterMs: Infinity, reason: 'too-costly' };
  return { demand, decision, why: `a cost of ${demand.cost} can never fit` };
}

function refusalAt({ lane, demands }: Waiter, index: number, costsAhead: readonly number[], now: number): Refusal {
  const [{ forecast, costs }, demand] = [lane.lines[index], demands[index]];
  let ahead = costsAhead[index] ?? 0;
  for (const [priority, cost] of costs) if (priority > lane.priority) ahead += cost;
  const { last } = forecast;
  const rule = forecast.ruleFor(demand);
  const waitMs = last && rule.enforced ? forecast.turnAt(demand, ahead, now) - now : 0;
  const retryAfterMs = waitMs === Infinity ? UNAVAILABLE_RETRY_MS : Math.max(1, Math.ceil(waitMs));
  const reason = last?.state.blockedMs ? 'blocked' : 'exhausted';
  const known = last ? toDecision(last) : uncounted(rule);
  return { demand, decision: { ...known, allowed: false, remaining: 0, delayMs: 0, retryAfterMs, reason } };
}
