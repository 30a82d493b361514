// An operation is an action on one caller's state. This file makes operations, and apply.ts gives their outcomes.
import { randomInt } from 'node:crypto';
import {
  type Action,
  type AdjustAction,
  isRequest,
  type ObserveAction,
  type PayAction,
  type PeekAction,
  type SettleAction,
  type TakeAction,
} from './action.js';
import type { BlockHistory } from './block-history.js';
import type { Rivals } from './claim.js';
import type { Id } from './id.js';
import type { RateLimitKey } from './key.js';
import type { Rule } from './rule.js';
import type { State } from './state.js';

/** Whose state an operation is about, and the rule that applies to it. */
export interface Target {
  readonly rule: Rule;
  readonly id: Id;
}

/** What one request or call asks of one limit. */
export interface Demand extends Target {
  /** The key as the app gave it. */
  readonly key: RateLimitKey;
  /** In tokens. */
  readonly cost: number;
  /** A priority above 0 may use what the limit has `reserved`. All the demands of one call have the same priority. */
  readonly priority: number;
  /** For a cost of 0: only a block refuses it, however full the limit is. */
  readonly onlyIfUnblocked?: boolean;
  /** Whether `rule` is used as it is, with no override applied to it. */
  readonly ignoresOverrides?: boolean;
  /** Whether a response with this status counts. Undefined if all do. */
  readonly counts?: (status: number) => boolean;
}

export type Operation<A extends Action = Action> = A & Target;
export type Take = Operation<TakeAction>;
export type Peek = Operation<PeekAction>;
export type Settle = Operation<SettleAction>;

/** Why a request was refused. */
export type RefusalReason = 'exhausted' | 'too-costly' | 'blocked' | 'unavailable';

/** The result of an operation. */
export interface Outcome {
  /** In an outage, its rule is this process's share of the limit. */
  readonly operation: Operation;
  /** The state as the store had it before the operation. */
  readonly stored: State | undefined;
  /** The state after the operation. */
  readonly state: State;
  /** The level of `state`, in units. `Decision.used` is the same in tokens. */
  used: number;
  /** The units that the operation added, or removed if negative. */
  added: number;
  /** Why a take was refused. For any other operation, why a request would be refused after it. */
  reason: RefusalReason | undefined;
  /** Whether a `take` or a `pay` was charged. A take that fits is not charged when another in its list is refused. */
  taken: boolean;
  /** Whether the state must be saved. */
  changed: boolean;
  /** Whether it was decided without Redis, in an outage. */
  degraded: boolean;
  /** If the rule is a share: the caller's own capacity, and the tokens that they use in all, as far as we know. */
  whole?: { readonly capacity: number; readonly level: number };
  /** For a settle that has a log: that log afterwards. */
  log?: unknown;
  /** For an operation that uses the caller's history of blocks: that history afterwards. */
  history?: BlockHistory;
  /** For a reset: whether it has cleared such a history. */
  hadHistory?: boolean;
  /** For an operation with a claim, if other processes wait too. */
  rivals?: Rivals;
  /** For a refusal by Redis: when the call was sent, on the process's clock. */
  sentAt?: number;
  /** For a take that was admitted under `tolerance`. The numbers above are then this process's estimate. */
  receipt?: Receipt;
}

/** Stands for a take that Redis is told about a moment later. */
export interface Receipt {
  /** Resolves with the take's outcome as Redis has it. Undefined if the charge no longer counted, and was not sent. */
  confirmed(): Promise<Outcome | undefined>;
}

/** What the store has after an outcome. If nothing changed, `state` is only one rule's view of it, and was not saved. */
export function storedAfter({ changed, state, stored }: Outcome): State | undefined {
  return changed ? state : stored;
}

/** An id for a process's leases and claims. It is very unlikely that two processes pick the same. */
export function randomLease(): number {
  return randomInt(1, 2 ** 48);
}

let lastOrder = 0;

/** All the operations in one batch get the same time. They come from one process, so that process can number them. */
function nextOrder(): number {
  lastOrder++;
  return lastOrder;
}

/** The ceiling of a cost that can never fit. */
export const NEVER = -1;

/** The most units in use at which the cost is admitted. With `withinMs`, its turn may be that far off. */
export function ceilingOf(rule: Rule, cost: number, priority: number, withinMs?: number): number {
  if (rule.isSoft) return Infinity;

  const maxCost = rule.maxCostFor(priority);
  if (cost > maxCost || maxCost <= 0) return NEVER;

  // A cost can be above the usable room and still be allowed: see `Room.maxCost`. It goes when nothing is in use.
  const units = rule.unitsToCharge(cost);
  const usableUnits = Math.max(rule.usableUnits(priority), units);
  return rule.ceiling(units, usableUnits, withinMs);
}

export function take(
  rule: Rule,
  id: Id,
  cost: number,
  priority: number = 0,
  withinMs?: number,
  lease: number = 0,
): Take {
  const units = rule.unitsToCharge(cost);
  const ceiling = ceilingOf(rule, cost, priority, withinMs);
  return {
    type: 'take',
    rule,
    id,
    cost,
    units,
    ceiling,
    priority,
    withinMs,
    blockMs: rule.blockMs,
    blockSteps: rule.blockSteps,
    lease: rule.holdsSlots ? lease : 0,
    claim: undefined,
    order: nextOrder(),
  };
}

export function peek(rule: Rule, id: Id, cost: number = defaultPeekCost(rule)): Peek {
  return { type: 'peek', rule, id, cost, units: rule.unitsToCharge(cost), ceiling: ceilingOf(rule, cost, 0) };
}

/** One token, or all of a capacity that is between 0 and 1. */
function defaultPeekCost(rule: Rule): number {
  return rule.hasNoCapacity ? 1 : Math.min(1, rule.capacity);
}

export function adjust(rule: Rule, id: Id, tokens: number, { strict = false } = {}): Operation<AdjustAction> {
  return { type: 'adjust', rule, id, tokens, units: rule.toUnits(tokens), strict };
}

export function pay(rule: Rule, id: Id, tokens: number): Operation<PayAction> {
  return { type: 'pay', rule, id, tokens, units: rule.round(tokens) };
}

export function observe(rule: Rule, id: Id, tokens: number, blockMs: number): Operation<ObserveAction> {
  return { type: 'observe', rule, id, tokens, units: rule.round(tokens), blockMs };
}

/** Changes the charge that a take made from `from` tokens to `to` tokens. `taken` is the take's outcome. */
export function settle({ rule, id, lease, order }: Take, taken: Outcome, from: number, to: number): Settle {
  const levelBefore = (taken.used - taken.added) / taken.operation.rule.unitsPerToken;
  const charge = { state: taken.state, order, tokens: from, levelBefore, degraded: taken.degraded };
  const tokens = to - from;
  return { type: 'settle', rule, id, tokens, units: rule.toUnits(tokens), charge, lease, order: nextOrder() };
}

/** Refunds the whole of a take. */
export function undo(take: Take, taken: Outcome): Settle {
  return settle(take, taken, take.cost, 0);
}

export function needsLog(operation: Operation): operation is Settle {
  return operation.type === 'settle' && operation.rule.needsLog(operation);
}

/** The request that an outcome answers. Corrections answer as a `peek` would after them. */
export function requestOf(operation: Operation): Take | Peek {
  return isRequest(operation) ? operation : peek(operation.rule, operation.id);
}

/** Costs come from requests, so we never parse them or guess. */
export function isCost(value: unknown): value is number {
  return Number.isFinite(value) && (value as number) >= 0;
}
