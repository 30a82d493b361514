// How Redis stores a bucket, and the Lua twins of the methods in rule.ts. core/format.ts describes their arguments.
import { type Format, LARGEST_SOUND_NUMBER } from '../../core/format.js';
import { Layout, type ValuesOf } from '../../core/layout.js';
import { decodeRefunds, REFUND_LUA } from './refunds.lua.js';
import type { BucketState } from './state.js';

/** The first byte of a bucket that is not blocked. */
const PLAIN = 0xb1;
const PLAIN_VALUE = new Layout({ format: 'byte', level: 'double', writtenAt: 'double', rate: 'double' });
/** The first byte of a blocked bucket, which has one more field. */
const BLOCKED = 0xb2;
const BLOCKED_VALUE = new Layout({
  format: 'byte',
  level: 'double',
  writtenAt: 'double',
  rate: 'double',
  blockedMs: 'double',
});

/** What the rule's `scriptNumbers` gives to the Lua below. */
const NUMBERS = new Layout({
  /** The tokens that drain each millisecond under the rule. The stored rate may be another. */
  declaredRate: 'double',
  /** For a settle: the rate that was stored with its charge. */
  rateAtCharge: 'double',
});
export type BucketNumbers = ValuesOf<typeof NUMBERS>;

/**
 * Input:  value, now, type, and NUMBERS
 * Output: writtenAt, level, blockedMs, and as `own` the rate at which the level drains
 */
const READ_LUA = `function(value, now, type, ${NUMBERS.names})
  local size = value and #value
  local isKnownFormat, ${BLOCKED_VALUE.names}
  if size == ${PLAIN_VALUE.bytes} then
    ${PLAIN_VALUE.names} = decode(${PLAIN_VALUE.struct}, value)
    blockedMs = 0
    isKnownFormat = format == ${PLAIN}
  elseif size == ${BLOCKED_VALUE.bytes} then
    ${BLOCKED_VALUE.names} = decode(${BLOCKED_VALUE.struct}, value)
    isKnownFormat = format == ${BLOCKED}
  end
  local isSound = isKnownFormat and level >= 0 and rate > 0 and blockedMs >= 0
    and level + rate + blockedMs + writtenAt * writtenAt < ${LARGEST_SOUND_NUMBER}
  if not isSound then return nil, 0, 0, declaredRate end

  local elapsedMs = writtenAt < now and now - writtenAt or 0
  if type == 'take' or type == 'peek' then
    -- We do not know when the caller's numbers changed, so we use the faster rate.
    if declaredRate > rate then rate = declaredRate end
  elseif level <= elapsedMs * rate then
    -- A correction keeps the stored rate, unless the bucket has drained.
    rate = declaredRate
  end
  return writtenAt, level - elapsedMs * rate, blockedMs - elapsedMs, rate
end`;

/**
 * Input:  level, blockedMs, the rate from `read`, now, type, taken, levelBefore, and NUMBERS
 * Output: value, lifetimeMs
 */
const WRITE_LUA = `function(level, blockedMs, rate, now, type, taken, levelBefore, ${NUMBERS.names})
  if taken then rate = declaredRate end
  local lifetimeMs = level / rate
  if blockedMs > 0 then
    return encode(${BLOCKED_VALUE.struct}, ${BLOCKED}, level, now, rate, blockedMs), lifetimeMs
  end
  return encode(${PLAIN_VALUE.struct}, ${PLAIN}, level, now, rate), lifetimeMs
end`;

/**
 * Input:  settle, used, the rate from `read`, now, the stored log of refunds, and NUMBERS
 * Output: the units to add. For a refund, also what refunds.lua.ts says about the log.
 */
const CORRECT_LUA = `function(settle, used, rate, now, log, ${NUMBERS.names})
  if settle.units >= 0 then return settle.units end
  local refund = ${REFUND_LUA}
  return refund(settle, used, rate, rateAtCharge, now, log)
end`;

export const BUCKET_FORMAT: Format<BucketState> = {
  keySpace: '',
  numbers: NUMBERS,

  lua: { read: READ_LUA, write: WRITE_LUA, correct: CORRECT_LUA },

  decode(bytes, firstByte) {
    const level = bytes.double();
    const at = bytes.double();
    const rate = bytes.double();
    const blockedMs = firstByte === BLOCKED ? bytes.double() : 0;
    return { level, at, blockedMs, rate };
  },

  encode({ level, at, rate, blockedMs }) {
    if (blockedMs > 0) return BLOCKED_VALUE.encode({ format: BLOCKED, level, writtenAt: at, rate, blockedMs });
    return PLAIN_VALUE.encode({ format: PLAIN, level, writtenAt: at, rate });
  },

  decodeLog: decodeRefunds,
};
