import { IdMap, keptId } from '../../core/id.js';
import { needsLog, type Operation, type Outcome } from '../../core/operation.js';

const MAX_LOGS = 10_000;

/** The logs that settles keep beside their states: see `Rule.needsLog`. They can be large, so fewer are kept. */
export class RefundLogs {
  private current = new IdMap<unknown>();
  private previous = new IdMap<unknown>();
  private previousEndedAt = -Infinity;
  /** Refunds until this time may have been forgotten. */
  private completeAfter = -Infinity;

  /** Undefined for an operation that has no log. */
  get(operation: Operation): unknown {
    if (!needsLog(operation)) return undefined;
    const { rule, id, charge } = operation;
    const log = this.current.get(id) ?? this.previous.get(id);
    return charge.state.at <= this.completeAfter ? rule.distrustLog(log, charge) : log;
  }

  save({ operation, log, state }: Outcome): void {
    if (!log) return;
    if (this.current.size >= MAX_LOGS / 2) {
      [this.previous, this.current] = [this.current, new IdMap()];
      [this.completeAfter, this.previousEndedAt] = [this.previousEndedAt, state.at];
    }
    this.current.set(keptId(operation.id), log);
  }
}
