// A fast path. As objects, the states would cost the memory store a fifth of its speed, and a flood of new keys would
// pause the process for 30 ms at a time. So their numbers are cells of one array.
import type { Id } from '../../core/id.js';
import { detached } from '../../core/key.js';
import type { Rule } from '../../core/rule.js';
import type { State } from '../../core/state.js';

/** The cells of a row. `SAVED_AT` and `EXPIRES_AT` are on the process's clock. The last four are for `Rule.pack`. */
const [SAVED_AT, EXPIRES_AT, WEIGHT, MARK, STATE, WIDTH] = [0, 1, 2, 3, 4, 8];
/** V8 rebuilds a Map as keys come and go. For one Map with every caller, that takes 50 ms. */
const MAPS = 32;

/** What a table keeps for one id. It is valid until a row is removed. */
export class Entry {
  constructor(
    private readonly rows: Rows,
    readonly row: number,
  ) {}

  get id(): Id {
    return { limit: this.rows.limit, caller: this.rows.callers[this.row] };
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
    objects[this.row] = rule.pack(state, cells, start + STATE);
  }
}

/** The states of one limit, by caller. */
export class Rows {
  cells = new Float64Array(WIDTH);
  readonly callers: string[] = [];
  readonly rules: Rule[] = [];
  readonly objects: unknown[] = [];
  private readonly maps: Map<string, number>[] = new Array(MAPS);

  constructor(readonly limit: string) {}

  get size(): number {
    return this.callers.length;
  }

  find(caller: string): Entry | undefined {
    const row = this.maps[mapOf(caller)]?.get(caller);
    return row === undefined ? undefined : this.at(row);
  }

  at(row: number): Entry {
    return new Entry(this, row);
  }

  /** The entry must be `set` next. */
  add(caller: string): Entry {
    const row = this.size;
    if (row * WIDTH === this.cells.length) this.resize(2 * row);
    this.place(detached(caller), row);
    return this.at(row);
  }

  /** Gives a row to another caller. The entry must be `set` next. */
  reuse(row: number, caller: string): Entry {
    this.maps[mapOf(this.callers[row])].delete(this.callers[row]);
    this.place(detached(caller), row);
    return this.at(row);
  }

  /** The last row fills the gap. */
  remove(row: number): void {
    const [last, caller] = [this.size - 1, this.callers[row]];
    this.place(this.callers[last], row);
    this.maps[mapOf(caller)].delete(caller);
    this.cells.copyWithin(row * WIDTH, last * WIDTH, (last + 1) * WIDTH);
    this.rules[row] = this.rules[last];
    this.objects[row] = this.objects[last];
    this.callers.length = this.rules.length = this.objects.length = last;
    if (last > 0 && 8 * last * WIDTH < this.cells.length) this.resize(2 * last);
  }

  private place(caller: string, row: number): void {
    this.callers[row] = caller;
    (this.maps[mapOf(caller)] ??= new Map()).set(caller, row);
  }

  private resize(rows: number): void {
    const before = this.cells.subarray(0, this.size * WIDTH);
    this.cells = new Float64Array(rows * WIDTH);
    this.cells.set(before);
  }
}

/** By a few characters, of which some differ in most sets of keys. */
function mapOf(caller: string): number {
  const { length } = caller;
  return (caller.charCodeAt(0) + 3 * caller.charCodeAt(length >> 1) + 7 * caller.charCodeAt(length - 1)) % MAPS;
}
