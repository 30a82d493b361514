import type { ByteReader } from './bytes.js';
import type { State } from './state.js';

/** How Redis stores one algorithm's states, and its part of the script. docs/storage.md describes the bytes. */
export interface Format<S extends State = State> {
  /** Goes in front of a limit's identity, so that each format has keys of its own. */
  readonly keySpace: string;
  /**
   * A Lua function, the twin of the rule. It gets `(now, input, offset)`, where the rule's `scriptNumbers` are in `input`
   * at `offset`. It returns three functions. `op` is the operation: see store/redis/lua/limits.ts.
   *
   * - `read(value, op, lease)` gives `writtenAt, level, blockedMs, own`. `writtenAt` is nil if the value is missing or
   *   damaged. The next two are as of now, and may be below 0. `own` is anything that the other two functions need.
   * - `write(level, blockedMs, own, op, lease, taken)` gives the new value, and how long its level matters.
   * - `correct(used, own, op, log)` gives the units that a settle adds. If it has a log, it also gives that as it was
   *   found, as it is now, and how long it matters.
   */
  readonly lua: string;
  /** Reads a stored value, after its first byte. */
  decode(bytes: ByteReader, firstByte: number): S;
  /** Reads the log that `Rule.needsLog` asks for. */
  decodeLog?(bytes: ByteReader): unknown;
}
