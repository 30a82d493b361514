// A fast path. As objects, the states would cost the memory store a fifth of its speed, and a flood of new keys would
// pause the process for 30 ms at a time. So their numbers are cells of one array.
import type { Id } from '../../core/id.js';
import { detached } from '../../core/key.js';
import type { Rule } from '../../core/rule.js';
import type { State } from '../../core/state.js';
import { RowIndex } from './row-index.js';

/** The cells of a row. `SAVED_AT` and `EXPIRES_AT` are on the process's clock. The last four are for `Rule.pack`. */
const [SAVED_AT, EXPIRES_AT, WEIGHT, MARK, STATE, WIDTH] = [0, 1, 2, 3, 4, 8];

/** What a table keeps for one id. It is valid until a row is removed. */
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

  get savedAt(): number {
    return this.rows.cells[this.row * WIDTH + SAVED_AT];
  }

  get expiresAt(): number {
    return this.rows.cells[this.row * WIDTH + EXPIRES_AT];
  }

  /** How much it gives away to forget this state, for each millisecond that it has left. */
  get weight(): number {
    return this.rows.cells[this.row * WIDTH + WEIGHT];
  }

  /** A number for the table's owner. */
  get mark(): number {
    return this.rows.cells[this.row * WIDTH + MARK];
  }

  set(rule: Rule, state: State, savedAt: number, expiresAt: number, weight: number, mark: number): void {
    const { cells, rules, objects } = this.rows;
    const start = this.row * WIDTH;
    cells[start + SAVED_AT] = savedAt;
    cells[start + EXPIRES_AT] = expiresAt;
    cells[start + WEIGHT] = weight;
    cells[start + MARK] = mark;
    rules[this.row] = rule;
    objects[this.row] = rule.pack(state, cells, start + STATE, objects[this.row]);
  }
}

/** The states of one limit, by caller. */
export class Rows {
  cells = new Float64Array(2 * WIDTH);
  readonly index = new RowIndex();
  readonly rules: Rule[] = [];
  readonly objects: unknown[] = [];

  constructor(readonly limit: string) {}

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

  /** The entry must be `set` next. */
  add(caller: string): Entry {
    if (this.size * WIDTH === this.cells.length) this.resize(2 * this.size);
    return this.reuse(this.size, caller);
  }

  /** Gives a row to another caller. The entry must be `set` next. */
  reuse(row: number, caller: string): Entry {
    this.index.set(row, detached(caller));
    return this.at(row);
  }

  /** The last row fills the gap. */
  remove(row: number): void {
    const [caller, last] = [this.index.pop(), this.size];
    if (row < last) this.index.set(row, caller);
    this.cells.copyWithin(row * WIDTH, last * WIDTH, (last + 1) * WIDTH);
    this.rules[row] = this.rules[last];
    this.objects[row] = this.objects[last];
    this.rules.length = this.objects.length = last;
    if (last > 0 && 8 * last * WIDTH === this.cells.length) this.resize(2 * last);
  }

  private resize(rows: number): void {
    const before = this.cells.subarray(0, this.size * WIDTH);
    this.cells = new Float64Array(rows * WIDTH);
    this.cells.set(before);
    this.index.resize(rows);
  }
}
