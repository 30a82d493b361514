import { getRandomValues } from 'node:crypto';

/** One for each character of the longest id. They are secret, so that callers cannot choose keys that collide. */
const MULTIPLIERS = getRandomValues(new Int32Array(64));
const NONE = -1;

/**
 * Finds the row of an id. It is a hash table with chains, in typed arrays. A Map of this size pauses the process
 * whenever it rebuilds itself, and under a flood of new keys it does so all the time.
 */
export class IdIndex {
  /** By row. */
  readonly ids: string[] = [];
  /** By bucket: the first row of its chain. */
  private heads = new Int32Array(0);
  /** By row: the next row of its chain, and the hash of its id. */
  private next = new Int32Array(0);
  private hashes = new Int32Array(0);
  /** The high bits of a hash are its bucket. */
  private shift = 0;

  find(id: string): number | undefined {
    const hash = hashOf(id);
    for (let row = this.heads[hash >>> this.shift] ?? NONE; row !== NONE; row = this.next[row]) {
      if (this.hashes[row] === hash && this.ids[row] === id) return row;
    }
    return undefined;
  }

  /** The row must be new or unlinked. */
  link(row: number, id: string): void {
    const hash = hashOf(id);
    this.ids[row] = id;
    this.hashes[row] = hash;
    this.next[row] = this.heads[hash >>> this.shift];
    this.heads[hash >>> this.shift] = row;
  }

  unlink(row: number): void {
    const { heads, next } = this;
    const bucket = this.hashes[row] >>> this.shift;
    if (heads[bucket] === row) return void (heads[bucket] = next[row]);
    let before = heads[bucket];
    while (next[before] !== row) before = next[before];
    next[before] = next[row];
  }

  /** Makes room for this many rows, which must be 2 or more. */
  resize(rows: number): void {
    this.shift = Math.clz32(rows - 1);
    this.heads = new Int32Array(2 ** (32 - this.shift)).fill(NONE);
    [this.next, this.hashes] = [new Int32Array(rows), new Int32Array(rows)];
    this.ids.forEach((id, row) => this.link(row, id));
  }
}

/** Multiply-shift hashing. */
function hashOf(id: string): number {
  let hash = 0;
  for (let i = 0; i < id.length; i++) hash = (hash + Math.imul(id.charCodeAt(i), MULTIPLIERS[i % 64])) | 0;
  return hash;
}
