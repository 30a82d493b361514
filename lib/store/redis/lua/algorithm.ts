import type { Rule } from '../../../core/rule.js';
import type { State } from '../../../core/state.js';
import type { ByteReader } from '../bytes.js';

/**
 * One algorithm's part of the script, and its stored format. docs/storage.md describes the formats.
 *
 * `read`, `write` and `correction` are blocks of Lua, and not functions, because Redis would have to make the functions
 * anew for each call. All three can use `now`, `type`, `lease`, `unitsPerToken`, the operation's numbers (see
 * operations.ts) and the `parameters`. The last two can also use the locals that `read` declares.
 */
export interface LuaAlgorithm<R extends Rule = Rule> {
  /** The names of the rule's numbers in Lua. */
  readonly parameters: readonly string[];
  /** Those numbers. `redisTime` is our estimate of Redis's clock. */
  argumentsOf(rule: R, redisTime: number): number[];
  /**
   * From `value`, it declares `writtenAt`, `level` and `blockedMs`. The last two are as of now, and may be below 0.
   * `writtenAt` is nil if the value is missing or is not in this format.
   */
  readonly read: string;
  /** From `level`, `blockedMs` and `taken`, it sets `newValue` and `lifetimeMs`. */
  readonly write: string;
  /** For a settle: from `used`, it sets `added`. Both are in units. */
  readonly correction: string;
  /** Reads a stored value, after its format byte. */
  decode(format: number, bytes: ByteReader): State;
}
