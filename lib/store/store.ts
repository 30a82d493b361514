import type { Outcome } from '../bucket/arithmetic.js';
import type { Charge } from '../bucket/charge.js';

/** Where buckets live. */
export interface Store {
  /** Applies the charges, each to a different bucket, all or nothing. Outcomes are on the process's clock. */
  apply(charges: readonly Charge[]): Promise<Outcome[]>;
  /** Rejects only for a mistake in the configuration. */
  open(): Promise<void>;
  close(): Promise<void>;
}

/** Told, as often as it may have changed, why a part of a store is out of reach, or that none is. */
export type HealthListener = (cause: Error | undefined) => void;

/** A store that can be out of reach. Its `apply` then rejects with `Unreachable`. */
export interface RemoteStore extends Store {
  /** False once the server of this bucket is known to be down. */
  reaches(id: string): boolean;
  onHealth: HealthListener;
}

export class Unreachable extends Error {
  constructor(
    message: string,
    /** Whether the server may have applied the charges all the same. */
    readonly inDoubt = false,
  ) {
    super(message);
  }
}
