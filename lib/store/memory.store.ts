import { applyCharges, emptyBucket, type Outcome } from '../bucket/arithmetic.js';
import type { Charge } from '../bucket/charge.js';
import type { Clock } from '../bucket/clock.js';
import { BucketTable } from './bucket-table.js';
import type { Done, Store } from './store.js';

/** Buckets in this process alone. */
export class MemoryStore implements Store {
  constructor(
    private readonly clock: Clock,
    private readonly table: BucketTable = new BucketTable(clock),
  ) {}

  apply(charges: readonly Charge[], done: Done): void {
    done(this.applyNow(charges));
  }

  applyNow(charges: readonly Charge[]): Outcome[] {
    const buckets = charges.map(({ id }) => this.table.get(id) ?? emptyBucket());
    const outcomes = applyCharges(charges, buckets, this.clock.now());
    outcomes.forEach((outcome, i) => {
      // A bucket that was never written has no rate, and needs no room.
      if (buckets[i].tokensPerMs > 0) this.table.save(outcome, buckets[i]);
    });
    return outcomes;
  }

  async open(): Promise<void> {}

  async close(): Promise<void> {
    this.table.clear();
  }
}
