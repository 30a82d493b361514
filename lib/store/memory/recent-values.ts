import { type Id, IdMap, keptId } from '../../core/id.js';

/** A map by id with a bound. When it is full, it forgets the half of its values that were set longest ago. */
export class RecentValues<V> {
  private newer = new IdMap<V>();
  private older = new IdMap<V>();

  constructor(private readonly maxSize: number) {}

  /** Whether the next `set` forgets the older half. */
  get isFull(): boolean {
    return this.newer.size >= this.maxSize / 2;
  }

  get(id: Id): V | undefined {
    return this.newer.get(id) ?? this.older.get(id);
  }

  set(id: Id, value: V): void {
    if (this.isFull) {
      this.older = this.newer;
      this.newer = new IdMap();
    }
    this.newer.set(keptId(id), value);
  }

  *ids(): Generator<Id> {
    for (const half of [this.newer.ids(), this.older.ids()]) yield* half;
  }

  delete(id: Id): void {
    this.newer.delete(id);
    this.older.delete(id);
  }
}
