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
    resetAfterMs: Math.ceil(msUntil(rule, outcome.state, 0)),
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
export function unavailable(rule: Pick<Rule, 'name' | 'capacity'>, { degraded = false } = {}): Decision {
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

/** The one that refuses longest, or else has least left. */
export function tightest(decisions: readonly Decision[]): Decision | undefined {
  return decisions.toSorted(
    (a, b) => b.retryAfterMs - a.retryAfterMs || a.remaining - b.remaining || b.used - a.used,
  )[0];
}

export function remaining({ operation, used, state, reason }: Outcome): number {
  if (state.blockedMs > 0 || reason === 'unavailable') return 0;
  return Math.max(
    0,
    Math.floor((operation.rule.usableUnits(priorityOf(operation)) - used) / operation.rule.unitsPerToken),
  );
}

function priorityOf(operation: Operation): number {
  return operation.type === 'take' ? operation.priority : 0;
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
  const { rule, cost, ceiling } = request;
  const withinMs = request.type === 'take' ? request.withinMs : undefined;
  let waitMs = msUntilFit(rule, outcome.state, ceiling);
  if (rule.expiry) {
    const waitUnder: Wait = (next, state) =>
      msUntilFit(next, state, ceilingOf(next, cost, priorityOf(request), withinMs));
    waitMs = acrossOverrides(outcome, waitMs, waitUnder);
  }
  return Math.max(1, Math.ceil(waitMs));
}

/** When `remaining` next grows, or nothing is in use any more. */
export function msUntilMore(outcome: Outcome): number {
  const { operation, state } = outcome;
  const tokens = remaining(outcome) + 1;
  const waitMs = msUntilLeft(operation.rule, state, operation, tokens);
  if (!operation.rule.expiry) return Math.ceil(waitMs);
  return Math.ceil(acrossOverrides(outcome, waitMs, (next, later) => msUntilLeft(next, later, operation, tokens)));
}

/** How long a caller in this state must wait under this rule. */
type Wait = (rule: Rule, state: State) => number;

/** If a temporary override ends before a wait does, the numbers that follow it decide. */
function acrossOverrides(outcome: Outcome, firstWaitMs: number, waitUnder: Wait): number {
  const now = outcome.state.at;
  let { expiry } = outcome.operation.rule;
  let waitMs = firstWaitMs;
  while (expiry && now + waitMs >= expiry.at) {
    const { next } = expiry;
    const from = Math.max(now, expiry.at);
    const state = next.read(storedAfter(outcome), from, requestOf(outcome.operation));
    waitMs = from - now + (next.capacity === Infinity ? 0 : waitUnder(next, state));
    expiry = next.expiry;
  }
  return waitMs;
}

function msUntilFit(rule: Rule, state: State, ceiling: number): number {
  if (ceiling < 0) return Infinity;
  return rule.round(state.level) > ceiling ? msUntil(rule, state, ceiling) : state.blockedMs;
}

function msUntilLeft(rule: Rule, state: State, operation: Operation, tokens: number): number {
  const units = rule.usableUnits(priorityOf(operation)) - tokens * rule.unitsPerToken;
  return units < 0 ? msUntil(rule, state, 0) : msUntilFit(rule, state, units);
}

/** When any block is over and at most `units` are in use. */
function msUntil(rule: Rule, state: State, units: number): number {
  return Math.max(state.blockedMs, rule.msUntil(state, units));
}
