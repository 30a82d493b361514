import type { Rule } from './rule.js';
import type { Outcome } from './state.js';

interface Target {
  readonly rule: Rule;
  /** Which caller of which limit. */
  readonly id: string;
}

/** What one request or call asks of one limit. */
export interface Demand extends Target {
  /** In tokens. */
  readonly cost: number;
}

interface Request extends Demand {
  readonly units: number;
  /** The most units in use at which the cost is admitted. Negative if it never is. */
  readonly ceiling: number;
}

/** Charges the cost, if it fits and so does every other enforced take in the list. */
export interface Take extends Request {
  readonly type: 'take';
  /** Set for a reservation: how far off its turn may be, however full the bucket. */
  readonly withinMs: number | undefined;
  /** The block that a refusal starts. */
  readonly blockMs: number;
  /** Concurrency only: the id of the lease to create, and whether a refusal earns a place in the queue. */
  readonly lease: number;
  readonly queues: boolean;
  readonly order: number;
}

/** Says whether the cost would fit. */
export interface Peek extends Request {
  readonly type: 'peek';
}

/** A take that succeeded, as far as a later correction needs to know it. */
export interface Charge {
  /** On the store's clock. */
  readonly at: number;
  readonly order: number;
  /** What it stands at now, after earlier corrections. */
  readonly tokens: number;
  readonly levelBefore: number;
  readonly rate: number;
  readonly resetAt: number;
  readonly degraded: boolean;
}

/** Corrects one earlier charge by `tokens`, or releases a lease. */
export interface Settle extends Target {
  readonly type: 'settle';
  readonly tokens: number;
  readonly units: number;
  readonly charge: Charge;
  readonly order: number;
  readonly lease: number;
}

/** Adds `tokens`, or removes them if negative, whatever the level. */
export interface Adjust extends Target {
  readonly type: 'adjust';
  readonly tokens: number;
  readonly units: number;
  /** Whether to fail in an outage, instead of sending it to Redis afterwards. */
  readonly strict: boolean;
}

export interface Block extends Target {
  readonly type: 'block';
  readonly blockMs: number;
}

export interface Reset extends Target {
  readonly type: 'reset';
}

/** Extends a lease, or creates it even if there is no room: its work is running already. */
export interface Renew extends Target {
  readonly type: 'renew';
  readonly cost: number;
  readonly units: number;
  readonly lease: number;
}

/** Tells Redis what a process admitted in an outage. */
export interface Repay extends Target {
  readonly type: 'repay';
  readonly units: number;
  /** Units that Redis may have already. They are added only as far as the level is below `expectedUnits`. */
  readonly doubtfulUnits: number;
  readonly expectedUnits: number;
  readonly blockMs: number;
}

/** Tells a Redis that has lost data what a process last saw there. Several processes may send the same use. */
export interface Restore extends Target {
  readonly type: 'restore';
  readonly units: number;
  readonly blockMs: number;
}

export type Operation = Take | Peek | Settle | Adjust | Block | Reset | Renew | Repay | Restore;

/** Lease ids count up from a random start, so it is very unlikely that two processes share one. */
let lastLease = Math.floor(Math.random() * 2 ** 52);

/** All the operations in one batch get the same time. They come from one process, so it can number them. */
let lastOrder = 0;

export function take(rule: Rule, id: string, cost: number, withinMs?: number): Take {
  // An unlimited quota still counts. An unlimited bucket has no rate to drain at.
  const units = rule.capacity === Infinity && rule.algorithm !== 'quota' ? 0 : rule.toUnits(cost);
  const ceiling = cost > rule.capacity || rule.capacity === 0 ? -1 : rule.ceiling(units, withinMs);
  const lease = rule.algorithm === 'concurrency' ? ++lastLease : 0;
  const { blockMs } = rule;
  return { type: 'take', rule, id, cost, units, ceiling, withinMs, blockMs, lease, queues: false, order: ++lastOrder };
}

/** A take that charges nothing, and refuses its list if the caller is blocked. */
export function requireUnblocked(rule: Rule, id: string): Take {
  return { ...take(rule, id, 0, Infinity), blockMs: 0 };
}

export function peek(rule: Rule, id: string, cost: number = Math.min(1, rule.capacity)): Peek {
  const { units, ceiling } = take(rule, id, cost);
  return { type: 'peek', rule, id, cost, units, ceiling };
}

export function adjust(rule: Rule, id: string, tokens: number, strict: boolean = false): Adjust {
  return { type: 'adjust', rule, id, tokens, units: rule.toUnits(tokens), strict };
}

/** Moves the charge that a take made, which now stands at `from` tokens, to `to`. */
export function settle({ rule, id, lease, order }: Take, taken: Outcome, from: number, to: number): Settle {
  const { at, rate, resetAt, degraded } = taken;
  const levelBefore = (taken.used - taken.added) / taken.operation.rule.unitsPerToken;
  const charge = { at, order, tokens: from, levelBefore, rate, resetAt, degraded };
  return {
    type: 'settle',
    rule,
    id,
    tokens: to - from,
    units: rule.toUnits(to - from),
    charge,
    lease,
    order: ++lastOrder,
  };
}

export function undo(take: Take, taken: Outcome): Settle {
  return settle(take, taken, take.cost, 0);
}

/** 0 if the operation is not about one lease. */
export function leaseOf(operation: Operation): number {
  return operation.type === 'take' || operation.type === 'settle' || operation.type === 'renew' ? operation.lease : 0;
}

/** The request that an outcome answers. Corrections answer as a `peek` would after them. */
export function requestOf(operation: Operation): Take | Peek {
  return operation.type === 'take' || operation.type === 'peek' ? operation : peek(operation.rule, operation.id);
}

/** Costs come from requests, so we never parse them or guess. */
export function isCost(value: unknown): value is number {
  return Number.isFinite(value) && (value as number) >= 0;
}
