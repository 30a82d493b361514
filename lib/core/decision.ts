// Turns the outcome of an operation into the numbers that users see.
import { ceilingOf, type Operation, type Outcome, type RefusalReason, requestOf, storedAfter } from './operation.js';
import type { Rule } from './rule.js';
import type { State } from './state.js';

/** The answer of one limit. `remaining` is rounded down. `used` and the times are rounded up. */
export interface Decision {
  /**
   * Whether this limit has room for the cost. In a refused list it can be true, with nothing charged. In a dry run it is
   * always true, except in an event.
   */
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

/** The decision that callers act on. A dry run neither refuses nor delays a request. */
export function toDecision(outcome: Outcome): Decision {
  const decision = toReportedDecision(outcome);
  if (outcome.operation.rule.enforced) return decision;
  return { ...decision, allowed: true, delayMs: 0, retryAfterMs: 0 };
}

/** The decision for events. For a dry run, it says what would have happened. */
export function toReportedDecision(outcome: Outcome): Decision {
  const { rule } = outcome.operation;
  const { isUnlimited } = rule;
  // In an outage, the rule is only this process's share. Users are told about the whole limit.
  const { whole } = outcome;
  const usedUnits = whole ? rule.round(whole.level) : outcome.used;

  const decision: Decision = {
    allowed: isUnlimited || outcome.reason === undefined,
    name: rule.name,
    capacity: whole?.capacity ?? rule.capacity,
    used: Math.ceil(usedUnits / rule.unitsPerToken),
    remaining: isUnlimited ? Infinity : remaining(outcome),
    delayMs: Math.ceil(delayMs(outcome)),
    retryAfterMs: isUnlimited ? 0 : retryAfterMs(outcome),
    resetAfterMs: Math.ceil(msUntilUnblockedAt(rule, outcome.state, 0)),
    degraded: outcome.degraded,
  };
  if (!decision.allowed) decision.reason = outcome.reason;
  return decision;
}

/** The answer of a limit that did not count the request. */
export function uncounted({ name, capacity }: Pick<Rule, 'name' | 'capacity'>): Decision {
  return {
    allowed: true,
    name,
    capacity,
    used: 0,
    remaining: Math.floor(capacity),
    delayMs: 0,
    retryAfterMs: 0,
    resetAfterMs: 0,
    degraded: false,
  };
}

/** The answer when the limiter itself cannot serve: Redis is down, or the app is closing or overloaded. */
export function unavailable(rule: Pick<Rule, 'name' | 'capacity'>, { degraded = false } = {}): Decision {
  return {
    ...uncounted(rule),
    allowed: false,
    remaining: 0,
    retryAfterMs: UNAVAILABLE_RETRY_MS,
    degraded,
    reason: 'unavailable',
  };
}

export function combine(decisions: Decision[]): CombinedDecision {
  return {
    allowed: decisions.every((decision) => decision.allowed),
    retryAfterMs: Math.max(0, ...decisions.map((decision) => decision.retryAfterMs)),
    delayMs: Math.max(0, ...decisions.map((decision) => decision.delayMs)),
    decisions,
  };
}

/** The decision that refuses longest, or else has least left, or else has used most. */
export function tightest(decisions: readonly Decision[]): Decision | undefined {
  return decisions.toSorted(tightestFirst).at(0);
}

function tightestFirst(one: Decision, other: Decision): number {
  return other.retryAfterMs - one.retryAfterMs || one.remaining - other.remaining || other.used - one.used;
}

/** The whole tokens that this caller could still use. */
export function remaining({ operation, used, state, reason }: Outcome): number {
  if (state.blockedMs > 0 || reason === 'unavailable') return 0;

  const { rule } = operation;
  const freeUnits = rule.usableUnits(priorityOf(operation)) - used;
  return Math.max(0, Math.floor(freeUnits / rule.unitsPerToken));
}

/** How long an admitted request must wait for its turn. It is not rounded. */
export function delayMs({ operation, used, added, taken, reason }: Outcome): number {
  const wouldBeAdmitted = operation.type === 'peek' && reason === undefined;
  const wasAdmitted = operation.type === 'take' && taken;
  if (!wasAdmitted && !wouldBeAdmitted) return 0;

  const unitsAhead = used - added;
  return operation.rule.delayMs(unitsAhead, operation.units);
}

/** How long until the same request would be admitted. */
export function retryAfterMs(outcome: Outcome): number {
  if (outcome.reason === undefined) return 0;
  if (outcome.reason === 'unavailable') return UNAVAILABLE_RETRY_MS;

  const request = requestOf(outcome.operation);
  let waitMs = msUntilFit(request.rule, outcome.state, request.ceiling);
  if (request.rule.expiry) {
    const withinMs = request.type === 'take' ? request.withinMs : undefined;
    waitMs = msAcrossOverrides(outcome, waitMs, (rule, state) => {
      const ceiling = ceilingOf(rule, request.cost, priorityOf(request), withinMs);
      return msUntilFit(rule, state, ceiling);
    });
  }
  // A wait of 0 would say that the request was admitted.
  return Math.max(1, Math.ceil(waitMs));
}

/** How long until `remaining` next grows. If it cannot grow, how long until nothing is in use. */
export function msUntilMore(outcome: Outcome): number {
  const { operation } = outcome;
  const priority = priorityOf(operation);
  const tokens = remaining(outcome) + 1;

  let waitMs = msUntilRemaining(operation.rule, outcome.state, priority, tokens);
  if (operation.rule.expiry) {
    waitMs = msAcrossOverrides(outcome, waitMs, (rule, state) => msUntilRemaining(rule, state, priority, tokens));
  }
  return Math.ceil(waitMs);
}

function priorityOf(operation: Operation): number {
  return operation.type === 'take' ? operation.priority : 0;
}

/**
 * If a temporary override ends before a wait does, the rule that follows the override decides the rest of the wait.
 * @param waitMsUnder How long the caller must wait under a later rule, from a later state.
 */
function msAcrossOverrides(
  outcome: Outcome,
  firstWaitMs: number,
  waitMsUnder: (rule: Rule, state: State) => number,
): number {
  const now = outcome.state.at;
  let { expiry } = outcome.operation.rule;
  let waitMs = firstWaitMs;

  while (expiry && now + waitMs >= expiry.at) {
    const nextRule = expiry.next;
    const startsAt = Math.max(now, expiry.at);
    const state = nextRule.read(storedAfter(outcome), startsAt, requestOf(outcome.operation));
    const restMs = nextRule.isUnlimited ? 0 : waitMsUnder(nextRule, state);

    waitMs = startsAt - now + restMs;
    expiry = nextRule.expiry;
  }
  return waitMs;
}

/** How long until a request with this ceiling is admitted. */
function msUntilFit(rule: Rule, state: State, ceiling: number): number {
  if (ceiling < 0) return Infinity;
  const hasRoom = rule.round(state.level) <= ceiling;
  return hasRoom ? state.blockedMs : msUntilUnblockedAt(rule, state, ceiling);
}

/** How long until so many tokens are left. If there can never be so many, how long until nothing is in use. */
function msUntilRemaining(rule: Rule, state: State, priority: number, tokens: number): number {
  const ceiling = rule.usableUnits(priority) - tokens * rule.unitsPerToken;
  return ceiling < 0 ? msUntilUnblockedAt(rule, state, 0) : msUntilFit(rule, state, ceiling);
}

/** How long until any block is over and at most `units` are in use. */
function msUntilUnblockedAt(rule: Rule, state: State, units: number): number {
  return Math.max(state.blockedMs, rule.msUntil(state, units));
}
