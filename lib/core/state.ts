import type { Operation } from './operation.js';

/** What a store keeps for one caller of one limit. Times are on the store's clock, in milliseconds since 1970. */
export interface State {
  /** Tokens in use at the time `at`. */
  level: number;
  at: number;
  /** Counted from `at`, so that a clock that steps back cannot make a block longer. */
  blockedMs: number;
  /** Buckets only: the tokens that drain each millisecond. It may no longer be the limit's rate. */
  rate: number;
  /** Quotas only: when the period ends. */
  resetAt: number;
  /** Concurrency limits only. */
  leases: readonly Lease[] | undefined;
  /** Read only for `settle`: the bucket's recent refunds. */
  refunds?: RefundLog;
  /** Read only for `restore`: what other processes have restored already. */
  restored?: State;
}

/** One caller's hold on the slots of a concurrency limit, or its place in the queue for them. */
export interface Lease {
  readonly id: number;
  readonly slots: number;
  readonly expiresAt: number;
  readonly waiting: boolean;
}

export interface RefundLog {
  /** Newest first. */
  readonly entries: readonly Refund[];
  /** A span of time whose whole drain has been withheld from refunds already. */
  readonly paidFrom: number;
  readonly paidUntil: number;
}

export interface Refund {
  readonly tokens: number;
  readonly refundedAt: number;
  /** Among operations with the same time, the higher order came later. */
  readonly refundOrder: number;
  readonly chargedAt: number;
  readonly chargeOrder: number;
}

/** Why a request was refused. */
export type RefusalReason = 'exhausted' | 'too-costly' | 'blocked' | 'unavailable';

/** The result of an operation, and the state after it. */
export interface Outcome extends State {
  /** In an outage, its rule is this process's share of the limit. */
  readonly operation: Operation;
  /** `level` in whole units. */
  used: number;
  /** The units that the operation added, or removed if negative. */
  added: number;
  reason: RefusalReason | undefined;
  /** Whether a `take` was charged. One that fits is not charged when another in its list is refused. */
  taken: boolean;
  /** Whether the state must be saved. */
  changed: boolean;
  degraded: boolean;
  /** For a refusal by Redis: when the call was sent, on the process's clock. */
  sentAt?: number;
}

export function emptyState(): State {
  return { level: 0, at: 0, blockedMs: 0, rate: 0, resetAt: 0, leases: undefined };
}
