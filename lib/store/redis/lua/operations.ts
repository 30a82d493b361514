import type { Operation } from '../../../core/operation.js';

type Of<Type> = Extract<Operation, { type: Type }>;

/** The numbers that the script needs for each type of operation, by their names in Lua's `op`. */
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

/** The twin of core/apply.ts. */
export const OPERATIONS = `
local function restoration(op, used, keyExists, detail)
  local value = changed[op.relatedKey] or found[op.relatedKey]
  local writtenAt, level = op.read(op, value)
  related[#related + 1] = writtenAt and value or NOTHING
  local restored = writtenAt and math.floor(math.max(0, level) * op.unitsPerToken + 0.5) or used
  -- A key that exists before anybody has restored it may never have been lost, so it is only raised.
  if op.units > restored and (writtenAt or not keyExists) then
    changed[op.relatedKey], lifetimes[op.relatedKey] = op.write(op, op.units / op.unitsPerToken, 0, detail)
  end
  return math.max(0, op.units - restored)
end

-- Returns the units to add, and the block that is left.
local function correct(op, used, blockedMs, detail, keyExists)
  local added = 0
  if op.type == ADJUST then
    added = op.units
  elseif op.type == SETTLE then
    added = op.correction(op, used, detail)
  elseif op.type == REPAY then
    added = op.units + math.max(0, math.min(op.doubtfulUnits, op.expectedUnits - (used + op.units)))
  elseif op.type == RESTORE then
    added = restoration(op, used, keyExists, detail)
  elseif op.type == RESET then
    added, blockedMs = -used, 0
  end
  return math.max(-used, added), math.max(blockedMs, op.blockMs or 0)
end

-- Returns whether a request fits. If the state changes, it also returns the new value and its lifetime.
local function apply(op, key)
  local value = changed[key]
  local writtenAt, level, blockedMs, detail = op.read(op, value or found[key])
  if not (writtenAt or value) then found[key] = NOTHING end
  local unitsPerToken = op.unitsPerToken
  local used = level > 0 and level * unitsPerToken + 0.5 or 0
  used = used - used % 1
  if blockedMs < 0 then blockedMs = 0 end

  -- After the clock steps back, time must count from now.
  local fits, taken, mustWrite = true, false, writtenAt and writtenAt > now
  if op.isRequest then
    fits = blockedMs == 0 and used <= op.ceiling
    taken = fits and op.isTake
    if taken then
      local units = op.units
      used, mustWrite = used + units, mustWrite or units > 0
    elseif op.isTake and blockedMs == 0 and op.ceiling >= 0 then
      blockedMs, mustWrite = op.blockMs, mustWrite or op.blockMs > 0 or op.queues == 1
    end
  else
    local added, newBlockedMs = correct(op, used, blockedMs, detail, writtenAt)
    mustWrite = mustWrite and op.type ~= RESET or added ~= 0 or newBlockedMs ~= blockedMs or op.lease > 0
    used, blockedMs = used + added, newBlockedMs
  end
  if not mustWrite then return fits end
  local newValue, lifetimeMs = op.write(op, used / unitsPerToken, blockedMs, detail, taken)
  if blockedMs > lifetimeMs then lifetimeMs = blockedMs end
  -- A key that is going to be deleted must be missing for the rest of the batch too.
  return fits, lifetimeMs > 0 and newValue or NOTHING, lifetimeMs
end`;
