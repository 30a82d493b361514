// A fast path. A Map of strings would do the same, but it is slow to take a flood of new keys, and pauses the process
// for 50 ms whenever it rebuilds itself.
import { getRandomValues } from 'node:crypto';

/** One for each character. They are secret, so that callers cannot choose keys that collide. */
const MULTIPLIERS = getRandomValues(new Int32Array(64));
const NONE = -1;

/** Numbers the callers of one limit from 0, with no gaps. It is a hash table with chains. */
export class RowIndex {
  readonly callers: string[] = [];
  /** By row. */
  private hashes = new Int32Array(2);
  private next = new Int32Array(2);
  /** By bucket: the first row of its chain. */
  private heads = new Int32Array(2).fill(NONE);

  find(caller: string): number | undefined {
    const hash = hashOf(caller);
    for (let row = this.heads[this.bucketOf(hash)]; row !== NONE; row = this.next[row]) {
      if (this.hashes[row] === hash && this.callers[row] === caller) return row;
    }
    return undefined;
  }

  /** The row is the next new one, or one whose caller is to be replaced. */
  set(row: number, caller: string): void {
    if (row < this.callers.length) this.unlink(row);
    this.callers[row] = caller;
    this.hashes[row] = hashOf(caller);
    this.link(row);
  }

  /** Removes the last row. */
  pop(): string {
    this.unlink(this.callers.length - 1);
    return this.callers.pop()!;
  }

  /** @param rows A power of two, from 2. */
  resize(rows: number): void {
    const used = this.hashes.subarray(0, this.callers.length);
    [this.hashes, this.next, this.heads] = [
      new Int32Array(rows),
      new Int32Array(rows),
      new Int32Array(rows).fill(NONE),
    ];
    this.hashes.set(used);
    for (let row = 0; row < used.length; row++) this.link(row);
  }

  private link(row: number): void {
    const bucket = this.bucketOf(this.hashes[row]);
    this.next[row] = this.heads[bucket];
    this.heads[bucket] = row;
  }

  private unlink(row: number): void {
    const { heads, next } = this;
    const bucket = this.bucketOf(this.hashes[row]);
    if (heads[bucket] === row) return void (heads[bucket] = next[row]);
    let before = heads[bucket];
    while (next[before] !== row) before = next[before];
    next[before] = next[row];
  }

  /** The high bits of a hash are its best. */
  private bucketOf(hash: number): number {
    return hash >>> Math.clz32(this.heads.length - 1);
  }
}

function hashOf(text: string): number {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = (hash + Math.imul(text.charCodeAt(i) + 1, MULTIPLIERS[i & 63])) | 0;
  return hash;
}
