import { apply, applyAll } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import type { Operation } from '../../core/operation.js';
import type { Outcome, State } from '../../core/state.js';
import type { Done, Store } from '../store.js';
import { RefundLogs } from './refund-logs.js';
import { StateTable } from './state-table.js';

/** State in this process alone. */
export class MemoryStore implements Store {
  private readonly refundLogs = new RefundLogs();

  constructor(
    private readonly clock: Clock,
    private readonly table: StateTable = new StateTable(clock),
  ) {}

  apply(operations: readonly Operation[], done: Done): void {
    done(this.applyNow(operations));
  }

  applyNow(operations: readonly Operation[]): Outcome[] {
    const now = this.clock.now();
    const offset = this.clock.epochOffset(now);
    if (operations.length === 1) {
      // Most lists have one operation, and this finds its row only once.
      const row = this.table.find(operations[0].id);
      const outcome = apply(operations[0], this.load(operations[0], row, offset), now + offset);
      this.save(outcome, row, now);
      return [outcome];
    }
    const states = operations.map((operation) => this.load(operation, this.table.find(operation.id), offset));
    const outcomes = applyAll(operations, states, now + offset);
    for (const outcome of outcomes) this.save(outcome, this.table.find(outcome.operation.id), now);
    return outcomes;
  }

  clear(): void {
    this.table.clear();
  }

  private load(operation: Operation, row: number | undefined, offset: number): State | undefined {
    const state = row === undefined ? undefined : this.table.stateAt(row, offset);
    // Like Redis, we follow the system's clock when it steps.
    if (state) state.at = this.table.storeTimeAt(row!);
    return operation.type === 'settle' ? this.refundLogs.addTo(state, operation) : state;
  }

  private save(outcome: Outcome, row: number | undefined, now: number): void {
    if (outcome.changed) this.table.save(row, outcome, now);
    // A refund of nothing changes the log too.
    if (outcome.operation.type === 'settle') this.refundLogs.save(outcome);
  }
}
