// A fast path. A Map of strings would do the same, but it is slow to take a flood of new keys, and pauses the process
// for 50 ms whenever it rebuilds itself.
import { getRandomValues } from 'node:crypto';

/** A power of two. A longer text uses the multipliers again. */
const MULTIPLIER_COUNT = 64;
/** The hash has one for each place in a text. They are secret, so that callers cannot choose keys that collide. */
const MULTIPLIERS = getRandomValues(new Int32Array(MULTIPLIER_COUNT));
const NO_ROW = -1;
export const FIRST_ROW_COUNT = 2;

/**
 * Finds the row of a caller. Rows are numbered from 0, with no gaps.
 * It is a hash table: the rows whose hashes begin with the same bits are linked in a chain.
 */
export class RowIndex {
  /** By row. */
  readonly callers: string[] = [];
  /** By row: the hash of its caller. */
  private hashes = new Int32Array(FIRST_ROW_COUNT);
  /** By row: the next row in its chain. */
  private next = new Int32Array(FIRST_ROW_COUNT);
  /** By chain: its first row. */
  private heads = new Int32Array(FIRST_ROW_COUNT).fill(NO_ROW);

  find(caller: string): number | undefined {
    const hash = hashOf(caller);
    for (let row = this.heads[this.chainOf(hash)]; row !== NO_ROW; row = this.next[row]) {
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

  /** Removes the last row, and returns its caller. */
  pop(): string {
    this.unlink(this.callers.length - 1);
    return this.callers.pop()!;
  }

  /** @param rowCount A power of two, and at least 2. */
  resize(rowCount: number): void {
    const usedHashes = this.hashes.subarray(0, this.callers.length);
    this.hashes = new Int32Array(rowCount);
    this.next = new Int32Array(rowCount);
    this.heads = new Int32Array(rowCount).fill(NO_ROW);

    this.hashes.set(usedHashes);
    for (let row = 0; row < usedHashes.length; row++) this.link(row);
  }

  private link(row: number): void {
    const chain = this.chainOf(this.hashes[row]);
    this.next[row] = this.heads[chain];
    this.heads[chain] = row;
  }

  private unlink(row: number): void {
    const { heads, next } = this;
    const chain = this.chainOf(this.hashes[row]);
    if (heads[chain] === row) {
      heads[chain] = next[row];
      return;
    }
    let previous = heads[chain];
    while (next[previous] !== row) previous = next[previous];
    next[previous] = next[row];
  }

  /** We use the high bits of a hash, because they are mixed best. */
  private chainOf(hash: number): number {
    const unusedBits = Math.clz32(this.heads.length - 1);
    return hash >>> unusedBits;
  }
}

function hashOf(text: string): number {
  let hash = 0;
  for (let i = 0; i < text.length; i++) {
    const multiplier = MULTIPLIERS[i & (MULTIPLIER_COUNT - 1)];
    // We add 1 so that a character with the code 0 changes the hash too. `| 0` keeps the sum in 32 bits.
    hash = (hash + Math.imul(text.charCodeAt(i) + 1, multiplier)) | 0;
  }
  return hash;
}
