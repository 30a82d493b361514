// Tells a call as early as possible that it cannot be served. `costsAhead` are those in its own lane, for each line.
import { type Decision, toDecision, unavailable, UNAVAILABLE_RETRY_MS, uncounted } from '../../core/decision.js';
import type { Demand } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Refusal } from '../reservation.js';
import type { Line, Waiter, WaitRefusal } from './line.js';

/** Gives a refusal if the call cannot be served. Otherwise, if it cannot go at once, it gets its seats. */
export function letWait(waiter: Waiter, costsAhead: readonly number[], now: number): WaitRefusal | undefined {
  const refusal = refusalFor(waiter, costsAhead, now);
  if (refusal || waiter.seats) return refusal;
  const mustWait = waiter.lane.lines.some((line, i) => mustWaitIn(line, waiter, costsAhead[i] ?? 0, now));
  return mustWait ? seat(waiter, costsAhead, now) : undefined;
}

/** Counts the call as one that has to wait. A full line gives up a call of a lower priority, or else refuses this one. */
export function seat(waiter: Waiter, costsAhead: readonly number[], now: number): WaitRefusal | undefined {
  const { lines, priority } = waiter.lane;
  const lowestIn = (line: Line): Waiter | undefined => line.seats.first?.waiter;
  const closed = lines.find((line) => isFull(line, waiter) && (lowestIn(line)?.lane.priority ?? Infinity) >= priority);
  if (closed) return queueIsFull(waiter, closed, costsAhead, now);

  for (const line of lines) {
    const lowest = isFull(line, waiter) ? lowestIn(line) : undefined;
    lowest?.finish(queueIsFull(lowest, line, lowest.lane.costs, now));
  }
  waiter.seats = lines.map((line) => {
    const taken = { waiter, heapIndex: 0 };
    line.seats.add(taken);
    return taken;
  });
  // In a microtask, because the listener may end the wait.
  if (waiter.onWait) void Promise.resolve().then(waiter.onWait);
  return undefined;
}

/** The refusal by the limit in which its turn is latest. */
export function tooLate(waiter: Waiter, costsAhead: readonly number[], now: number): WaitRefusal {
  const refusals = waiter.lane.lines.map((line, i) => refusalBy(line, waiter, costsAhead[i] ?? 0, now));
  const { demand, decision } = refusals.reduce((a, b) => (b.decision.retryAfterMs > a.decision.retryAfterMs ? b : a));
  const cause = decision.reason === 'blocked' ? 'the key is blocked, and ' : '';
  return { demand, decision, why: `${cause}its turn would not come within "maxWait"` };
}

function refusalFor(waiter: Waiter, costsAhead: readonly number[], now: number): WaitRefusal | undefined {
  const { lane, demands, deadline } = waiter;
  for (const [i, { forecast }] of lane.lines.entries()) {
    const demand = demands[i];
    const rule = forecast.ruleFor(demand);
    if (!rule.enforced) continue;
    if (forecast.neverFits(demand)) return tooCostly(demand, rule);
    // Only a call with no deadline waits for Redis to come back.
    if (forecast.last?.reason === 'unavailable' && deadline < Infinity) {
      return { demand, decision: unavailable(rule, { degraded: true }), why: 'Redis is not available' };
    }
    const costAhead = costsAhead[i] ?? 0;
    if (deadline <= now && forecast.expectedAt(demand, costAhead, now) > now) return tooLate(waiter, costsAhead, now);
    // A slot can come free at any moment, and another process can give up its claim.
    const turnAt = forecast.turnAt(demand, costAhead, now);
    if (turnAt < Infinity && turnAt > Math.max(deadline, now)) return tooLate(waiter, costsAhead, now);
  }
  return undefined;
}

function mustWaitIn(line: Line, waiter: Waiter, costAhead: number, now: number): boolean {
  const { forecast } = line;
  if (forecast.last?.reason === 'unavailable') return true;
  if (forecast.expectedAt(line.demandOf(waiter), costAhead, now) > now) return true;
  // There is room, but it is for a call that waits already.
  const next = line.next(now);
  return next?.seats !== undefined && next !== waiter && next.lane.priority >= waiter.lane.priority;
}

function isFull(line: Line, waiter: Waiter): boolean {
  const { rule } = line.demandOf(waiter);
  return rule.enforced && line.seats.size >= rule.maxQueue;
}

function queueIsFull(waiter: Waiter, line: Line, costsAhead: readonly number[], now: number): WaitRefusal {
  const costAhead = costsAhead[waiter.lane.lines.indexOf(line)] ?? 0;
  const { demand, decision } = refusalBy(line, waiter, costAhead, now);
  return { demand, decision, why: `its queue is full ("maxQueue" is ${demand.rule.maxQueue})` };
}

function tooCostly(demand: Demand, rule: Rule): WaitRefusal {
  const decision: Decision = { ...uncounted(rule), allowed: false, retryAfterMs: Infinity, reason: 'too-costly' };
  return { demand, decision, why: `a cost of ${demand.cost} can never fit` };
}

function refusalBy(line: Line, waiter: Waiter, costInLane: number, now: number): Refusal {
  const { forecast, parked } = line;
  const demand = line.demandOf(waiter);
  const waitMs = forecast.expectedAt(demand, costInLane + parked.costAbove(demand.priority), now) - now;
  const retryAfterMs = waitMs === Infinity ? UNAVAILABLE_RETRY_MS : Math.max(1, Math.ceil(waitMs));
  const reason = forecast.unblockedAt > now ? 'blocked' : 'exhausted';
  const known = forecast.last ? toDecision(forecast.last) : uncounted(forecast.ruleFor(demand));
  return { demand, decision: { ...known, allowed: false, remaining: 0, delayMs: 0, retryAfterMs, reason } };
}
