import { usesBlockHistory } from '../../core/action.js';
import { apply, applyAll } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import { type Id, relatedId } from '../../core/id.js';
import type { Operation, Outcome, Take } from '../../core/operation.js';
import type { Store } from '../store.js';
import { RelatedValues } from './related-values.js';
import { StateTable } from './state-table.js';

/** Keeps state in this process alone. */
export class MemoryStore implements Store {
  private readonly related = new RelatedValues();

  constructor(
    private readonly clock: Clock,
    private readonly table: StateTable = new StateTable(clock),
  ) {}

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    return Promise.resolve(this.decide(operations));
  }

  decide(operations: readonly Operation[]): Outcome[] {
    const now = this.clock.now();
    const states = operations.map(({ id }) => this.table.get(id)?.state);
    const outcomes = applyAll(operations, states, this.sinceEpoch(now), this.related.of(operations));

    for (const outcome of outcomes) {
      if (outcome.changed) this.table.save(this.table.get(outcome.operation.id), outcome, now);
      this.related.save(outcome);
    }
    return outcomes;
  }

  /** A fast path for limiter/consume.ts. It does what `decide` does, for one take with no lease. */
  takeOne(take: Take): Outcome {
    if (usesBlockHistory(take)) return this.decide([take])[0];
    const now = this.clock.now();
    const entry = this.table.get(take.id);
    const outcome = apply(take, entry?.state, this.sinceEpoch(now));
    if (outcome.changed) this.table.save(entry, outcome, now);
    return outcome;
  }

  /** The ids that start with this tag. A history of blocks is listed under its related id, as it is in Redis. */
  *idsUnder(tag: string): Generator<Id> {
    for (const { id } of this.table.entries(tag)) yield id;
    for (const id of this.related.histories.ids()) {
      if (id.limit.startsWith(tag)) yield relatedId(id, 'blocks');
    }
  }

  clear(): void {
    this.table.clear();
  }

  /** States are dated in milliseconds since 1970, as they are in Redis. */
  private sinceEpoch(now: number): number {
    return now + this.clock.epochOffset(now);
  }
}
