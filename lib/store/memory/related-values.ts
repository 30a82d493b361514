import { usesBlockHistory } from '../../core/action.js';
import { needsLog, type Operation, type Outcome } from '../../core/operation.js';
import { BlockHistories } from './block-histories.js';
import { RefundLogs } from './refund-logs.js';

/** The values that some operations need beside their state. Redis keeps these under related keys: see `relatedId`. */
export class RelatedValues {
  readonly histories = new BlockHistories();
  private readonly refundLogs = new RefundLogs();

  /** One value for each operation, as `applyAll` takes them. Undefined if no operation needs one. */
  of(operations: readonly Operation[]): unknown[] | undefined {
    if (!operations.some(hasRelatedValue)) return undefined;
    return operations.map((operation) =>
      usesBlockHistory(operation) ? this.histories.get(operation.id) : this.refundLogs.get(operation),
    );
  }

  save(outcome: Outcome): void {
    this.refundLogs.save(outcome);
    this.histories.save(outcome);
  }
}

function hasRelatedValue(operation: Operation): boolean {
  return usesBlockHistory(operation) || needsLog(operation);
}
