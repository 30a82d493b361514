import type { Format } from '../../core/format.js';
import type { State } from '../../core/state.js';

export interface QuotaState extends State {
  /** When the period ends. */
  resetAt: number;
}

const FORMAT = 0xc1;
/** A stored period that has longer than this to run is damaged. */
const LONGEST_PERIOD_MS = 3 * 366 * 86_400_000;

export const QUOTA_FORMAT: Format<QuotaState> = {
  keySpace: 'quota ',

  lua: `function(now, input, offset)
  -- Lua has no calendar, so it is told when three periods end.
  local firstEnd, secondEnd, thirdEnd, chargedResetAt = decode('<dddd', input, offset)
  local periodEnd = now < firstEnd and firstEnd or now < secondEnd and secondEnd or thirdEnd
  -- Redis's clock has just jumped ahead. A period of the usual length never admits too much.
  if periodEnd <= now then periodEnd = now + thirdEnd - secondEnd end

  local function read(value)
    if not value or #value ~= 33 then return nil, 0, 0, periodEnd end
    local format, level, writtenAt, resetAt, blockedMs = decode('<Bdddd', value)
    local isValid = format == ${FORMAT} and level >= 0 and blockedMs >= 0
      and level + blockedMs + writtenAt * writtenAt < 1e30 and resetAt - writtenAt < ${LONGEST_PERIOD_MS}
    if not isValid then return nil, 0, 0, periodEnd end
    if writtenAt < now then blockedMs = blockedMs - (now - writtenAt) end
    if level == 0 or resetAt <= now then level, resetAt = 0, periodEnd end
    return writtenAt, level, blockedMs, resetAt
  end

  local function write(level, blockedMs, resetAt)
    return encode('<Bdddd', ${FORMAT}, level, now, resetAt, blockedMs), level > 0 and resetAt - now or 0
  end

  local function correct(_, _, op)
    return chargedResetAt > now and op.units or 0
  end

  return read, write, correct
end`,

  decode(bytes) {
    const level = bytes.double();
    const at = bytes.double();
    const resetAt = bytes.double();
    return { level, at, blockedMs: bytes.double(), resetAt };
  },
};
