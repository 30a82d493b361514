import { encodeDoubles } from '../../core/bytes.js';
import type { Format } from '../../core/format.js';
import { Layout, type ValuesOf } from '../../core/layout.js';
import type { State } from '../../core/state.js';

export interface QuotaState extends State {
  /** When the period ends. If that is further off than a whole period, see `QuotaRule.endOf`. */
  resetAt: number;
}

const FORMAT = 0xc1;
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

export const QUOTA_FORMAT: Format<QuotaState> = {
  keySpace: 'quota ',
  numbers: NUMBERS,

  lua: {
    // Lua has no calendar, so it is told when three periods begin and end.
    read: `function(value, now, _, start, firstEnd, secondEnd, thirdEnd, longestMs)
      local format, level, writtenAt, resetAt, blockedMs
      if value and #value == 33 then format, level, writtenAt, resetAt, blockedMs = decode('<Bdddd', value) end
      local isValid = format == ${FORMAT} and level >= 0 and blockedMs >= 0
        and level + blockedMs + writtenAt * writtenAt < 1e30 and resetAt - writtenAt < ${LONGEST_PERIOD_MS}
      if not isValid then return nil, 0, 0 end
      if writtenAt < now then blockedMs = blockedMs - (now - writtenAt) end
      if resetAt - writtenAt <= longestMs then
        if level > 0 and resetAt > now then return writtenAt, level, blockedMs, resetAt end
        return writtenAt, 0, blockedMs
      end
      if now >= firstEnd then start = now < secondEnd and firstEnd or secondEnd end
      return writtenAt, writtenAt >= start and level or 0, blockedMs
    end`,

    write: `function(level, blockedMs, resetAt, now, taken, _, firstEnd, secondEnd, thirdEnd, longestMs)
      resetAt = resetAt or now + longestMs + 1
      if taken and resetAt - now > longestMs then
        resetAt = now < firstEnd and firstEnd or now < secondEnd and secondEnd or thirdEnd
        -- Redis's clock has just jumped ahead. A period of the usual length never admits too much.
        if resetAt <= now then resetAt = now + thirdEnd - secondEnd end
      end
      return encode('<Bdddd', ${FORMAT}, level, now, resetAt, blockedMs), level > 0 and resetAt - now or 0
    end`,

    correct: `function(settle, _, _, now)
      return settle.chargeEndsAt > now and settle.units or 0
    end`,
  },

  decode(bytes) {
    const level = bytes.double();
    const at = bytes.double();
    const resetAt = bytes.double();
    return { level, at, blockedMs: bytes.double(), resetAt };
  },

  encode: ({ level, at, resetAt, blockedMs }) => encodeDoubles(FORMAT, [level, at, resetAt, blockedMs]),
};
