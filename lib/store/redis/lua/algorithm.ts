import type { Rule } from '../../../core/rule.js';
import type { State } from '../../../core/state.js';

/** One algorithm's part of the script, and its stored format. docs/storage.md describes the formats. */
export interface LuaAlgorithm<R extends Rule = Rule> {
  /** The names under which the Lua finds the rule's numbers in `op`. */
  readonly parameters: readonly string[];
  /** Those numbers. `redisTime` is our estimate of Redis's clock. */
  argumentsOf(rule: R, redisTime: number): number[];
  /**
   * Lua that defines three local functions. A *detail* is whatever `read` needs to pass on to the other two.
   *
   *     read(op, value)                            -> writtenAt, level, blockedMs, detail
   *     write(op, level, blockedMs, detail, taken) -> value, lifetimeMs
   *     correction(op, used, detail)               -> units
   *
   * `writtenAt` is nil if the value is missing or is not in this format. `level` and `blockedMs` may be below 0.
   *
   * For speed, it may also define `shortcut(op, value) -> value, lifetimeMs` for a take that charges something. If that
   * returns nothing, the take goes the usual way.
   */
  readonly source: string;
  /** Reads a stored value, after its format byte. */
  decode(format: number, bytes: ByteReader): State;
}

/** Reads little-endian numbers, one after another. */
export class ByteReader {
  private offset = 0;

  constructor(private readonly buffer: Buffer) {}

  get isAtEnd(): boolean {
    return this.offset === this.buffer.length;
  }

  byte(): number {
    return this.buffer.readUInt8(this.offset++);
  }

  uint32(): number {
    return this.buffer.readUInt32LE((this.offset += 4) - 4);
  }

  double(): number {
    return this.buffer.readDoubleLE((this.offset += 8) - 8);
  }
}
