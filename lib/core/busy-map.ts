const RENEW_AFTER_DELETES = 10_000;

/**
 * A Map for entries that come and go with every request.
 *
 * When V8 rebuilds a Map's table, the old table points to the new one. So once one table has reached the old
 * generation, it keeps every later one alive until a full collection, with all their values. That took a fifth of
 * the time of a concurrency limit. Starting a new Map now and then breaks the chain.
 */
export class BusyMap<K, V> {
  private map = new Map<K, V>();
  private deletes = 0;

  get size(): number {
    return this.map.size;
  }

  get(key: K): V | undefined {
    return this.map.get(key);
  }

  set(key: K, value: V): void {
    this.map.set(key, value);
  }

  delete(key: K): void {
    this.map.delete(key);
    if (++this.deletes < RENEW_AFTER_DELETES + 10 * this.map.size) return;
    this.map = new Map(this.map);
    this.deletes = 0;
  }

  /** A copy, so that entries can be deleted on the way. */
  values(): V[] {
    return [...this.map.values()];
  }
}
