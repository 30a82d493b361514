import { encodeDoubles } from '../../core/bytes.js';
import type { Format } from '../../core/format.js';
import { Layout, type ValuesOf } from '../../core/layout.js';
import { CORRECT_LUA, decodeRefunds } from './refunds.lua.js';
import type { BucketState } from './state.js';

const PLAIN = 0xb1;
const BLOCKED = 0xb2;

/** What the rule's `scriptNumbers` gives to the Lua below. */
const NUMBERS = new Layout({
  /** The tokens that drain each millisecond under the rule. The stored rate may be another. */
  declaredRate: 'double',
  /** For a settle: the rate that was stored with its charge. */
  rateAtCharge: 'double',
});
export type BucketNumbers = ValuesOf<typeof NUMBERS>;

export const BUCKET_FORMAT: Format<BucketState> = {
  keySpace: '',
  numbers: NUMBERS,

  lua: {
    read: `function(value, now, type, declaredRate)
      local size, format, level, writtenAt, rate, blockedMs = value and #value
      if size == 25 then
        format, level, writtenAt, rate = decode('<Bddd', value)
        if format == ${PLAIN} then blockedMs = 0 end
      elseif size == 33 then
        format, level, writtenAt, rate, blockedMs = decode('<Bdddd', value)
        if not (format == ${BLOCKED} and blockedMs >= 0) then blockedMs = nil end
      end
      if not (blockedMs and level >= 0 and rate > 0 and level + rate + blockedMs + writtenAt * writtenAt < 1e30) then
        return nil, 0, 0, declaredRate
      end
      local elapsedMs = writtenAt < now and now - writtenAt or 0
      if type == 'take' or type == 'peek' then
        if declaredRate > rate then rate = declaredRate end
      elseif level <= elapsedMs * rate then
        rate = declaredRate
      end
      return writtenAt, level - elapsedMs * rate, blockedMs - elapsedMs, rate
    end`,

    write: `function(level, blockedMs, rate, now, taken, declaredRate)
      if taken then rate = declaredRate end
      if blockedMs > 0 then return encode('<Bdddd', ${BLOCKED}, level, now, rate, blockedMs), level / rate end
      return encode('<Bddd', ${PLAIN}, level, now, rate), level / rate
    end`,

    correct: CORRECT_LUA,
  },

  decode(bytes, firstByte) {
    const level = bytes.double();
    const at = bytes.double();
    const rate = bytes.double();
    return { level, at, blockedMs: firstByte === BLOCKED ? bytes.double() : 0, rate };
  },

  encode: ({ level, at, rate, blockedMs }) =>
    blockedMs > 0 ? encodeDoubles(BLOCKED, [level, at, rate, blockedMs]) : encodeDoubles(PLAIN, [level, at, rate]),

  decodeLog: decodeRefunds,
};
