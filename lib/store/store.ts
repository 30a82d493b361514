import type { Operation, Outcome } from '../core/operation.js';

/** Where state lives. */
export interface Store {
  /**
   * Gives one outcome for each operation, in the same order. The operations must have different ids. The takes among
   * them are charged all or nothing. It rejects only with `Unreachable`.
   */
  apply(operations: readonly Operation[]): Promise<Outcome[]>;
}

/**
 * What became of a call that we stopped waiting for. If Redis applied it after all, these are its outcomes. It is
 * 'rejected' if Redis certainly did not apply it, and 'unknown' if we will never know.
 */
export type LateReply = Outcome[] | 'rejected' | 'unknown';

/** Redis did not apply the operations, or did not tell us in time. */
export class Unreachable {
  /** @param late Set if Redis may have applied the operations. */
  constructor(
    readonly message: string,
    readonly late?: Promise<LateReply>,
  ) {}
}

/** An outage that lasts until someone fixes a password, a permission or a certificate. */
export class Misconfigured extends Unreachable {}
