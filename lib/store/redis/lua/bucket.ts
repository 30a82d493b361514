import type { BucketRule } from '../../../core/bucket.js';
import { MAX_REFUNDS, MERGE_FROM, MERGE_WITHIN, NEGLIGIBLE_TOKENS } from '../../../core/refunds.js';
import type { Refund } from '../../../core/state.js';
import type { ByteReader, LuaAlgorithm } from './algorithm.js';

const PLAIN = 0xb1;
const BLOCKED = 0xb2;
const REFUND_LOG = 0xb3;

/** The twin of core/refunds.ts. The log is a format byte, a count, and 32 bytes for each refund. */
const REFUNDS = `
local function refund(op, used, rate)
  local log = values[op.relatedKey]
  if not (log and #log > 2 and log:byte(1) == ${REFUND_LOG} and #log == 2 + 32 * log:byte(2)) then log = nil end
  found[#found + 1] = log or NOTHING

  local function comesBefore(chargedAt, levelBefore)
    return chargedAt < op.chargedAt or (chargedAt == op.chargedAt and levelBefore < op.levelBefore)
  end
  local count, recent, ahead = log and log:byte(2) or 0, 0, op.levelBefore
  while recent < count do
    local tokens, refundedAt, chargedAt, levelBefore = decode('<dddd', log, 3 + 32 * recent)
    if not (refundedAt >= op.chargedAt) then break end
    if comesBefore(chargedAt, levelBefore) then ahead = ahead - tokens end
    recent = recent + 1
  end
  if recent == ${MAX_REFUNDS} then ahead = 0 end
  local drained = math.max(0, now - op.chargedAt) * math.max(rate, op.chargedRate)
  local undrained = math.max(0, math.max(0, ahead) + op.chargedTokens - drained)
  if recent >= ${MERGE_FROM} and drained < ${NEGLIGIBLE_TOKENS} then undrained = op.chargedTokens end
  local units = math.min(-op.units, used, math.floor(undrained * op.unitsPerToken + 0.5))
  if units == 0 then return 0 end

  local tokens, chargedAt, levelBefore = units / op.unitsPerToken, op.chargedAt, op.levelBefore
  local older = log and log:sub(3, 2 + 32 * ${MAX_REFUNDS - 1}) or ''
  if recent >= ${MERGE_FROM} then
    local newestTokens, newestAt, newestChargedAt, newestLevelBefore = decode('<dddd', log, 3)
    local width = 1
    while width < (now - op.chargedAt) * ${MERGE_WITHIN} do width = width * 2 end
    if math.floor(newestAt / width) == math.floor(now / width) then
      if comesBefore(newestChargedAt, newestLevelBefore) then chargedAt, levelBefore = newestChargedAt, newestLevelBefore end
      tokens, older = tokens + newestTokens, log:sub(35)
    end
  end
  values[op.relatedKey] = encode('<BBdddd', ${REFUND_LOG}, 1 + #older / 32, tokens, now, chargedAt, levelBefore) .. older
  lifetimes[op.relatedKey] = used / op.unitsPerToken / rate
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

local function correction(op, used, rate)
  if op.units >= 0 then return op.units end
  ${REFUNDS}
  return -refund(op, used, rate)
end`,

  decode(format, bytes, state) {
    state.level = bytes.double();
    state.at = bytes.double();
    state.rate = bytes.double();
    if (format === BLOCKED) state.blockedMs = bytes.double();
  },
};

export function decodeRefunds(bytes: ByteReader): Refund[] {
  if (bytes.byte() !== REFUND_LOG) return [];
  const refunds: Refund[] = [];
  for (let left = bytes.byte(); left > 0; left--) {
    const [tokens, refundedAt, chargedAt, levelBefore] = [
      bytes.double(),
      bytes.double(),
      bytes.double(),
      bytes.double(),
    ];
    refunds.push({ tokens, refundedAt, chargedAt, levelBefore });
  }
  return refunds;
}
