import type { Clock } from '../../core/clock.js';
import { IdIndex } from '../../core/id-index.js';
import type { Rule } from '../../core/rule.js';
import type { Lease, Outcome, State } from '../../core/state.js';

const MAX_ROWS = 250_000;
const SMALL_ROWS = 1024;
const SWEEP_EVERY_MS = 5000;
const ROWS_PER_SWEEP = 2000;
const EVICTION_SAMPLES = 12;
/** To forget a block or a lease gives away much more than to forget use. */
const BLOCK_WEIGHT = 100;

/** The cells of a row. `SAVED_AT` and `EXPIRES_AT` are on the process's clock, and `AT` is on the store's. */
const [LEVEL, AT, BLOCKED_MS, RATE, RESET_AT, SAVED_AT, EXPIRES_AT, WEIGHT, MARK, WIDTH] = [
  0, 1, 2, 3, 4, 5, 6, 7, 8, 9,
];

/**
 * States in the process, never more than `maxRows`. They are rows of one array, because so many objects would slow
 * the garbage collector. A row's number is valid until the next `save` or `delete`.
 */
export class StateTable {
  private readonly index = new IdIndex();
  private readonly rules: Rule[] = [];
  private readonly leases: (readonly Lease[] | undefined)[] = [];
  private cells = new Float64Array(0);
  private cancelSweep: (() => void) | undefined;
  private seed = 1;

  constructor(
    private readonly clock: Clock,
    private readonly onDrop?: (id: string) => void,
    private readonly maxRows: number = MAX_ROWS,
  ) {}

  get size(): number {
    return this.rules.length;
  }

  find(id: string): number | undefined {
    return this.index.find(id);
  }

  /** A copy, dated on a clock that is `clockOffset` ahead of the process's. */
  stateAt(row: number, clockOffset: number): State {
    const [cells, start] = [this.cells, row * WIDTH];
    return {
      level: cells[start + LEVEL],
      at: cells[start + SAVED_AT] + clockOffset,
      blockedMs: cells[start + BLOCKED_MS],
      rate: cells[start + RATE],
      resetAt: cells[start + RESET_AT],
      leases: this.leases[row],
    };
  }

  get(id: string, clockOffset: number): State | undefined {
    const row = this.find(id);
    return row === undefined ? undefined : this.stateAt(row, clockOffset);
  }

  ruleAt(row: number): Rule {
    return this.rules[row];
  }

  levelAt(row: number): number {
    return this.cells[row * WIDTH + LEVEL];
  }

  /** The time that the store itself gave the state. */
  storeTimeAt(row: number): number {
    return this.cells[row * WIDTH + AT];
  }

  /** The number that the table's owner saved with the state. */
  markAt(row: number): number {
    return this.cells[row * WIDTH + MARK];
  }

  idsSavedSince(time: number): string[] {
    const rows = [...this.rules.keys()].filter((row) => this.cells[row * WIDTH + SAVED_AT] >= time);
    return rows.map((row) => this.index.idAt(row));
  }

  /** `row` is what `find` gave for the outcome's id. The state is kept while it matters, and `keepMs` at least. */
  save(row: number | undefined, outcome: Outcome, now: number, mark: number = 0, keepMs: number = 0): void {
    const { id, rule } = outcome.operation;
    const lifetimeMs = Math.max(rule.lifetimeMs(outcome), outcome.blockedMs, keepMs);
    if (row === undefined && lifetimeMs === 0) return;
    row ??= this.add(id, now);
    const [cells, start] = [this.cells, row * WIDTH];
    const share = outcome.used < rule.capacityUnits ? outcome.used / rule.capacityUnits : 1;
    const blockedShare = outcome.leases ? 1 : outcome.blockedMs && outcome.blockedMs / lifetimeMs;
    cells[start + LEVEL] = outcome.level;
    cells[start + AT] = outcome.at;
    cells[start + BLOCKED_MS] = outcome.blockedMs;
    cells[start + RATE] = outcome.rate;
    cells[start + RESET_AT] = outcome.resetAt;
    cells[start + SAVED_AT] = now;
    cells[start + EXPIRES_AT] = now + lifetimeMs;
    cells[start + WEIGHT] = share * share + BLOCK_WEIGHT * blockedShare;
    cells[start + MARK] = mark;
    this.rules[row] = rule;
    this.leases[row] = outcome.leases?.length ? outcome.leases : undefined;
  }

  delete(id: string): void {
    const row = this.find(id);
    if (row !== undefined) this.remove(row);
  }

  clear(): void {
    while (this.size > 0) this.remove(this.size - 1);
    this.cells = new Float64Array(0);
    this.cancelSweep?.();
    this.cancelSweep = undefined;
  }

  private add(id: string, now: number): number {
    let row = this.size;
    if (row === this.maxRows) {
      row = this.leastValuable(now);
      this.unlink(row);
    } else if (row * WIDTH === this.cells.length) {
      // Large steps, because copying a large array would pause the process. Unused pages take no memory.
      this.resize(Math.min(this.maxRows, Math.max(SMALL_ROWS, 16 * row)));
    }
    this.index.add(row, id);
    this.cancelSweep ??= this.clock.schedule(SWEEP_EVERY_MS, () => this.sweep(this.size), true);
    return row;
  }

  /** Among a few rows at random, the one that gives least away: it is nearly empty, or it ends soon. */
  private leastValuable(now: number): number {
    let [chosen, least] = [0, Infinity];
    for (let i = 0; i < EVICTION_SAMPLES; i++) {
      this.seed = (Math.imul(this.seed, 1_664_525) + 1_013_904_223) | 0;
      const row = Math.floor(((this.seed >>> 0) / 2 ** 32) * this.size);
      const value = (this.cells[row * WIDTH + EXPIRES_AT] - now) * this.cells[row * WIDTH + WEIGHT];
      if (value < least) [chosen, least] = [row, value];
    }
    return chosen;
  }

  /** Drops the expired rows below `end`, a few at a time. */
  private sweep(end: number): void {
    const now = this.clock.now();
    const stop = Math.max(0, Math.min(end, this.size) - ROWS_PER_SWEEP);
    for (let row = Math.min(end, this.size) - 1; row >= stop; row--) {
      if (this.cells[row * WIDTH + EXPIRES_AT] <= now) this.remove(row);
    }
    if (stop > 0) {
      this.cancelSweep = this.clock.schedule(0, () => this.sweep(stop), true);
      return;
    }
    if (this.size < SMALL_ROWS / 2 && this.cells.length > SMALL_ROWS * WIDTH) this.resize(SMALL_ROWS);
    this.cancelSweep =
      this.size > 0 ? this.clock.schedule(SWEEP_EVERY_MS, () => this.sweep(this.size), true) : undefined;
  }

  /** The last row fills the gap. */
  private remove(row: number): void {
    this.unlink(row);
    const last = this.size - 1;
    if (row < last) {
      this.cells.copyWithin(row * WIDTH, last * WIDTH, (last + 1) * WIDTH);
      this.index.move(last, row);
      this.rules[row] = this.rules[last];
      this.leases[row] = this.leases[last];
    }
    this.rules.length = this.leases.length = last;
  }

  private unlink(row: number): void {
    this.index.unlink(row);
    this.onDrop?.(this.index.idAt(row));
  }

  private resize(rows: number): void {
    const before = this.cells;
    this.index.resize(rows, this.size);
    this.cells = new Float64Array(rows * WIDTH);
    this.cells.set(before.subarray(0, this.size * WIDTH));
  }
}
