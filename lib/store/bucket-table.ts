import type { Bucket, Outcome } from '../bucket/arithmetic.js';
import type { Clock } from '../bucket/clock.js';
import { retryAfterMs } from '../bucket/decision.js';

const MAX_BUCKETS = 250_000;
const SWEEP_EVERY_MS = 5000;
/** Ranks 1 to 16 grade a bucket by how much of it is used. */
const FULL_RANK = 16;
const KEPT_RANK = FULL_RANK + 1;

/** The cells of a row. Until `KEEP_UNTIL`, a bucket is among the last to be evicted. */
const [LEVEL, AT, PACE, BLOCKED, CAPACITY, KEEP_UNTIL, ROW] = [0, 1, 2, 3, 4, 5, 6];

/**
 * Buckets in the process, never more than `maxSize`. One timer drops those that have drained.
 * They are rows of one array: as objects they would burden the collector.
 */
export class BucketTable {
  /** Where each bucket's row starts, oldest first. */
  private readonly rows = new Map<string, number>();
  private cells = new Float64Array(0);
  private freeRows: number[] = [];
  private cancelSweep: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly onDrop?: (id: string) => void,
    private readonly maxSize: number = MAX_BUCKETS,
  ) {}

  get size(): number {
    return this.rows.size;
  }

  /** A copy, which `save` takes back. */
  get(id: string): Bucket | undefined {
    const row = this.rows.get(id);
    if (row === undefined) return undefined;
    const { cells } = this;
    return {
      level: cells[row + LEVEL],
      at: cells[row + AT],
      tokensPerMs: cells[row + PACE],
      blockedMs: cells[row + BLOCKED],
    };
  }

  /** Makes `bucket`, divided into so many `shares`, the state of the outcome's bucket. */
  save(outcome: Outcome, bucket: Bucket, shares: number = 1): void {
    const { id, rule } = outcome.charge;
    const row = this.rows.get(id) ?? this.add(id);
    const { cells } = this;
    cells[row + LEVEL] = bucket.level / shares;
    cells[row + AT] = bucket.at;
    cells[row + PACE] = bucket.tokensPerMs / shares;
    cells[row + BLOCKED] = bucket.blockedMs;
    cells[row + CAPACITY] = rule.capacity / shares;
    if (outcome.reason === 'exhausted') cells[row + KEEP_UNTIL] = outcome.at + retryAfterMs(outcome);
  }

  keepUntil(id: string, time: number): void {
    const row = this.rows.get(id);
    if (row !== undefined) this.cells[row + KEEP_UNTIL] = time;
  }

  clear(): void {
    this.cancelSweep?.();
    this.cancelSweep = undefined;
    this.rows.clear();
    this.shrink();
  }

  private add(id: string): number {
    // Room is made for many at once, so that the passes cost little for each new key.
    if (this.size >= this.maxSize) this.evict(Math.ceil(this.maxSize / 4));
    const row = this.freeRows.pop() ?? this.size * ROW;
    if (row === this.cells.length) {
      const before = this.cells;
      this.cells = new Float64Array(Math.min(this.size * 2 + 64, this.maxSize) * ROW);
      this.cells.set(before);
    }
    this.cells[row + KEEP_UNTIL] = -Infinity;
    this.rows.set(id, row);
    this.cancelSweep ??= this.clock.schedule(SWEEP_EVERY_MS, this.sweep, true);
    return row;
  }

  private readonly sweep = (): void => {
    this.evict(0);
    if (this.freeRows.length > this.size * 4) this.shrink();
    this.cancelSweep = this.size > 0 ? this.clock.schedule(SWEEP_EVERY_MS, this.sweep, true) : undefined;
  };

  /** Drops every drained bucket, and at least `count` in all: the lowest ranks, oldest first. */
  private evict(count: number): void {
    const now = this.clock.now();
    const sizes = new Uint32Array(KEPT_RANK + 1);
    // In the array's order, which is several times faster than the map's.
    const ranks = new Uint8Array(this.size + this.freeRows.length);
    for (let i = 0; i < ranks.length; i++) sizes[(ranks[i] = this.rank(i * ROW, now))]++;
    for (const row of this.freeRows) sizes[ranks[row / ROW]]--;

    let left = Math.max(count, sizes[0]);
    // Every rank below `cut` goes, and `fromCut` of that rank.
    let [cut, fromCut] = [0, left];
    while (fromCut > sizes[cut]) fromCut -= sizes[cut++];
    for (const [id, row] of this.rows) {
      if (left === 0) break;
      const rank = ranks[row / ROW];
      if (rank > cut || (rank === cut && fromCut-- <= 0)) continue;
      this.rows.delete(id);
      this.freeRows.push(row);
      this.onDrop?.(id);
      left--;
    }
  }

  /** How much forgetting this bucket would give away. */
  private rank(row: number, now: number): number {
    const { cells } = this;
    const elapsed = now - cells[row + AT];
    if (cells[row + KEEP_UNTIL] > now || cells[row + BLOCKED] > elapsed) return KEPT_RANK;
    const level = cells[row + LEVEL] - elapsed * cells[row + PACE];
    return level > 0 ? Math.min(FULL_RANK, Math.ceil((FULL_RANK * level) / cells[row + CAPACITY])) : 0;
  }

  private shrink(): void {
    const before = this.cells;
    this.cells = new Float64Array(this.size * ROW);
    this.freeRows = [];
    let next = 0;
    for (const [id, row] of this.rows) {
      this.cells.set(before.subarray(row, row + ROW), next);
      this.rows.set(id, next);
      next += ROW;
    }
  }
}
