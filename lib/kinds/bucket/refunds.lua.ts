// How Redis stores a bucket's log of refunds, and the Lua twin of refunds.ts. That file explains the arithmetic.
import type { ByteReader } from '../../core/bytes.js';
import { Layout } from '../../core/layout.js';
import { NEGLIGIBLE_TOKENS } from '../../core/rule.js';
import { EMPTY_LOG, MAX_REFUNDS, MERGE_FROM, MERGE_WITHIN, PAID_WITHIN } from './refunds.js';
import type { Refund, RefundLog } from './state.js';

/** A stored log is this byte, then a header, and then `count` entries, the newest first. */
const FORMAT = 0xb3;
const HEADER = new Layout({ count: 'byte', expiresAt: 'double', paidFrom: 'double', paidUntil: 'double' });
const ENTRY = new Layout({
  tokens: 'double',
  refundedAt: 'double',
  refundOrder: 'double',
  chargedAt: 'double',
  chargeOrder: 'double',
});
const BYTES_BEFORE_ENTRIES = 1 + HEADER.bytes;
/** A log is damaged if the squares of the times in its header add up to this. */
const LARGEST_SQUARED_TIMES = 1e40;

/**
 * Refunds as much of a charge as has not drained.
 *
 * Input:
 *   settle        the settle, whose units are negative: see core/format.ts
 *   used          the units in use now
 *   rate          the tokens that drain each millisecond now
 *   rateAtCharge  the same when the charge was made
 *   now           Redis's time
 *   log           the stored log, or false
 *
 * Output:
 *   added          the units to add, which are 0 or negative
 *   foundLog       the log as it was found, or nil if it is missing or damaged
 *   newLog         the log to store, or nil to leave it as it is
 *   logLifetimeMs  how long to keep the new log
 */
export const REFUND_LUA = `function(settle, used, rate, rateAtCharge, now, log)
  -- The inner functions get all that they need as arguments, because Lua is slow to capture variables.
  local function isBefore(time, order, settle)
    return time < settle.chargedAt or (time == settle.chargedAt and order < settle.chargeOrder)
  end

  local function isSoundLog(value)
    if not value or #value < ${BYTES_BEFORE_ENTRIES} or value:byte(1) ~= ${FORMAT} then return false end
    local ${HEADER.names}, firstEntry = decode(${HEADER.struct}, value, 2)
    if #value ~= ${BYTES_BEFORE_ENTRIES} + ${ENTRY.bytes} * count then return false end
    for tokensAt = firstEntry + ${ENTRY.offsetOf('tokens')}, #value, ${ENTRY.bytes} do
      local hasTokens = decode('<d', value, tokensAt) > 0
      if not hasTokens then return false end
    end
    return expiresAt * expiresAt + paidFrom * paidFrom + paidUntil * paidUntil < ${LARGEST_SQUARED_TIMES}
  end

  -- Returns the tokens of the charge that have certainly not drained, and how many entries are newer than the charge.
  local function undrained(settle, entries, rate, now)
    local recent = 0
    local ahead = settle.levelBefore
    for start = 1, #entries, ${ENTRY.bytes} do
      local ${ENTRY.names} = decode(${ENTRY.struct}, entries, start)
      if isBefore(refundedAt, refundOrder, settle) then break end
      if isBefore(chargedAt, chargeOrder, settle) then ahead = ahead - tokens end
      recent = recent + 1
    end
    -- A full log may have lost refunds that matter, so we assume the worst.
    if recent == ${MAX_REFUNDS} then ahead = 0 end

    local drained = math.max(0, now - settle.chargedAt) * rate
    if recent >= ${MERGE_FROM} and drained < ${NEGLIGIBLE_TOKENS} then return settle.chargedTokens, recent end
    return math.max(0, math.max(0, ahead) + settle.chargedTokens - drained), recent
  end

  -- Returns the start and the end of the paid span, after the drain of withheldMs has been added to it.
  local function addPayment(chargedAt, paidFrom, paidUntil, withheldMs, now)
    local isStale = paidUntil > now or chargedAt - paidUntil > (now - chargedAt) * ${PAID_WITHIN}
    if isStale then return chargedAt, math.min(now, chargedAt + withheldMs) end
    local newFrom = math.min(paidFrom, chargedAt)
    local paidMs = paidUntil - paidFrom
    return newFrom, math.min(now, newFrom + paidMs + withheldMs)
  end

  -- Returns the entries with this refund in front. In a busy log, it shares the newest entry if that is close in time.
  local function addEntry(settle, entries, recent, refundedTokens, now)
    local firstChargedAt = settle.chargedAt
    local firstChargeOrder = settle.chargeOrder
    local older = entries:sub(1, ${ENTRY.bytes * (MAX_REFUNDS - 1)})
    if recent >= ${MERGE_FROM} then
      local ${ENTRY.names}, secondEntry = decode(${ENTRY.struct}, entries)
      local widthMs = 1
      while widthMs < (now - settle.chargedAt) * ${MERGE_WITHIN} do widthMs = widthMs * 2 end
      if math.floor(refundedAt / widthMs) == math.floor(now / widthMs) then
        if isBefore(chargedAt, chargeOrder, settle) then
          firstChargedAt = chargedAt
          firstChargeOrder = chargeOrder
        end
        refundedTokens = refundedTokens + tokens
        older = entries:sub(secondEntry)
      end
    end
    return encode(${ENTRY.struct}, refundedTokens, now, settle.order, firstChargedAt, firstChargeOrder) .. older
  end

  -- Step 1: read the log.
  local foundLog, ${HEADER.names}
  local entries = ''
  if isSoundLog(log) then
    foundLog = log
    ${HEADER.names} = decode(${HEADER.struct}, log, 2)
    entries = log:sub(${BYTES_BEFORE_ENTRIES + 1})
  else
    expiresAt = now
    paidFrom = 0
    paidUntil = 0
  end
  if used == 0 then return 0, foundLog end

  -- Step 2: find how much can be given back. After the clock steps back, the paid span means nothing.
  local unitsPerToken = settle.unitsPerToken
  local fastestRate = math.max(rate, rateAtCharge)
  local paidMs = 0
  if paidUntil <= now then paidMs = math.max(0, paidUntil - math.max(paidFrom, settle.chargedAt)) end
  local unpaidTokens = math.max(0, now - settle.chargedAt - paidMs) * fastestRate
  local undrainedTokens, recent = undrained(settle, entries, fastestRate, now)
  local refundableTokens = math.max(undrainedTokens, settle.chargedTokens - unpaidTokens)
  local wanted = -settle.units
  local due = math.min(wanted, math.floor(refundableTokens * unitsPerToken + 0.5))
  local refunded = math.min(due, used)

  -- Step 3: note what was withheld, and what was refunded.
  if due < wanted then
    local withheldMs = (wanted - due) / unitsPerToken / fastestRate
    paidFrom, paidUntil = addPayment(settle.chargedAt, paidFrom, paidUntil, withheldMs, now)
  end
  if refunded > 0 then entries = addEntry(settle, entries, recent, refunded / unitsPerToken, now) end

  -- A refund matters until the use from before it would have drained, so a later one must not shorten the log's life.
  local logLifetimeMs = math.max(used / unitsPerToken / rate, expiresAt - now)
  expiresAt = now + logLifetimeMs
  count = #entries / ${ENTRY.bytes}
  local newLog = string.char(${FORMAT}) .. encode(${HEADER.struct}, ${HEADER.names}) .. entries
  return -refunded, foundLog, newLog, logLifetimeMs
end`;

export function decodeRefunds(bytes: ByteReader): RefundLog {
  if (bytes.byte() !== FORMAT) return EMPTY_LOG;
  const { count, paidFrom, paidUntil } = HEADER.read(bytes);
  // A log has up to 64 entries and is read for every refund, so we read them without the slower `ENTRY.read`.
  const entries: Refund[] = [];
  while (entries.length < count) {
    entries.push({
      tokens: bytes.double(),
      refundedAt: bytes.double(),
      refundOrder: bytes.double(),
      chargedAt: bytes.double(),
      chargeOrder: bytes.double(),
    });
  }
  return { entries, paidFrom, paidUntil };
}
