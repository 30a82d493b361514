import type { BucketRule } from '../../../core/bucket.js';
import {
  EMPTY_LOG,
  MAX_REFUNDS,
  MERGE_FROM,
  MERGE_WITHIN,
  NEGLIGIBLE_TOKENS,
  PAID_WITHIN,
} from '../../../core/refunds.js';
import type { RefundLog } from '../../../core/state.js';
import type { ByteReader } from '../bytes.js';
import type { LuaAlgorithm } from './algorithm.js';

const PLAIN = 0xb1;
const BLOCKED = 0xb2;
const REFUND_LOG = 0xb3;
const [HEADER_BYTES, ENTRY_BYTES] = [26, 40];

/**
 * The twin of core/refunds.ts. The log is a format byte, a count, its expiry and its paid span, and then five doubles
 * for each entry.
 */
const REFUNDS = `
local function isBefore(time, number)
  return time < chargedAt or (time == chargedAt and number < chargeOrder)
end

-- Also returns how many entries are newer than the charge.
local function undrained(entries, fastestRate)
  local recent, ahead = 0, levelBefore
  for start = 1, #entries, ${ENTRY_BYTES} do
    local tokens, refundedAt, refundOrder, itsChargedAt, itsChargeOrder = decode('<ddddd', entries, start)
    if isBefore(refundedAt, refundOrder) then break end
    if isBefore(itsChargedAt, itsChargeOrder) then ahead = ahead - tokens end
    recent = recent + 1
  end
  if recent == ${MAX_REFUNDS} then ahead = 0 end
  local drained = math.max(0, now - chargedAt) * fastestRate
  if recent >= ${MERGE_FROM} and drained < ${NEGLIGIBLE_TOKENS} then return chargedTokens, recent end
  return math.max(0, math.max(0, ahead) + chargedTokens - drained), recent
end

local function addPayment(paidFrom, paidUntil, ms)
  local isStale = paidUntil > now or chargedAt - paidUntil > (now - chargedAt) * ${PAID_WITHIN}
  local from = isStale and chargedAt or math.min(paidFrom, chargedAt)
  return from, math.min(now, from + (isStale and 0 or paidUntil - paidFrom) + ms)
end

local function addEntry(entries, recent, tokens)
  local firstAt, firstOrder = chargedAt, chargeOrder
  local older = entries:sub(1, ${ENTRY_BYTES * (MAX_REFUNDS - 1)})
  if recent >= ${MERGE_FROM} then
    local newestTokens, newestAt, _, newestChargedAt, newestChargeOrder = decode('<ddddd', entries)
    local width = 1
    while width < (now - chargedAt) * ${MERGE_WITHIN} do width = width * 2 end
    if math.floor(newestAt / width) == math.floor(now / width) then
      if isBefore(newestChargedAt, newestChargeOrder) then firstAt, firstOrder = newestChargedAt, newestChargeOrder end
      tokens, older = tokens + newestTokens, entries:sub(${ENTRY_BYTES + 1})
    end
  end
  return encode('<ddddd', tokens, now, order, firstAt, firstOrder) .. older
end

local function isLog(value)
  if not (value and #value > 2 and value:byte(1) == ${REFUND_LOG}) then return false end
  if #value ~= ${HEADER_BYTES} + ${ENTRY_BYTES} * value:byte(2) then return false end
  for start = ${HEADER_BYTES + 1}, #value, ${ENTRY_BYTES} do
    if not (decode('<d', value, start) > 0) then return false end
  end
  local expiresAt, paidFrom, paidUntil = decode('<ddd', value, 3)
  return expiresAt * expiresAt + paidFrom * paidFrom + paidUntil * paidUntil < 1e40
end

local function refund()
  local log, entries, expiresAt, paidFrom, paidUntil = values[relatedKey], '', now, 0, 0
  if isLog(log) then
    entries, expiresAt, paidFrom, paidUntil = log:sub(${HEADER_BYTES + 1}), decode('<ddd', log, 3)
  else
    log = NOTHING
  end
  relatedValue = log
  if used == 0 then return 0 end

  local fastestRate, wanted = math.max(rate, chargedRate), -units
  local paidMs = paidUntil > now and 0 or math.max(0, paidUntil - math.max(paidFrom, chargedAt))
  local unpaid = math.max(0, now - chargedAt - paidMs) * fastestRate
  local tokens, recent = undrained(entries, fastestRate)
  local due = math.min(wanted, math.floor(math.max(tokens, chargedTokens - unpaid) * unitsPerToken + 0.5))
  local refunded = math.min(due, used)
  if due < wanted then
    paidFrom, paidUntil = addPayment(paidFrom, paidUntil, (wanted - due) / unitsPerToken / fastestRate)
  end
  if refunded > 0 then entries = addEntry(entries, recent, refunded / unitsPerToken) end

  -- A refund matters until the use from before it would have drained, so a later one must not shorten the log's life.
  local lifetimeMs = math.max(used / unitsPerToken / rate, expiresAt - now)
  local header = encode('<BBddd', ${REFUND_LOG}, #entries / ${ENTRY_BYTES}, now + lifetimeMs, paidFrom, paidUntil)
  values[relatedKey], lifetimes[relatedKey] = header .. entries, lifetimeMs
  return refunded
end`;

/** The twin of core/bucket.ts. */
export const bucket: LuaAlgorithm<BucketRule> = {
  parameters: ['declaredRate'],
  argumentsOf: (rule) => [rule.tokensPerMs],

  read: `
local size, format, level, writtenAt, rate, blockedMs = value and #value
if size == 25 then
  format, level, writtenAt, rate = decode('<Bddd', value)
  if format == ${PLAIN} then blockedMs = 0 end
elseif size == 33 then
  format, level, writtenAt, rate, blockedMs = decode('<Bdddd', value)
  if not (format == ${BLOCKED} and blockedMs >= 0) then blockedMs = nil end
end
if blockedMs and level >= 0 and rate > 0 and level + rate + blockedMs + writtenAt * writtenAt < 1e30 then
  local elapsedMs = writtenAt < now and now - writtenAt or 0
  if isRequest then
    if declaredRate > rate then rate = declaredRate end
  elseif level <= elapsedMs * rate then
    rate = declaredRate
  end
  level, blockedMs = level - elapsedMs * rate, blockedMs - elapsedMs
else
  writtenAt, level, blockedMs, rate = nil, 0, 0, declaredRate
end`,

  write: `
if taken then rate = declaredRate end
lifetimeMs = level / rate
if blockedMs > 0 then
  newValue = encode('<Bdddd', ${BLOCKED}, level, now, rate, blockedMs)
else
  newValue = encode('<Bddd', ${PLAIN}, level, now, rate)
end`,

  correction: `
if units >= 0 then
  added = units
else
  ${REFUNDS}
  added = -refund()
end`,

  decode(format, bytes) {
    const level = bytes.double();
    const at = bytes.double();
    const rate = bytes.double();
    return { level, at, blockedMs: format === BLOCKED ? bytes.double() : 0, rate, resetAt: 0, leases: undefined };
  },
};

export function decodeRefunds(bytes: ByteReader): RefundLog {
  if (bytes.byte() !== REFUND_LOG) return EMPTY_LOG;
  const length = bytes.byte();
  // Only the script needs the expiry.
  bytes.double();
  const [paidFrom, paidUntil] = [bytes.double(), bytes.double()];
  const entries = Array.from({ length }, () => ({
    tokens: bytes.double(),
    refundedAt: bytes.double(),
    refundOrder: bytes.double(),
    chargedAt: bytes.double(),
    chargeOrder: bytes.double(),
  }));
  return { entries, paidFrom, paidUntil };
}
