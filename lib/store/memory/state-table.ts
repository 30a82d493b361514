import { lifetimeMs } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import { detached } from '../../core/key.js';
import type { Outcome } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { State } from '../../core/state.js';

const MAX_ENTRIES = 250_000;
const SWEEP_EVERY_MS = 5000;
const ENTRIES_PER_SWEEP = 2000;
const EVICTION_SAMPLES = 12;
/** To forget a block or a lease gives away much more than to forget use. */
const BLOCK_WEIGHT = 100;

export interface Entry extends Id {
  rule: Rule;
  state: State;
  /** On the process's clock, like `expiresAt`. The state's own time is on the store's. */
  savedAt: number;
  expiresAt: number;
  /** A number for the table's owner. */
  mark: number;
  /** Its place in `Limit.entries`. */
  index: number;
}

/** The states of one limit. The array is for picking some at random. */
interface Limit {
  readonly byCaller: Map<string, Entry>;
  readonly entries: Entry[];
}

/** States in the process, never more than `maxEntries`. */
export class StateTable {
  size = 0;
  private readonly limits = new Map<string, Limit>();
  /** It gives up a state when the table is full, so that a flood on one limit spares the callers of the others. */
  private largest: Entry[] = [];
  private cancelSweep: (() => void) | undefined;
  private seed = 1;

  constructor(
    private readonly clock: Clock,
    private readonly onDrop?: (id: Id) => void,
    private readonly maxEntries: number = MAX_ENTRIES,
  ) {}

  get({ limit, caller }: Id): Entry | undefined {
    return this.limits.get(limit)?.byCaller.get(caller);
  }

  /** A copy of the state, dated on a clock that is `clockOffset` ahead of the process's. */
  stateOf(id: Id, clockOffset: number): State | undefined {
    const entry = this.get(id);
    return entry && { ...entry.state, at: entry.savedAt + clockOffset };
  }

  all(): Entry[] {
    return [...this.limits.values()].flatMap(({ entries }) => entries);
  }

  /** `entry` is what `get` gave for the outcome's id. The state is kept while it matters, and `keepMs` at least. */
  save(entry: Entry | undefined, outcome: Outcome, now: number, mark: number = 0, keepMs: number = 0): void {
    const { operation, state } = outcome;
    const keptMs = Math.max(lifetimeMs(outcome), keepMs);
    const expiresAt = now + keptMs;
    if (entry) {
      entry.rule = operation.rule;
      entry.state = state;
      entry.savedAt = now;
      entry.expiresAt = expiresAt;
      entry.mark = mark;
    } else if (keptMs > 0) {
      const [{ limit, caller }, { rule }] = [operation.id, operation];
      this.add({ limit, caller: detached(caller), rule, state, savedAt: now, expiresAt, mark, index: 0 });
    }
  }

  delete(id: Id): void {
    const entry = this.get(id);
    if (!entry) return;
    const { byCaller, entries } = this.limits.get(id.limit)!;
    // The last entry fills the gap.
    const last = entries.pop()!;
    if (last !== entry) entries[(last.index = entry.index)] = last;
    byCaller.delete(id.caller);
    if (entries.length === 0) this.limits.delete(id.limit);
    this.size--;
    this.onDrop?.(entry);
  }

  clear(): void {
    for (const entry of this.all()) this.delete(entry);
    this.cancelSweep?.();
    this.cancelSweep = undefined;
  }

  private add(entry: Entry): void {
    if (this.size === this.maxEntries) this.delete(this.leastValuable(entry.savedAt));
    let limit = this.limits.get(entry.limit);
    if (!limit) this.limits.set(entry.limit, (limit = { byCaller: new Map(), entries: [] }));
    limit.byCaller.set(entry.caller, entry);
    entry.index = limit.entries.push(entry) - 1;
    if (limit.entries.length > this.largest.length) this.largest = limit.entries;
    this.size++;
    this.cancelSweep ??= this.clock.schedule(SWEEP_EVERY_MS, () => this.sweep(), true);
  }

  /** Among a few entries at random, the one that gives least away. */
  private leastValuable(now: number): Entry {
    if (this.largest.length === 0) this.findLargest();
    let [chosen, least] = [this.largest[0], Infinity];
    for (let i = 0; i < EVICTION_SAMPLES; i++) {
      this.seed = (Math.imul(this.seed, 1_664_525) + 1_013_904_223) | 0;
      const entry = this.largest[Math.floor(((this.seed >>> 0) / 2 ** 32) * this.largest.length)];
      const value = valueOf(entry, now);
      if (value < least) [chosen, least] = [entry, value];
    }
    return chosen;
  }

  private findLargest(): void {
    for (const { entries } of this.limits.values()) if (entries.length > this.largest.length) this.largest = entries;
  }

  /** Drops the entries that have expired, a few at a time. */
  private sweep(left: Iterator<Entry> = this.fromLastToFirst()): void {
    const now = this.clock.now();
    for (let i = 0; i < ENTRIES_PER_SWEEP; i++) {
      const { done, value: entry } = left.next();
      if (done) {
        this.findLargest();
        this.cancelSweep = this.size > 0 ? this.clock.schedule(SWEEP_EVERY_MS, () => this.sweep(), true) : undefined;
        return;
      }
      if (entry.expiresAt <= now) this.delete(entry);
    }
    this.cancelSweep = this.clock.schedule(0, () => this.sweep(left), true);
  }

  /** In this order, entries can be deleted on the way. */
  private *fromLastToFirst(): Iterator<Entry> {
    for (const { entries } of this.limits.values()) {
      for (let i = entries.length - 1; i >= 0; i = Math.min(i, entries.length) - 1) yield entries[i];
    }
  }
}

/** Little is given away with a state that is nearly empty, or that ends soon. */
function valueOf({ rule, state, savedAt, expiresAt }: Entry, now: number): number {
  const share = state.level < rule.capacity ? state.level / rule.capacity : 1;
  const blockedShare = rule.holdsSlots ? 1 : state.blockedMs && state.blockedMs / (expiresAt - savedAt);
  return (expiresAt - now) * (share * share + BLOCK_WEIGHT * blockedShare);
}
