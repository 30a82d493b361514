import { needsLog, type Operation, type Outcome } from '../../core/operation.js';
import { RecentValues } from './recent-values.js';

/** A log can be large, so we keep fewer logs than states. */
const MAX_LOGS = 10_000;

/** The logs that settles keep beside their states: see `Rule.needsLog`. */
export class RefundLogs {
  private readonly logs = new RecentValues<unknown>(MAX_LOGS);
  /** All the logs in the older half were saved by this time. */
  private olderHalfUntil = -Infinity;
  /** Refunds until this time may have been forgotten. */
  private forgottenUntil = -Infinity;

  /** Undefined for an operation that has no log. */
  get(operation: Operation): unknown {
    if (!needsLog(operation)) return undefined;
    const { rule, id, charge } = operation;
    const log = this.logs.get(id);
    const mayBeIncomplete = charge.state.at <= this.forgottenUntil;
    return mayBeIncomplete ? rule.distrustLog(log, charge) : log;
  }

  save({ operation, log, state }: Outcome): void {
    if (!log) return;
    if (this.logs.isFull) {
      this.forgottenUntil = this.olderHalfUntil;
      this.olderHalfUntil = state.at;
    }
    this.logs.set(operation.id, log);
  }
}
