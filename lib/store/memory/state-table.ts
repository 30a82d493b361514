import { lifetimeMs } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import { type Entry, Rows } from './rows.js';

const MAX_ENTRIES = 250_000;
const SWEEP_EVERY_MS = 5000;
const ENTRIES_PER_SWEEP = 2000;
const EVICTION_SAMPLES = 12;
/** To forget a block or a lease gives away much more than to forget use. */
const BLOCK_WEIGHT = 100;

/** States in the process, never more than `maxEntries`. */
export class StateTable {
  size = 0;
  private readonly limits = new Map<string, Rows>();
  /** It gives up a state when the table is full, so that a flood on one limit spares the callers of the others. */
  private largest = new Rows('');
  private cancelSweep: (() => void) | undefined;
  private seed = 1;

  constructor(
    private readonly clock: Clock,
    private readonly onDrop?: (id: Id) => void,
    private readonly maxEntries: number = MAX_ENTRIES,
  ) {}

  get({ limit, caller }: Id): Entry | undefined {
    return this.limits.get(limit)?.find(caller);
  }

  /** The state, dated on a clock that is `clockOffset` ahead of the process's. */
  stateOf(id: Id, clockOffset: number): State | undefined {
    const entry = this.get(id);
    return entry && { ...entry.state, at: entry.savedAt + clockOffset };
  }

  idsSavedSince(time: number): Id[] {
    return [...this.entries()].filter(({ savedAt }) => savedAt >= time).map(({ id }) => id);
  }

  /** `entry` is what `get` gave for the outcome's id. The state is kept while it matters, and `keepMs` at least. */
  save(entry: Entry | undefined, outcome: Outcome, now: number, mark: number = 0, keepMs: number = 0): void {
    const { operation, state, used } = outcome;
    const { rule } = operation;
    const keptMs = Math.max(lifetimeMs(outcome), keepMs);
    if (!entry && keptMs === 0) return;
    const share = used < rule.capacityUnits ? used / rule.capacityUnits : 1;
    const blockedShare = rule.holdsSlots ? 1 : state.blockedMs && state.blockedMs / keptMs;
    entry ??= this.add(operation.id, now);
    entry.set(rule, state, now, now + keptMs, share * share + BLOCK_WEIGHT * blockedShare, mark);
  }

  delete(id: Id): void {
    const entry = this.get(id);
    if (entry) this.remove(entry);
  }

  clear(): void {
    for (const entry of this.entries()) this.remove(entry);
    this.cancelSweep?.();
    this.cancelSweep = undefined;
  }

  private add({ limit, caller }: Id, now: number): Entry {
    if (this.size === this.maxEntries) {
      const evicted = this.leastValuable(now);
      if (this.largest.limit === limit) return (this.onDrop?.(evicted.id), this.largest.reuse(evicted.row, caller));
      this.remove(evicted);
    }
    let rows = this.limits.get(limit);
    if (!rows) this.limits.set(limit, (rows = new Rows(limit)));
    if (rows.size >= this.largest.size) this.largest = rows;
    this.size++;
    this.cancelSweep ??= this.clock.schedule(SWEEP_EVERY_MS, () => this.sweep(), { background: true });
    return rows.add(caller);
  }

  private remove({ id, row }: Entry): void {
    const rows = this.limits.get(id.limit)!;
    rows.remove(row);
    if (rows.size === 0) this.limits.delete(id.limit);
    this.size--;
    this.onDrop?.(id);
  }

  /** Among a few entries at random, the one that gives least away: it is nearly empty, or it ends soon. */
  private leastValuable(now: number): Entry {
    if (this.largest.size === 0) this.findLargest();
    let [chosen, least] = [0, Infinity];
    for (let i = 0; i < EVICTION_SAMPLES; i++) {
      this.seed = (Math.imul(this.seed, 1_664_525) + 1_013_904_223) | 0;
      const { row, expiresAt, weight } = this.largest.at(Math.floor(((this.seed >>> 0) / 2 ** 32) * this.largest.size));
      const value = (expiresAt - now) * weight;
      if (value < least) [chosen, least] = [row, value];
    }
    return this.largest.at(chosen);
  }

  private findLargest(): void {
    for (const rows of this.limits.values()) if (rows.size > this.largest.size) this.largest = rows;
  }

  /** Drops the entries that have expired, a few at a time. */
  private sweep(left: Iterator<Entry> = this.entries()): void {
    const now = this.clock.now();
    for (let i = 0; i < ENTRIES_PER_SWEEP; i++) {
      const { done, value: entry } = left.next();
      if (done) {
        this.findLargest();
        this.cancelSweep =
          this.size > 0 ? this.clock.schedule(SWEEP_EVERY_MS, () => this.sweep(), { background: true }) : undefined;
        return;
      }
      if (entry.expiresAt <= now) this.remove(entry);
    }
    this.cancelSweep = this.clock.schedule(0, () => this.sweep(left), { background: true });
  }

  /** From the last row to the first, so that entries can be removed on the way. */
  private *entries(): Generator<Entry> {
    for (const rows of this.limits.values()) {
      for (let row = rows.size - 1; row >= 0; row = Math.min(row, rows.size) - 1) yield rows.at(row);
    }
  }
}
