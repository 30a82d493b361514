// A fast path. As objects, the states would cost the memory store a fifth of its speed, and a flood of new keys would
// pause the process for 30 ms at a time. So their numbers are cells of one array.
import type { Id } from '../../core/id.js';
import { detached } from '../../core/key.js';
import type { Rule } from '../../core/rule.js';
import type { State } from '../../core/state.js';
import { FIRST_ROW_COUNT, RowIndex } from './row-index.js';

// The cells of a row. `Entry` says what each one means.
const SAVED_AT = 0;
const EXPIRES_AT = 1;
const WEIGHT = 2;
const MARK = 3;
const KEY_SHOWN_UNTIL = 4;
/** The first of the four cells that `Rule.pack` may use. */
const STATE = 5;
const WIDTH = 9;

/** The array shrinks when it has this many times the rows that are in use. */
const SHRINK_AT = 8;

/** A view of one row, which is what a table keeps for one id. It is valid only until any row is removed. */
export class Entry {
  constructor(
    private readonly rows: Rows,
    readonly row: number,
  ) {}

  get id(): Id {
    return { limit: this.rows.limit, caller: this.rows.index.callers[this.row] };
  }

  get rule(): Rule {
    return this.rows.rules[this.row];
  }

  get state(): State {
    return this.rule.unpack(this.rows.cells, this.row * WIDTH + STATE, this.rows.objects[this.row]);
  }

  /** On the process's clock. */
  get savedAt(): number {
    return this.rows.cells[this.row * WIDTH + SAVED_AT];
  }

  /** On the process's clock. */
  get expiresAt(): number {
    return this.rows.cells[this.row * WIDTH + EXPIRES_AT];
  }

  /** How much we would give away by forgetting this state, for each millisecond that it has left. */
  get weight(): number {
    return this.rows.cells[this.row * WIDTH + WEIGHT];
  }

  /** A number that the owner of the table keeps with the state, and may use as it likes. */
  get mark(): number {
    return this.rows.cells[this.row * WIDTH + MARK];
  }

  /** Until when Redis keeps the caller's shown key, on the process's clock. `set` leaves it alone. */
  get keyShownUntil(): number {
    return this.rows.cells[this.row * WIDTH + KEY_SHOWN_UNTIL];
  }

  set keyShownUntil(time: number) {
    this.rows.cells[this.row * WIDTH + KEY_SHOWN_UNTIL] = time;
  }

  set(rule: Rule, state: State, savedAt: number, expiresAt: number, weight: number, mark: number): void {
    const { cells, rules, objects } = this.rows;
    const start = this.row * WIDTH;
    cells[start + SAVED_AT] = savedAt;
    cells[start + EXPIRES_AT] = expiresAt;
    cells[start + WEIGHT] = weight;
    cells[start + MARK] = mark;

    const kept = rule.pack(state, cells, start + STATE, objects[this.row]);
    if (kept !== objects[this.row]) this.rows.countBytes(bytesOf(rule, kept) - this.rows.bytesAt(this.row));
    rules[this.row] = rule;
    objects[this.row] = kept;
  }
}

/** The states of one limit, by caller. */
export class Rows {
  cells = new Float64Array(FIRST_ROW_COUNT * WIDTH);
  readonly index = new RowIndex();
  /** By row. */
  readonly rules: Rule[] = [];
  /** By row: the part of its state that `Rule.pack` did not put in the cells. */
  readonly objects: unknown[] = [];

  /** What those objects take of the heap. */
  bytes = 0;

  /** @param total The same for all the limits of a table. */
  constructor(
    readonly limit: string,
    private readonly total: { bytes: number },
  ) {}

  get size(): number {
    return this.index.callers.length;
  }

  find(caller: string): Entry | undefined {
    const row = this.index.find(caller);
    return row === undefined ? undefined : this.at(row);
  }

  at(row: number): Entry {
    return new Entry(this, row);
  }

  bytesAt(row: number): number {
    return bytesOf(this.rules[row], this.objects[row]);
  }

  countBytes(change: number): void {
    this.bytes += change;
    this.total.bytes += change;
  }

  /** The entry must be `set` next. */
  add(caller: string): Entry {
    const isFull = this.size * WIDTH === this.cells.length;
    if (isFull) this.resize(2 * this.size);
    return this.reuse(this.size, caller);
  }

  /** Gives a row to another caller. The entry must be `set` next. */
  reuse(row: number, caller: string): Entry {
    this.index.set(row, detached(caller));
    const entry = this.at(row);
    entry.keyShownUntil = -Infinity;
    return entry;
  }

  /** The last row moves into the gap. */
  remove(row: number): void {
    this.countBytes(-this.bytesAt(row));
    const last = this.size - 1;
    const lastCaller = this.index.pop();
    if (row < last) {
      this.index.set(row, lastCaller);
      this.cells.copyWithin(row * WIDTH, last * WIDTH, (last + 1) * WIDTH);
      this.rules[row] = this.rules[last];
      this.objects[row] = this.objects[last];
    }
    this.rules.length = this.size;
    this.objects.length = this.size;

    const isMostlyEmpty = SHRINK_AT * this.size * WIDTH === this.cells.length;
    if (isMostlyEmpty) this.resize(2 * this.size);
  }

  private resize(rowCount: number): void {
    const usedCells = this.cells.subarray(0, this.size * WIDTH);
    this.cells = new Float64Array(rowCount * WIDTH);
    this.cells.set(usedCells);
    this.index.resize(rowCount);
  }
}

function bytesOf(rule: Rule, kept: unknown): number {
  return kept === undefined ? 0 : rule.bytesOf(kept);
}
