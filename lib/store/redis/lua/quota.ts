import type { QuotaRule } from '../../../core/quota.js';
import type { LuaAlgorithm } from './algorithm.js';

const FORMAT = 0xc1;
/** Redis's clock may be this far behind our estimate of it. */
const MARGIN_MS = 30_000;
/** A stored period that has longer than this to run is damaged. */
const LONGEST_PERIOD_MS = 3 * 366 * 86_400_000;

/** The twin of core/quota.ts. Lua has no calendar, so it is told when three periods end. */
export const quota: LuaAlgorithm<QuotaRule> = {
  parameters: ['firstEnd', 'secondEnd', 'thirdEnd'],
  argumentsOf: (rule, redisTime) => rule.calendar.endsAfter(redisTime - MARGIN_MS),

  read: `
local format, level, writtenAt, resetAt, blockedMs
if value and #value == 33 then format, level, writtenAt, resetAt, blockedMs = decode('<Bdddd', value) end
if not (format == ${FORMAT} and level >= 0 and blockedMs >= 0 and level + blockedMs + writtenAt * writtenAt < 1e30
  and resetAt - writtenAt < ${LONGEST_PERIOD_MS}) then
  writtenAt, level, blockedMs = nil, 0, 0
elseif writtenAt < now then
  blockedMs = blockedMs - (now - writtenAt)
end
if level == 0 or resetAt <= now then
  level, resetAt = 0, now < firstEnd and firstEnd or now < secondEnd and secondEnd or thirdEnd
  -- Redis's clock has just jumped ahead. A period of the usual length never admits too much.
  if resetAt <= now then resetAt = now + thirdEnd - secondEnd end
end`,

  write: `
newValue, lifetimeMs = encode('<Bdddd', ${FORMAT}, level, now, resetAt, blockedMs), level > 0 and resetAt - now or 0`,

  correction: `
if chargedResetAt > now then added = units end`,

  decode(_, bytes) {
    const level = bytes.double();
    const at = bytes.double();
    const resetAt = bytes.double();
    return { level, at, blockedMs: bytes.double(), rate: 0, resetAt, leases: undefined };
  },
};
