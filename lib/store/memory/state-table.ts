import { lifetimeMs } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import { type Entry, Rows } from './rows.js';

const MAX_ENTRIES = 250_000;
/** For the parts of states that can grow, such as the entries of windows. It is enough for 40,000 of the longest. */
const MAX_BYTES = 100_000_000;
const SWEEP_EVERY_MS = 5000;
const ENTRIES_PER_SWEEP_STEP = 2000;
const EVICTION_SAMPLES = 12;
/** To forget a block or a lease gives away much more than to forget use. */
const BLOCK_WEIGHT = 100;

/**
 * Keeps states in the process, and never more than `maxEntries` or `maxBytes`. A timer sweeps out the states that have expired.
 * When the table is full, a new state evicts one that is worth little.
 */
export class StateTable {
  size = 0;
  /** See `Rule.bytesOf`. */
  readonly total = { bytes: 0 };
  private readonly limits = new Map<string, Rows>();
  /** We evict from the limit that has most states, so that a flood on one limit spares the callers of the others. */
  private largest = new Rows('', this.total);
  private cancelSweep: (() => void) | undefined;
  private seed = 1;

  /** @param onDrop Hears of each state that leaves the table, except by `clear`. */
  constructor(
    private readonly clock: Clock,
    private readonly onDrop?: (id: Id) => void,
    private readonly maxEntries: number = MAX_ENTRIES,
    private readonly maxBytes: number = MAX_BYTES,
  ) {}

  get({ limit, caller }: Id): Entry | undefined {
    return this.limits.get(limit)?.find(caller);
  }

  /** The state, dated on a clock that is `clockOffset` ahead of the process's. */
  stateOf(id: Id, clockOffset: number): State | undefined {
    const entry = this.get(id);
    return entry && { ...entry.state, at: entry.savedAt + clockOffset };
  }

  /**
   * The entries whose ids start with this tag, or all. It goes from the last row to the first, so that any number of
   * entries can be added and removed on the way.
   */
  *entries(tag: string = ''): Generator<Entry> {
    for (const rows of this.limits.values()) {
      if (!rows.limit.startsWith(tag)) continue;
      for (let row = rows.size - 1; row >= 0; row = Math.min(row, rows.size) - 1) yield rows.at(row);
    }
  }

  /**
   * Keeps the outcome's state for as long as it matters.
   * @param entry What `get` gave for the outcome's id. To pass it saves a second search.
   * @param mark See `Entry.mark`.
   * @param keepMs Keeps the state for at least this long, even if it is empty.
   */
  save(entry: Entry | undefined, outcome: Outcome, now: number, mark: number = 0, keepMs: number = 0): void {
    const { operation, state } = outcome;
    const keptMs = Math.max(lifetimeMs(outcome), keepMs);
    if (!entry && keptMs === 0) return;

    const expiresAt = now + keptMs;
    const weight = weightOf(outcome, keptMs);
    entry ??= this.add(operation.id, now);
    entry.set(operation.rule, state, now, expiresAt, weight, mark);
    while (this.total.bytes > this.maxBytes) this.remove(this.chooseEviction(this.findHeaviest(), now));
  }

  delete(id: Id): void {
    const entry = this.get(id);
    if (entry) this.remove(entry);
  }

  clear(): void {
    this.limits.clear();
    this.largest = new Rows('', this.total);
    this.size = 0;
    this.total.bytes = 0;
    this.cancelSweep?.();
    this.cancelSweep = undefined;
  }

  private add({ limit, caller }: Id, now: number): Entry {
    if (this.size === this.maxEntries) {
      if (this.largest.size === 0) this.updateLargest();
      const evicted = this.chooseEviction(this.largest, now);
      if (this.largest.limit === limit) {
        this.onDrop?.(evicted.id);
        return this.largest.reuse(evicted.row, caller);
      }
      this.remove(evicted);
    }

    const rows = this.limits.get(limit) ?? this.addLimit(limit);
    if (rows.size >= this.largest.size) this.largest = rows;
    this.size++;
    if (!this.cancelSweep) this.scheduleSweep();
    return rows.add(caller);
  }

  private addLimit(limit: string): Rows {
    const rows = new Rows(limit, this.total);
    this.limits.set(limit, rows);
    return rows;
  }

  private remove({ id, row }: Entry): void {
    const rows = this.limits.get(id.limit)!;
    rows.remove(row);
    if (rows.size === 0) this.limits.delete(id.limit);
    this.size--;
    this.onDrop?.(id);
  }

  /** Of a few entries at random, picks the one that gives least away: it is nearly empty, or it ends soon. */
  private chooseEviction(rows: Rows, now: number): Entry {
    let chosenRow = 0;
    let leastValue = Infinity;
    for (let i = 0; i < EVICTION_SAMPLES; i++) {
      const row = Math.floor(this.drawRandom() * rows.size);
      const { expiresAt, weight } = rows.at(row);
      const value = (expiresAt - now) * weight;
      if (value < leastValue) {
        chosenRow = row;
        leastValue = value;
      }
    }
    return rows.at(chosenRow);
  }

  /** Like `Math.random`, but the same in each run. It is a linear congruential generator. */
  private drawRandom(): number {
    this.seed = (Math.imul(this.seed, 1_664_525) + 1_013_904_223) | 0;
    return (this.seed >>> 0) / 2 ** 32;
  }

  private updateLargest(): void {
    for (const rows of this.limits.values()) {
      if (rows.size > this.largest.size) this.largest = rows;
    }
  }

  private findHeaviest(): Rows {
    let heaviest = this.largest;
    for (const rows of this.limits.values()) {
      if (rows.bytes > heaviest.bytes) heaviest = rows;
    }
    return heaviest;
  }

  private scheduleSweep(): void {
    this.cancelSweep = this.clock.schedule(SWEEP_EVERY_MS, () => this.sweep(this.entries()), { background: true });
  }

  /** Drops the entries that have expired. It goes in steps, so that it does not hold up the event loop. */
  private sweep(remaining: Iterator<Entry>): void {
    const now = this.clock.now();
    for (let i = 0; i < ENTRIES_PER_SWEEP_STEP; i++) {
      const { done, value: entry } = remaining.next();
      if (done) return this.endSweep();
      if (entry.expiresAt <= now) this.remove(entry);
    }
    this.cancelSweep = this.clock.schedule(0, () => this.sweep(remaining), { background: true });
  }

  private endSweep(): void {
    this.updateLargest();
    this.cancelSweep = undefined;
    if (this.size > 0) this.scheduleSweep();
  }
}

/** See `Entry.weight`. */
function weightOf({ operation, state, used }: Outcome, keptMs: number): number {
  const { capacityUnits, holdsSlots } = operation.rule;
  const usedFraction = used < capacityUnits ? used / capacityUnits : 1;
  const useWeight = usedFraction * usedFraction;
  if (holdsSlots) return useWeight + BLOCK_WEIGHT;

  const blockedFraction = state.blockedMs > 0 ? state.blockedMs / keptMs : 0;
  return useWeight + BLOCK_WEIGHT * blockedFraction;
}
