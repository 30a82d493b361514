import type { ByteReader } from './bytes.js';
import type { Layout } from './layout.js';
import type { State } from './state.js';

/**
 * A stored number that reaches this is damaged. A kind's Lua adds up the numbers of a value and compares the sum once,
 * which also fails for NaN. It squares the times, because they may be negative.
 */
export const LARGEST_SOUND_NUMBER = 1e30;

/**
 * How Redis stores the states of one kind of limit, and that kind's part of the script. kinds/quota/format.ts is the
 * shortest example. docs/storage.md describes the bytes.
 */
export interface Format<S extends State = State> {
  /** Goes in front of a limit's identity, so that each format has keys of its own. A word and a space: `'quota '`. */
  readonly keySpace: string;
  /**
   * The numbers that the rule's `scriptNumbers` gives. Each Lua function gets them as its last arguments, so their names
   * must differ from those of its other arguments.
   */
  readonly numbers: Layout<Record<string, 'double'>>;
  readonly lua: LuaFunctions;
  /**
   * Reads a stored value, after its first byte. That byte must not be 0, which stands for "no value" in a reply.
   * It runs for every decision, so the kinds read their fields one by one, in the order of their `Layout`.
   */
  decode(bytes: ByteReader, firstByte: number): S;
  /** Gives the bytes that `lua.write` would store. A restore sends them to Redis. */
  encode(state: S): Buffer;
  /** Reads the log that `Rule.needsLog` asks for. */
  decodeLog?(bytes: ByteReader): unknown;
}

/**
 * The source of three Lua functions, each the twin of the rule's method with the same name. They do not call Redis.
 * They may use `encode` and `decode`, which are Lua's `struct.pack` and `struct.unpack`.
 */
export interface LuaFunctions {
  /**
   * `function(value, now, type, ...numbers)` says what a stored value has become by now.
   *
   * Input:
   *   value      the stored bytes. It may be false, or any string at all, if the key is missing or damaged.
   *   now        Redis's time, in milliseconds since 1970
   *   type       the type of the operation, such as 'take'
   *
   * Output:
   *   writtenAt  when the value was stored, or nil if it is missing or damaged
   *   level      the tokens in use now. Below 0 counts as 0.
   *   blockedMs  what is left of the block now. Below 0 counts as 0.
   *   own        anything else that this kind needs. The script only passes it on to `write` and `correct`.
   */
  readonly read: string;

  /**
   * `function(level, blockedMs, own, now, type, taken, levelBefore, ...numbers)` makes the value to store.
   *
   * Input:
   *   level        the tokens in use after the operation
   *   blockedMs    the block after the operation
   *   own          as `read` gave it
   *   now, type    as for `read`
   *   taken        true if the operation is a take that is charged
   *   levelBefore  the level that `read` gave
   *
   * Output:
   *   value        the bytes to store
   *   lifetimeMs   how long until the level is 0. The script itself keeps the key for as long as it is blocked.
   */
  readonly write: string;

  /**
   * `function(settle, used, own, now, log, ...numbers)` says how much of a settle still applies.
   *
   * Input:
   *   settle    a table with `units`, `unitsPerToken`, and the fields of `SETTLE` in store/redis/lua/protocol.ts
   *   used      the units in use now
   *   own, now  as for `write`
   *   log       the stored log, if `Rule.needsLog` asked for it and there is one
   *
   * Output, of which a kind without a log gives only the first:
   *   added          the units to add, or to remove if negative
   *   foundLog       the log as it was found, or nil if it is missing or damaged
   *   newLog         the log to store, or nil to leave it as it is
   *   logLifetimeMs  how long to keep the new log
   */
  readonly correct: string;
}
