import type { Operation } from '../../../core/operation.js';
import type { LuaAlgorithm } from './algorithm.js';

type Of<Type> = Extract<Operation, { type: Type }>;

/** The numbers that the script needs for each type of operation, by their names in Lua. */
export const PARAMETERS: { [Type in Operation['type']]: Record<string, (operation: Of<Type>) => number> } = {
  take: {
    units: (take) => take.units,
    ceiling: (take) => take.ceiling,
    blockMs: (take) => take.blockMs,
    enforced: (take) => Number(take.rule.enforced),
    queues: (take) => Number(take.queues),
  },
  peek: { ceiling: (peek) => peek.ceiling },
  adjust: { units: (adjust) => adjust.units },
  settle: {
    units: (settle) => settle.units,
    order: (settle) => settle.order,
    chargedAt: ({ charge }) => charge.at,
    chargeOrder: ({ charge }) => charge.order,
    chargedTokens: ({ charge }) => charge.tokens,
    levelBefore: ({ charge }) => charge.levelBefore,
    chargedRate: ({ charge }) => charge.rate,
    chargedResetAt: ({ charge }) => charge.resetAt,
  },
  block: { blockMs: (block) => block.blockMs },
  reset: {},
  renew: { units: (renew) => renew.units },
  repay: {
    units: (repay) => repay.units,
    doubtfulUnits: (repay) => repay.doubtfulUnits,
    expectedUnits: (repay) => repay.expectedUnits,
    blockMs: (repay) => repay.blockMs,
  },
  restore: { units: (restore) => restore.units, blockMs: (restore) => restore.blockMs },
};

/** The number that stands for each type in the script. */
export const TYPE = Object.fromEntries(Object.keys(PARAMETERS).map((type, i) => [type, i])) as Record<
  Operation['type'],
  number
>;

/** A restore reads and writes a second key. `read` and `write` get a scope of their own for that. */
function restoration({ read, write }: LuaAlgorithm): string {
  return `
local restored, wasRestored = used, false
do
  local value = values[relatedKey]
  ${read}
  relatedValue = writtenAt and value or NOTHING
  if writtenAt then restored, wasRestored = math.floor(math.max(0, level) * unitsPerToken + 0.5), true end
end
added = math.max(0, units - restored)
-- A key that exists before anybody has restored it may never have been lost, so it is only raised.
if added > 0 and (wasRestored or not writtenAt) then
  local level, blockedMs, newValue, lifetimeMs = units / unitsPerToken, 0
  ${write}
  values[relatedKey], lifetimes[relatedKey] = newValue, lifetimeMs
end`;
}

/** Every operation but a take or a peek. It sets `added`, the units to add, and `newBlockedMs`. */
function correction(algorithm: LuaAlgorithm): string {
  return `
local added, newBlockedMs = 0, blockMs > blockedMs and blockMs or blockedMs
if type == ${TYPE.settle} then
  ${algorithm.correction}
elseif type == ${TYPE.adjust} then
  added = units
elseif type == ${TYPE.repay} then
  added = units + math.max(0, math.min(doubtfulUnits, expectedUnits - (used + units)))
elseif type == ${TYPE.restore} then
  ${restoration(algorithm)}
elseif type == ${TYPE.reset} then
  added, newBlockedMs = -used, 0
end
if added < -used then added = -used end`;
}

/**
 * The twin of core/apply.ts: it applies one operation to `values[key]`. It clears `fits` if a request does not fit.
 * If the state changes, it sets `newValue` and `lifetimeMs`. If it reads a related key, it sets `relatedValue`.
 */
export function apply(algorithm: LuaAlgorithm): string {
  return `
local value = values[key]
${algorithm.read}
if not writtenAt and value == found[key] then found[key], values[key] = NOTHING, NOTHING end
local used = level > 0 and level * unitsPerToken + 0.5 or 0
used = used - used % 1
if blockedMs < 0 then blockedMs = 0 end

-- After the clock steps back, time must count from now.
local taken, mustWrite = false, writtenAt and writtenAt > now
if not isRequest then
  ${correction(algorithm)}
  mustWrite = mustWrite and type ~= ${TYPE.reset} or added ~= 0 or newBlockedMs ~= blockedMs or lease > 0
  used, blockedMs = used + added, newBlockedMs
elseif blockedMs > 0 or used > ceiling then
  fits = false
  if isTake and blockedMs == 0 and ceiling >= 0 then
    blockedMs, mustWrite = blockMs, mustWrite or blockMs > 0 or queues == 1
  end
elseif isTake then
  used, taken = used + units, true
  if units > 0 then mustWrite = true end
end

if mustWrite then
  level = used / unitsPerToken
  ${algorithm.write}
  if blockedMs > lifetimeMs then lifetimeMs = blockedMs end
  -- A key that is going to be deleted must be missing for the rest of the batch too.
  if lifetimeMs == 0 then newValue = NOTHING end
end`;
}
