import { usesBlockHistory } from '../../core/action.js';
import { needsLog, type Operation, type Outcome } from '../../core/operation.js';
import { BlockHistories } from './block-histories.js';
import { RefundLogs } from './refund-logs.js';

/** What Redis keeps under a state's related keys, for the decisions that are made in the process. */
export class RelatedValues {
  readonly histories = new BlockHistories();
  private readonly refundLogs = new RefundLogs();

  /** One for each operation, as `applyAll` takes them. Undefined if no operation has any. */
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
