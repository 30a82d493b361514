import type { ByteReader } from './bytes.js';
import type { Layout } from './layout.js';
import type { State } from './state.js';

/** How Redis stores one algorithm's states, and its part of the script. docs/storage.md describes the bytes. */
export interface Format<S extends State = State> {
  /** Goes in front of a limit's identity, so that each format has keys of its own. */
  readonly keySpace: string;
  /** The numbers that the rule's `scriptNumbers` gives. */
  readonly numbers: Layout<Record<string, 'double'>>;
  /** The twins of the rule's methods, as Lua functions. `a` to `e` are the rule's `scriptNumbers`. */
  readonly lua: {
    /**
     * Takes `(value, now, type, a, b, c, d, e)`, and gives `writtenAt, level, blockedMs, own`. `writtenAt` is nil if
     * the value is missing or damaged. The next two are as of now, and may be below 0. `own` is for the other two.
     */
    readonly read: string;
    /** Takes `(level, blockedMs, own, now, taken, a, b, c, d, e)`, and gives the new value and how long its level matters. */
    readonly write: string;
    /**
     * Takes `(settle, used, own, now, log, a, b, c, d, e)`, and gives the units that the settle adds. If it has a log, it also gives
     * that as it was found, as it is now, and how long it matters. store/redis/lua/correction.ts makes `settle`.
     */
    readonly correct: string;
  };
  /** Reads a stored value, after its first byte. */
  decode(bytes: ByteReader, firstByte: number): S;
  /** The bytes that `lua.write` would store. */
  encode(state: S): Buffer;
  /** Reads the log that `Rule.needsLog` asks for. */
  decodeLog?(bytes: ByteReader): unknown;
}
