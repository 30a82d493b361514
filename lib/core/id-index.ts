import { ID_WORDS, packed } from './packed-id.js';

/** The words of a row: the next row of its chain, the hash of its id, and the packed id. */
const [NEXT, HASH, ID, WIDTH] = [0, 1, 2, 2 + ID_WORDS];
const NONE = -1;

/**
 * Finds the row of an id. It is a hash table with chains, outside the JavaScript heap. Under a flood of new keys,
 * a Map of strings would keep pausing the process, to rebuild itself and to collect its garbage.
 */
export class IdIndex {
  private words = new Int32Array(0);
  private bytes = Buffer.alloc(0);
  /** By bucket: the first row of its chain. */
  private heads = new Int32Array(2).fill(NONE);
  /** The high bits of a hash are its bucket. With all 32 as an index, V8 would keep discarding the compiled code. */
  private shift = 31;

  find(id: string): number | undefined {
    const { words } = this;
    packed.set(id);
    const { hash } = packed;
    for (let row = this.heads[hash >>> this.shift]; row !== NONE; row = words[row * WIDTH + NEXT]) {
      if (words[row * WIDTH + HASH] === hash && this.holdsPacked(row)) return row;
    }
    return undefined;
  }

  /** For an id that was too long or too wide to pack, it gives a digest. The ids of keys in Redis never are. */
  idAt(row: number): string {
    const start = 4 * (row * WIDTH + ID);
    return this.bytes.toString('latin1', start + 1, start + 1 + this.bytes[start]);
  }

  /** The row must be new or unlinked. */
  add(row: number, id: string): void {
    packed.set(id);
    this.words[row * WIDTH + HASH] = packed.hash;
    this.words.set(packed.words, row * WIDTH + ID);
    this.link(row);
  }

  /** The row `to` must be unlinked. */
  move(from: number, to: number): void {
    this.unlink(from);
    this.words.copyWithin(to * WIDTH, from * WIDTH, (from + 1) * WIDTH);
    this.link(to);
  }

  unlink(row: number): void {
    const { heads, words } = this;
    const [bucket, next] = [this.bucketOf(row), words[row * WIDTH + NEXT]];
    if (heads[bucket] === row) return void (heads[bucket] = next);
    let before = heads[bucket];
    while (words[before * WIDTH + NEXT] !== row) before = words[before * WIDTH + NEXT];
    words[before * WIDTH + NEXT] = next;
  }

  /** Makes room for this many rows, which must be 2 or more, and keeps the first `used`. */
  resize(rows: number, used: number): void {
    const before = this.words;
    this.words = new Int32Array(rows * WIDTH);
    this.words.set(before.subarray(0, used * WIDTH));
    this.bytes = Buffer.from(this.words.buffer);
    this.shift = Math.clz32(rows - 1);
    this.heads = new Int32Array(2 ** (32 - this.shift)).fill(NONE);
    for (let row = 0; row < used; row++) this.link(row);
  }

  private link(row: number): void {
    const bucket = this.bucketOf(row);
    this.words[row * WIDTH + NEXT] = this.heads[bucket];
    this.heads[bucket] = row;
  }

  private bucketOf(row: number): number {
    return this.words[row * WIDTH + HASH] >>> this.shift;
  }

  private holdsPacked(row: number): boolean {
    const [words, start] = [this.words, row * WIDTH + ID];
    for (let i = packed.lastWord; i >= 0; i--) if (words[start + i] !== packed.words[i]) return false;
    return true;
  }
}
