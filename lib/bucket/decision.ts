import type { Outcome, RefusalReason } from './arithmetic.js';
import { Action, unheldLevel } from './charge.js';
import type { Rule } from './rule.js';

/** The answer of one limit. `remaining` is rounded down, and times are rounded up. */
export interface Decision {
  /** Whether this limit has room for the cost. */
  allowed: boolean;
  /** The limit's name; `Class.method` or `Class` for an unnamed decorator. */
  name: string;
  capacity: number;
  /** Whole tokens left. */
  remaining: number;
  /** How long an admitted request must wait for its turn. */
  delayMs: number;
  /** When the same request will be admitted: 0 if allowed, `Infinity` if it can never fit. */
  retryAfterMs: number;
  /** When the bucket will be as new. */
  resetAfterMs: number;
  /** Whether it was decided without Redis, in an outage. */
  degraded: boolean;
  /** Why it was refused, or why it would have been but for `dryRun`. */
  reason?: RefusalReason;
}

/** The answer of several limits that were charged all or nothing. */
export interface CombinedDecision {
  allowed: boolean;
  /** The longest of the decisions'. */
  retryAfterMs: number;
  /** The longest of the decisions'. */
  delayMs: number;
  /** One for each entry, in order. */
  decisions: Decision[];
}

/** Redis is tried again twice a second, so a second is a fair guess. */
const UNAVAILABLE_RETRY_MS = 1000;

/** The decision that callers act on, in which a dry run neither refuses nor holds. */
export function toDecision(outcome: Outcome): Decision {
  const decision = toVerdict(outcome);
  return outcome.charge.rule.dryRun ? { ...decision, allowed: true, delayMs: 0, retryAfterMs: 0 } : decision;
}

/** The decision as judged, dry run or not. */
export function toVerdict(outcome: Outcome): Decision {
  const { rule } = outcome.charge;
  const decision: Decision = {
    allowed: outcome.reason === undefined,
    name: rule.name,
    capacity: rule.capacity,
    remaining: remaining(outcome),
    delayMs: delayMs(outcome),
    retryAfterMs: retryAfterMs(outcome),
    resetAfterMs: msUntil(outcome, 0),
    degraded: outcome.degraded,
  };
  if (outcome.reason !== undefined) decision.reason = outcome.reason;
  return decision;
}

/** The answer of a limit that left the request out. */
export function untouched({ name, capacity }: Rule): Decision {
  const times = { delayMs: 0, retryAfterMs: 0, resetAfterMs: 0 };
  return { allowed: true, name, capacity, remaining: Math.floor(capacity), ...times, degraded: false };
}

/** The answer when the limiter itself cannot serve: Redis is away, or the app is closing. */
export function unavailable(rule: Rule, degraded: boolean): Decision {
  const refusal = { allowed: false, remaining: 0, retryAfterMs: UNAVAILABLE_RETRY_MS, reason: 'unavailable' } as const;
  return { ...untouched(rule), ...refusal, degraded };
}

export function combine(decisions: Decision[]): CombinedDecision {
  return {
    allowed: decisions.every((decision) => decision.allowed),
    retryAfterMs: Math.max(0, ...decisions.map((decision) => decision.retryAfterMs)),
    delayMs: Math.max(0, ...decisions.map((decision) => decision.delayMs)),
    decisions,
  };
}

/** Whether this outcome turns its whole list down. */
export function refuses({ charge, reason }: Outcome): boolean {
  return reason !== undefined && charge.action === Action.Take;
}

export function remaining({ charge: { rule }, used, blockedMs, reason }: Outcome): number {
  if (blockedMs > 0 || reason === 'unavailable') return 0;
  return Math.max(0, Math.floor((rule.capacityUnits - used) / rule.unitsPerToken));
}

export function delayMs({ charge, used, taken, reason }: Outcome): number {
  if (!taken && (charge.action !== Action.Peek || reason !== undefined)) return 0;
  const ahead = used - (taken ? charge.units : 0) - unheldLevel(charge.rule, charge.units);
  return ahead > 0 ? Math.ceil(ahead / charge.rule.unitsPerMs) : 0;
}

export function retryAfterMs(outcome: Outcome): number {
  if (outcome.reason === undefined) return 0;
  if (outcome.reason === 'too-costly') return Infinity;
  return outcome.reason === 'unavailable' ? UNAVAILABLE_RETRY_MS : msUntil(outcome, outcome.charge.ceiling);
}

/** When `remaining` next grows, or the bucket is as new. */
export function msUntilMore(outcome: Outcome): number {
  const { rule } = outcome.charge;
  return msUntil(outcome, Math.max(0, rule.capacityUnits - (remaining(outcome) + 1) * rule.unitsPerToken));
}

/** When any block is over and the level has fallen far enough to be rounded to `units`. */
function msUntil({ charge: { rule }, level, tokensPerMs, blockedMs }: Outcome, units: number): number {
  const unitsPerMs = tokensPerMs > rule.tokensPerMs ? tokensPerMs * rule.unitsPerToken : rule.unitsPerMs;
  return Math.ceil(Math.max(blockedMs, (level * rule.unitsPerToken - units - 0.5) / unitsPerMs));
}
