import type { Operation, Outcome } from '../core/operation.js';

/** Gets one outcome for each operation. It may be called at once, and must not throw. */
export type Done = (result: Outcome[] | Unreachable) => void;

/** Where state lives. Stores wrap one another with callbacks: a promise in each would cost a tenth of the speed. */
export interface Store {
  /** Applies the operations, which have different ids. The takes among them are charged all or nothing. */
  apply(operations: readonly Operation[], done: Done): void;
}

/** What became of a call that we stopped waiting for: its outcomes, that Redis rejected it, or that we cannot know. */
export type LateReply = Outcome[] | 'rejected' | 'unknown';

/** Redis did not apply the operations, or did not tell us in time. */
export class Unreachable {
  /** @param late Set if Redis may have applied them. */
  constructor(
    readonly message: string,
    readonly late?: Promise<LateReply>,
  ) {}
}

/** An outage that lasts until someone fixes a password, a permission or a certificate. */
export class Misconfigured extends Unreachable {}

/** Turns outcomes into the caller's result. Doing it here saves the caller a second promise. */
export type Read<T> = (outcomes: Outcome[]) => T;

/** `apply` as a promise. It rejects with `Unreachable`. */
export function applyAsync<T = Outcome[]>(store: Store, operations: readonly Operation[], read?: Read<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    store.apply(operations, (result) =>
      Array.isArray(result) ? resolve(read ? read(result) : (result as T)) : reject(result),
    );
  });
}
