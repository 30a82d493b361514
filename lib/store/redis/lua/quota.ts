import type { QuotaRule } from '../../../core/quota.js';
import type { LuaAlgorithm } from './algorithm.js';

const FORMAT = 0xc1;
/** Redis's clock may be this far behind our estimate of it. */
const MARGIN_MS = 30_000;
/** A stored period that has longer than this to run is damaged. */
const LONGEST_PERIOD_MS = 3 * 366 * 86_400_000;

/** The twin of core/quota.ts. Lua has no calendar, so it is told when three periods end. Its detail is the end. */
export const quota: LuaAlgorithm<QuotaRule> = {
  parameters: ['firstEnd', 'secondEnd', 'thirdEnd'],
  argumentsOf: (rule, redisTime) => rule.calendar.endsAfter(redisTime - MARGIN_MS),

  source: `
local function periodEnd(op)
  if now < op.firstEnd then return op.firstEnd end
  if now < op.secondEnd then return op.secondEnd end
  if now < op.thirdEnd then return op.thirdEnd end
  -- Redis's clock has just jumped ahead. A period of the usual length never admits too much.
  return now + op.thirdEnd - op.secondEnd
end

local function read(op, value)
  local format, level, at, resetAt, blockedMs
  if value and #value == 33 then format, level, at, resetAt, blockedMs = decode('<Bdddd', value) end
  local isValid = format == ${FORMAT} and level >= 0 and blockedMs >= 0 and level + blockedMs + at * at < 1e30
  if not (isValid and resetAt - at < ${LONGEST_PERIOD_MS}) then return nil, 0, 0, periodEnd(op) end
  if level == 0 or resetAt <= now then level, resetAt = 0, periodEnd(op) end
  return at, level, at < now and blockedMs - (now - at) or blockedMs, resetAt
end

local function write(op, level, blockedMs, resetAt)
  return encode('<Bdddd', ${FORMAT}, level, now, resetAt, blockedMs), level > 0 and resetAt - now or 0
end

local function correction(op)
  return op.chargedResetAt > now and op.units or 0
end`,

  decode(_, bytes) {
    const level = bytes.double();
    const at = bytes.double();
    const resetAt = bytes.double();
    return { level, at, blockedMs: bytes.double(), rate: 0, resetAt, leases: undefined };
  },
};
