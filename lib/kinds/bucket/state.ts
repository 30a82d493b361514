import type { State } from '../../core/state.js';

export interface BucketState extends State {
  /** The tokens that drain each millisecond. It may no longer be the limit's rate. */
  rate: number;
}

/** A bucket's recent refunds: see refunds.ts. */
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
