// How Redis stores a quota, and the Lua twins of the methods in rule.ts. core/format.ts describes their arguments.
import { type Format, LARGEST_SOUND_NUMBER } from '../../core/format.js';
import { Layout, type ValuesOf } from '../../core/layout.js';
import type { State } from '../../core/state.js';

export interface QuotaState extends State {
  /** When the period ends. If that is further off than a whole period, see `QuotaRule.endOf`. */
  resetAt: number;
}

/** The first byte of a stored quota. */
const FORMAT = 0xc1;
const VALUE = new Layout({
  format: 'byte',
  level: 'double',
  writtenAt: 'double',
  resetAt: 'double',
  blockedMs: 'double',
});
/** A stored period that has longer than this to run is damaged. */
const LONGEST_PERIOD_MS = 3 * 366 * 86_400_000;

/** What the rule's `scriptNumbers` gives to the Lua below. */
const NUMBERS = new Layout({
  /** Lua has no calendar, so it is told when three periods in a row begin and end. */
  firstStart: 'double',
  firstEnd: 'double',
  secondEnd: 'double',
  thirdEnd: 'double',
  /** No period of the calendar is longer than this. */
  longestMs: 'double',
});
export type QuotaNumbers = ValuesOf<typeof NUMBERS>;

/**
 * Input:  value, now, type, and NUMBERS
 * Output: writtenAt, level, blockedMs, and as `own` the end of the running period, or nil if no take has decided it
 */
const READ_LUA = `function(value, now, type, ${NUMBERS.names})
  if not value or #value ~= ${VALUE.bytes} then return nil, 0, 0 end
  local ${VALUE.names} = decode(${VALUE.struct}, value)
  local isSound = format == ${FORMAT} and level >= 0 and blockedMs >= 0
    and level + blockedMs + writtenAt * writtenAt < ${LARGEST_SOUND_NUMBER}
    and resetAt - writtenAt < ${LONGEST_PERIOD_MS}
  if not isSound then return nil, 0, 0 end

  if writtenAt < now then blockedMs = blockedMs - (now - writtenAt) end

  local isEndDecided = resetAt - writtenAt <= longestMs
  if isEndDecided then
    if level > 0 and resetAt > now then return writtenAt, level, blockedMs, resetAt end
    return writtenAt, 0, blockedMs
  end

  -- Without an end, the level counts if it was written in the period that runs now.
  local periodStart = firstStart
  if now >= secondEnd then
    periodStart = secondEnd
  elseif now >= firstEnd then
    periodStart = firstEnd
  end
  if writtenAt < periodStart then level = 0 end
  return writtenAt, level, blockedMs
end`;

/**
 * Input:  level, blockedMs, the end from `read`, now, type, taken, levelBefore, and NUMBERS
 * Output: value, lifetimeMs
 */
const WRITE_LUA = `function(level, blockedMs, resetAt, now, type, taken, levelBefore, ${NUMBERS.names})
  -- An end that is further off than any period stands for one that is not decided yet. Only a take decides it.
  resetAt = resetAt or now + longestMs + 1
  if taken and resetAt - now > longestMs then
    if now < firstEnd then
      resetAt = firstEnd
    elseif now < secondEnd then
      resetAt = secondEnd
    elseif now < thirdEnd then
      resetAt = thirdEnd
    else
      -- Redis's clock has just jumped ahead. A period of the usual length never admits too much.
      resetAt = now + thirdEnd - secondEnd
    end
  end
  local lifetimeMs = level > 0 and resetAt - now or 0
  return encode(${VALUE.struct}, ${FORMAT}, level, now, resetAt, blockedMs), lifetimeMs
end`;

/**
 * Input:  settle, used, the end from `read`, now
 * Output: the units to add, which are none once the period of the charge has ended
 */
const CORRECT_LUA = `function(settle, used, resetAt, now)
  if settle.chargeEndsAt > now then return settle.units end
  return 0
end`;

export const QUOTA_FORMAT: Format<QuotaState> = {
  keySpace: 'quota ',
  numbers: NUMBERS,

  lua: { read: READ_LUA, write: WRITE_LUA, correct: CORRECT_LUA },

  decode(bytes) {
    const level = bytes.double();
    const at = bytes.double();
    const resetAt = bytes.double();
    const blockedMs = bytes.double();
    return { level, at, blockedMs, resetAt };
  },

  encode: ({ level, at, resetAt, blockedMs }) =>
    VALUE.encode({ format: FORMAT, level, writtenAt: at, resetAt, blockedMs }),
};
