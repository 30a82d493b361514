import { blockedAt, type Bucket, type Outcome } from '../bucket/arithmetic.js';
import type { Clock } from '../bucket/clock.js';
import { retryAfterMs } from '../bucket/decision.js';

export const MAX_BUCKETS = 250_000;
const SWEEP_EVERY_MS = 5000;
/** Ranks 1 to 16 grade a bucket by how much of it is used. */
const FULL_RANK = 16;
const KEPT_RANK = FULL_RANK + 1;

export interface Entry extends Bucket {
  capacity: number;
  /** Until then it is among the last to be evicted. */
  keepUntil: number;
}

/** Buckets in the process, never more than `maxSize`. One timer drops those that have drained. */
export class BucketTable {
  private readonly entries = new Map<string, Entry>();
  private cancelSweep: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly onDrop?: (id: string) => void,
    private readonly maxSize: number = MAX_BUCKETS,
  ) {}

  get size(): number {
    return this.entries.size;
  }

  get(id: string): Entry | undefined {
    return this.entries.get(id);
  }

  /** Makes `bucket` the state of the outcome's bucket. */
  save(outcome: Outcome, bucket: Bucket): Entry {
    const { id, rule } = outcome.charge;
    const entry = this.entries.get(id) ?? this.add(id);
    entry.level = bucket.level;
    entry.at = bucket.at;
    entry.tokensPerMs = bucket.tokensPerMs;
    entry.blockedMs = bucket.blockedMs;
    entry.capacity = rule.capacity;
    if (outcome.reason === 'exhausted') entry.keepUntil = outcome.at + retryAfterMs(outcome);
    return entry;
  }

  clear(): void {
    this.cancelSweep?.();
    this.cancelSweep = undefined;
    this.entries.clear();
  }

  private add(id: string): Entry {
    // Room is made for many at once, so that the passes cost little for each new key.
    if (this.entries.size >= this.maxSize) this.evict(Math.ceil(this.maxSize / 4));
    const entry = { level: 0, at: 0, tokensPerMs: 0, blockedMs: 0, capacity: 0, keepUntil: -Infinity };
    this.entries.set(id, entry);
    this.sweepLater();
    return entry;
  }

  private sweepLater(): void {
    const sweep = (): void => {
      this.cancelSweep = undefined;
      this.evict(0);
      if (this.entries.size > 0) this.sweepLater();
    };
    this.cancelSweep ??= this.clock.schedule(SWEEP_EVERY_MS, sweep, true);
  }

  /** Drops every drained bucket, and at least `count` in all: the lowest ranks, oldest first. */
  private evict(count: number): void {
    const now = this.clock.now();
    const ranks = new Uint8Array(this.entries.size);
    const sizes = new Uint32Array(KEPT_RANK + 1);
    let i = 0;
    for (const entry of this.entries.values()) sizes[(ranks[i++] = rank(entry, now))]++;

    let left = Math.max(count, sizes[0]);
    // Every rank below `cut` goes, and `fromCut` of that rank.
    let [cut, fromCut] = [0, left];
    while (fromCut > sizes[cut]) fromCut -= sizes[cut++];
    i = 0;
    for (const id of this.entries.keys()) {
      if (left === 0) break;
      const its = ranks[i++];
      if (its > cut || (its === cut && fromCut-- <= 0)) continue;
      this.entries.delete(id);
      this.onDrop?.(id);
      left--;
    }
  }
}

/** How much forgetting this bucket would give away. */
function rank(entry: Entry, now: number): number {
  if (entry.keepUntil > now || blockedAt(entry, now) > 0) return KEPT_RANK;
  const level = entry.level - (now - entry.at) * entry.tokensPerMs;
  return level > 0 ? Math.min(FULL_RANK, Math.ceil((FULL_RANK * level) / entry.capacity)) : 0;
}
