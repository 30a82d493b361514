import type { State } from '../../core/state.js';

export interface BucketState extends State {
  /** The tokens that drain each millisecond. The last take set it, so it may no longer be the limit's rate. */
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

/** One refund, or several that were merged. */
export interface Refund {
  readonly tokens: number;
  readonly refundedAt: number;
  /** Among operations with the same time, the higher order came later. */
  readonly refundOrder: number;
  /** The time and the order of the charge that was refunded. */
  readonly chargedAt: number;
  readonly chargeOrder: number;
}
