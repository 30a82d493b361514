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
import type { ByteReader, LuaAlgorithm } from './algorithm.js';

const PLAIN = 0xb1;
const BLOCKED = 0xb2;
const REFUND_LOG = 0xb3;
const [HEADER_BYTES, ENTRY_BYTES] = [26, 40];

/**
 * The twin of core/refunds.ts. The log is a format byte, a count, its expiry and its paid span, and then five doubles
 * for each entry.
 */
const REFUNDS = `
local function isBefore(time, order)
  return time < op.chargedAt or (time == op.chargedAt and order < op.chargeOrder)
end

-- Also returns how many entries are newer than the charge.
local function undrained(entries, fastestRate)
  local recent, ahead = 0, op.levelBefore
  for start = 1, #entries, ${ENTRY_BYTES} do
    local tokens, refundedAt, refundOrder, chargedAt, chargeOrder = decode('<ddddd', entries, start)
    if isBefore(refundedAt, refundOrder) then break end
    if isBefore(chargedAt, chargeOrder) then ahead = ahead - tokens end
    recent = recent + 1
  end
  if recent == ${MAX_REFUNDS} then ahead = 0 end
  local drained = math.max(0, now - op.chargedAt) * fastestRate
  if recent >= ${MERGE_FROM} and drained < ${NEGLIGIBLE_TOKENS} then return op.chargedTokens, recent end
  return math.max(0, math.max(0, ahead) + op.chargedTokens - drained), recent
end

local function addPayment(paidFrom, paidUntil, ms)
  local isStale = paidUntil > now or op.chargedAt - paidUntil > (now - op.chargedAt) * ${PAID_WITHIN}
  local from = isStale and op.chargedAt or math.min(paidFrom, op.chargedAt)
  return from, math.min(now, from + (isStale and 0 or paidUntil - paidFrom) + ms)
end

local function addEntry(entries, recent, tokens)
  local chargedAt, chargeOrder = op.chargedAt, op.chargeOrder
  local older = entries:sub(1, ${ENTRY_BYTES * (MAX_REFUNDS - 1)})
  if recent >= ${MERGE_FROM} then
    local newestTokens, newestAt, _, newestChargedAt, newestChargeOrder = decode('<ddddd', entries)
    local width = 1
    while width < (now - op.chargedAt) * ${MERGE_WITHIN} do width = width * 2 end
    if math.floor(newestAt / width) == math.floor(now / width) then
      if isBefore(newestChargedAt, newestChargeOrder) then chargedAt, chargeOrder = newestChargedAt, newestChargeOrder end
      tokens, older = tokens + newestTokens, entries:sub(${ENTRY_BYTES + 1})
    end
  end
  return encode('<ddddd', tokens, now, op.order, chargedAt, chargeOrder) .. older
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
  local log, entries, expiresAt, paidFrom, paidUntil = changed[op.relatedKey] or found[op.relatedKey], '', now, 0, 0
  if isLog(log) then
    entries, expiresAt, paidFrom, paidUntil = log:sub(${HEADER_BYTES + 1}), decode('<ddd', log, 3)
  else
    log = NOTHING
  end
  related[#related + 1] = log
  if used == 0 then return 0 end

  local fastestRate, wanted = math.max(rate, op.chargedRate), -op.units
  local paidMs = paidUntil > now and 0 or math.max(0, paidUntil - math.max(paidFrom, op.chargedAt))
  local unpaid = math.max(0, now - op.chargedAt - paidMs) * fastestRate
  local tokens, recent = undrained(entries, fastestRate)
  local due = math.min(wanted, math.floor(math.max(tokens, op.chargedTokens - unpaid) * op.unitsPerToken + 0.5))
  local units = math.min(due, used)
  if due < wanted then
    paidFrom, paidUntil = addPayment(paidFrom, paidUntil, (wanted - due) / op.unitsPerToken / fastestRate)
  end
  if units > 0 then entries = addEntry(entries, recent, units / op.unitsPerToken) end

  -- A refund matters until the use from before it would have drained, so a later one must not shorten the log's life.
  local lifetimeMs = math.max(used / op.unitsPerToken / rate, expiresAt - now)
  local header = encode('<BBddd', ${REFUND_LOG}, #entries / ${ENTRY_BYTES}, now + lifetimeMs, paidFrom, paidUntil)
  changed[op.relatedKey], lifetimes[op.relatedKey] = header .. entries, lifetimeMs
  return units
end`;

/** The twin of core/bucket.ts. Its detail is the rate that the level drains at. */
export const bucket: LuaAlgorithm<BucketRule> = {
  parameters: ['rate'],
  argumentsOf: (rule) => [rule.tokensPerMs],

  source: `
local function read(op, value)
  local size, format, level, at, rate, blockedMs = value and #value
  if size == 25 then
    format, level, at, rate = decode('<Bddd', value)
    blockedMs = format == ${PLAIN} and 0
  elseif size == 33 then
    format, level, at, rate, blockedMs = decode('<Bdddd', value)
    blockedMs = format == ${BLOCKED} and blockedMs
  end
  if not (blockedMs and level >= 0 and rate > 0 and blockedMs >= 0 and level + rate + blockedMs + at * at < 1e30) then
    return nil, 0, 0, op.rate
  end
  local elapsedMs, declaredRate = at < now and now - at or 0, op.rate
  if op.isRequest then
    if declaredRate > rate then rate = declaredRate end
  elseif level <= elapsedMs * rate then
    rate = declaredRate
  end
  return at, level - elapsedMs * rate, blockedMs - elapsedMs, rate
end

local function write(op, level, blockedMs, rate, taken)
  if taken then rate = op.rate end
  if blockedMs > 0 then return encode('<Bdddd', ${BLOCKED}, level, now, rate, blockedMs), level / rate end
  return encode('<Bddd', ${PLAIN}, level, now, rate), level / rate
end

-- Most steps are a take that fits in a bucket that is not blocked. This does only that, in a third less time.
local function shortcut(op, value)
  if not value or #value ~= 25 then return end
  local format, level, at, rate = decode('<Bddd', value)
  if not (format == ${PLAIN} and level >= 0 and rate > 0 and at <= now and level + rate + at * at < 1e30) then return end
  local declaredRate, unitsPerToken = op.rate, op.unitsPerToken
  level = level - (now - at) * (rate > declaredRate and rate or declaredRate)
  local used = level > 0 and level * unitsPerToken + 0.5 or 0
  used = used - used % 1
  if used > op.ceiling then return end
  level = (used + op.units) / unitsPerToken
  return encode('<Bddd', ${PLAIN}, level, now, declaredRate), level / declaredRate
end

local function correction(op, used, rate)
  if op.units >= 0 then return op.units end
  ${REFUNDS}
  return -refund()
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
