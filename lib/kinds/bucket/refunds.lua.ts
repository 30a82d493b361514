import type { ByteReader } from '../../core/bytes.js';
import { NEGLIGIBLE_TOKENS } from '../../core/rule.js';
import { EMPTY_LOG, MAX_REFUNDS, MERGE_FROM, MERGE_WITHIN, PAID_WITHIN } from './refunds.js';
import type { RefundLog } from './state.js';

/** The log is this byte, a count, its expiry and its paid span, and then five doubles for each entry. */
const REFUND_LOG = 0xb3;
const [HEADER_BYTES, ENTRY_BYTES] = [26, 40];

/** The twin of refunds.ts. */
export const CORRECT_LUA = `function(settle, used, rate, now, log, _, rateAtCharge)
  if settle.units >= 0 then return settle.units end

  local function isBefore(time, order, settle)
    return time < settle.chargedAt or (time == settle.chargedAt and order < settle.chargeOrder)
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

  -- Also returns how many entries are newer than the charge.
  local function undrained(settle, entries, rate, now)
    local recent, ahead = 0, settle.levelBefore
    for start = 1, #entries, ${ENTRY_BYTES} do
      local tokens, refundedAt, refundOrder, chargedAt, chargeOrder = decode('<ddddd', entries, start)
      if isBefore(refundedAt, refundOrder, settle) then break end
      if isBefore(chargedAt, chargeOrder, settle) then ahead = ahead - tokens end
      recent = recent + 1
    end
    if recent == ${MAX_REFUNDS} then ahead = 0 end
    local drained = math.max(0, now - settle.chargedAt) * rate
    if recent >= ${MERGE_FROM} and drained < ${NEGLIGIBLE_TOKENS} then return settle.chargedTokens, recent end
    return math.max(0, math.max(0, ahead) + settle.chargedTokens - drained), recent
  end

  local function addPayment(chargedAt, paidFrom, paidUntil, ms, now)
    local isStale = paidUntil > now or chargedAt - paidUntil > (now - chargedAt) * ${PAID_WITHIN}
    local from = isStale and chargedAt or math.min(paidFrom, chargedAt)
    return from, math.min(now, from + (isStale and 0 or paidUntil - paidFrom) + ms)
  end

  local function addEntry(settle, entries, recent, tokens, now)
    local firstAt, firstOrder = settle.chargedAt, settle.chargeOrder
    local older = entries:sub(1, ${ENTRY_BYTES * (MAX_REFUNDS - 1)})
    if recent >= ${MERGE_FROM} then
      local newestTokens, newestAt, _, chargedAt, chargeOrder = decode('<ddddd', entries)
      local width = 1
      while width < (now - settle.chargedAt) * ${MERGE_WITHIN} do width = width * 2 end
      if math.floor(newestAt / width) == math.floor(now / width) then
        if isBefore(chargedAt, chargeOrder, settle) then firstAt, firstOrder = chargedAt, chargeOrder end
        tokens, older = tokens + newestTokens, entries:sub(${ENTRY_BYTES + 1})
      end
    end
    return encode('<ddddd', tokens, now, settle.order, firstAt, firstOrder) .. older
  end

  local entries, expiresAt, paidFrom, paidUntil = '', now, 0, 0
  if isLog(log) then
    entries, expiresAt, paidFrom, paidUntil = log:sub(${HEADER_BYTES + 1}), decode('<ddd', log, 3)
  else
    log = nil
  end
  if used == 0 then return 0, log end

  local unitsPerToken, fastestRate, wanted = settle.unitsPerToken, math.max(rate, rateAtCharge), -settle.units
  local paidMs = paidUntil > now and 0 or math.max(0, paidUntil - math.max(paidFrom, settle.chargedAt))
  local unpaid = math.max(0, now - settle.chargedAt - paidMs) * fastestRate
  local tokens, recent = undrained(settle, entries, fastestRate, now)
  local due = math.min(wanted, math.floor(math.max(tokens, settle.chargedTokens - unpaid) * unitsPerToken + 0.5))
  local refunded = math.min(due, used)
  if due < wanted then
    local withheldMs = (wanted - due) / unitsPerToken / fastestRate
    paidFrom, paidUntil = addPayment(settle.chargedAt, paidFrom, paidUntil, withheldMs, now)
  end
  if refunded > 0 then entries = addEntry(settle, entries, recent, refunded / unitsPerToken, now) end

  -- A refund matters until the use from before it would have drained, so a later one must not shorten the log's life.
  local lifetimeMs = math.max(used / unitsPerToken / rate, expiresAt - now)
  local header = encode('<BBddd', ${REFUND_LOG}, #entries / ${ENTRY_BYTES}, now + lifetimeMs, paidFrom, paidUntil)
  return -refunded, log, header .. entries, lifetimeMs
end`;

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
