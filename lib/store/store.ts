import type { Outcome } from '../bucket/arithmetic.js';
import type { Charge } from '../bucket/charge.js';

/** Gets one outcome for each charge, dated on the process's clock. It may be called at once, and may not throw. */
export type Done = (result: Outcome[] | Unreachable) => void;

/** Where buckets live. Stores wrap one another, and a promise in each layer would cost a tenth of the speed. */
export interface Store {
  /** Applies the charges, each to a different bucket, all or nothing. */
  apply(charges: readonly Charge[], done: Done): void;
  /** Rejects only for a mistake in the configuration. */
  open(): Promise<void>;
  close(): Promise<void>;
}

/** Told, as often as it may have changed, why a part of a store is out of reach, or that none is. */
export type HealthListener = (cause: Error | undefined) => void;

/** A store that can be out of reach. Its `apply` then gives `Unreachable`. */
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

/** An outage that will not pass until someone mends a password, a permission or a certificate. */
export class Misconfigured extends Unreachable {}

/** What a caller makes of the outcomes. Doing it here spares the caller a second promise. */
export type Read<T> = (outcomes: Outcome[]) => T;

/** `apply` as a promise: of the outcomes, or of what `read` makes of them. */
export function ask<T = Outcome[]>(
  store: Pick<Store, 'apply'>,
  charges: readonly Charge[],
  read?: Read<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    store.apply(charges, (result) =>
      Array.isArray(result) ? resolve(read ? read(result) : (result as T)) : reject(result),
    );
  });
}
