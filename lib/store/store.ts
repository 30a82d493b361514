import type { Operation, Outcome } from '../core/operation.js';

/** Where state lives. */
export interface Store {
  /**
   * Gives one outcome for each operation. Those have different ids, and the takes among them are charged all or nothing.
   * It rejects only with `Unreachable`.
   */
  apply(operations: readonly Operation[]): Promise<Outcome[]>;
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
