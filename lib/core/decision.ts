import { ceilingOf, type Operation, type Outcome, type RefusalReason, requestOf, storedAfter } from './operation.js';
import type { Rule } from './rule.js';
import type { State } from './state.js';

/** The answer of one limit. `remaining` is rounded down. `used` and the times are rounded up. */
export interface Decision {
  /** Whether this limit has room for the cost. */
  allowed: boolean;
  /** The limit's name; `Class.method` or `Class` for an unnamed decorator. */
  name: string;
  capacity: number;
  /** Whole tokens in use. In debt, it is more than `capacity`. */
  used: number;
  /** Whole tokens left. */
  remaining: number;
  /** How long an admitted request must wait for its turn. After `acquire` or `run`, how long it waited. */
  delayMs: number;
  /** When the same request will be admitted: 0 if allowed, `Infinity` if it can never fit. */
  retryAfterMs: number;
  /** When nothing will be in use any more. For a quota, when the period ends. */
  resetAfterMs: number;
  /** Whether it was decided without Redis, in an outage. */
  degraded: boolean;
  /** Why it was refused, or why it would have been without `dryRun`. */
  reason?: RefusalReason;
}

/** The answer of several limits that were charged all or nothing. */
export interface CombinedDecision {
  allowed: boolean;
  /** The longest among the decisions. */
  retryAfterMs: number;
  /** The longest among the decisions. */
  delayMs: number;
  /** One for each entry, in order. */
  decisions: Decision[];
}

/** Redis is tried again at least twice a second, so a second is a fair guess. */
export const UNAVAILABLE_RETRY_MS = 1000;

/** The decision that callers act on. A dry run neither refuses nor holds. */
export function toDecision(outcome: Outcome): Decision {
  const decision = toReportedDecision(outcome);
  return outcome.operation.rule.enforced ? decision : { ...decision, allowed: true, delayMs: 0, retryAfterMs: 0 };
}

/** The decision for events. For a dry run, it says what would have happened. */
export function toReportedDecision(outcome: Outcome): Decision {
  const { rule } = outcome.operation;
  const { whole } = outcome;
  const unlimited = rule.capacity === Infinity;
  const decision: Decision = {
    allowed: unlimited || outcome.reason === undefined,
    name: rule.name,
    capacity: whole?.capacity ?? rule.capacity,
    used: Math.ceil((whole ? rule.round(whole.level) : outcome.used) / rule.unitsPerToken),
    remaining: unlimited ? Infinity : remaining(outcome),
    delayMs: Math.ceil(delayMs(outcome)),
    retryAfterMs: unlimited ? 0 : retryAfterMs(outcome),
    resetAfterMs: msUntil(outcome, 0),
    degraded: outcome.degraded,
  };
  if (!decision.allowed) decision.reason = outcome.reason;
  return decision;
}

/** The answer of a limit that did not count the request. */
export function uncounted({ name, capacity }: Pick<Rule, 'name' | 'capacity'>): Decision {
  const times = { delayMs: 0, retryAfterMs: 0, resetAfterMs: 0 };
  return { allowed: true, name, capacity, used: 0, remaining: Math.floor(capacity), ...times, degraded: false };
}

/** The answer when the limiter itself cannot serve: Redis is down, or the app is closing or overloaded. */
export function unavailable(rule: Pick<Rule, 'name' | 'capacity'>, degraded: boolean): Decision {
  const refusal = { allowed: false, remaining: 0, retryAfterMs: UNAVAILABLE_RETRY_MS, reason: 'unavailable' } as const;
  return { ...uncounted(rule), ...refusal, degraded };
}

export function combine(decisions: Decision[]): CombinedDecision {
  return {
    allowed: decisions.every((decision) => decision.allowed),
    retryAfterMs: Math.max(0, ...decisions.map((decision) => decision.retryAfterMs)),
    delayMs: Math.max(0, ...decisions.map((decision) => decision.delayMs)),
    decisions,
  };
}

export function remaining({ operation, used, state, reason }: Outcome): number {
  if (state.blockedMs > 0 || reason === 'unavailable') return 0;
  return Math.max(0, Math.floor((usableUnits(operation) - used) / operation.rule.unitsPerToken));
}

/** The capacity, less what is reserved for others. */
function usableUnits(operation: Operation): number {
  const { rule } = operation;
  return rule.capacityUnits - (operation.type === 'take' && operation.priority > 0 ? 0 : rule.round(rule.reserved));
}

/** Not rounded. */
export function delayMs({ operation, used, added, taken, reason }: Outcome): number {
  const waits = operation.type === 'take' ? taken : operation.type === 'peek' && reason === undefined;
  return waits ? operation.rule.delayMs(used - added, requestOf(operation).units) : 0;
}

export function retryAfterMs(outcome: Outcome): number {
  if (outcome.reason === undefined) return 0;
  if (outcome.reason === 'unavailable') return UNAVAILABLE_RETRY_MS;
  const request = requestOf(outcome.operation);
  const priority = request.type === 'take' ? request.priority : 0;
  const withinMs = request.type === 'take' ? request.withinMs : undefined;
  const now = outcome.state.at;
  let { rule } = request;
  let waitMs = msUntilFit(rule, outcome.state, request.ceiling);
  // If a temporary override ends first, the numbers that follow it decide.
  while (rule.expiry && now + waitMs >= rule.expiry.at) {
    const from = Math.max(now, rule.expiry.at);
    rule = rule.expiry.next;
    const state = rule.read(storedAfter(outcome), from, request);
    waitMs = from - now + msUntilFit(rule, state, ceilingOf(rule, request.cost, priority, withinMs));
  }
  return Math.max(1, Math.ceil(waitMs));
}

/** Not rounded. */
function msUntilFit(rule: Rule, state: State, ceiling: number): number {
  if (rule.capacity === Infinity) return 0;
  if (ceiling < 0) return Infinity;
  const hasRoom = rule.round(state.level) <= ceiling;
  return Math.max(state.blockedMs, hasRoom ? 0 : rule.msUntil(state, ceiling));
}

/** When `remaining` next grows, or nothing is in use any more. */
export function msUntilMore(outcome: Outcome): number {
  const { rule } = outcome.operation;
  return msUntil(outcome, Math.max(0, usableUnits(outcome.operation) - (remaining(outcome) + 1) * rule.unitsPerToken));
}

/** When any block is over and at most `units` are in use. */
function msUntil(outcome: Outcome, units: number): number {
  return Math.ceil(Math.max(outcome.state.blockedMs, outcome.operation.rule.msUntil(outcome.state, units)));
}
