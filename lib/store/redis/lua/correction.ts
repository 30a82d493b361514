import { chooseFunctions, OPERATION_LAYOUT } from './operations.js';

/**
 * The twin of `applyCorrection` in core/apply.ts, for every operation but a take, a peek or a restore. This Lua function reads the
 * rest of one such operation, and returns the function that applies it.
 *
 * That one gives the units to add and the new block. If the operation has a related value, it also gives that value as
 * it was found, as it is now, and how long it matters.
 */
export const CORRECTION_LUA = `function(input, offset, read, write, now)
  local type, format, _, _, _, unitsPerToken, units, blockMs, _, a, b, c, d, e, rest = decode('${OPERATION_LAYOUT}', input, offset)

  if type == 'reset' then
    return function(used) return -used, 0 end
  end

  if type == 'observe' then
    return function(used, blockedMs) return math.max(0, units - used), math.max(blockedMs, blockMs) end
  end

  if type == 'repay' then
    local doubtfulUnits, expectedUnits = decode('<dd', input, rest)
    return function(used, blockedMs)
      local missing = expectedUnits - (used + units)
      local added = units + math.max(math.min(0, doubtfulUnits), math.min(math.max(0, doubtfulUnits), missing))
      return added, math.max(blockedMs, blockMs)
    end
  end

  if type == 'settle' then
    local order, chargedAt, chargeOrder, chargedTokens, levelBefore, chargeEndsAt = decode('<dddddd', input, rest)
    local settle = {
      units = units, unitsPerToken = unitsPerToken, order = order, chargedAt = chargedAt, chargeOrder = chargeOrder,
      chargedTokens = chargedTokens, levelBefore = levelBefore, chargeEndsAt = chargeEndsAt,
    }
    local correct
    ${chooseFunctions('correct')}
    return function(used, blockedMs, own, log)
      local added, foundLog, newLog, lifetimeMs = correct(settle, used, own, now, log, a, b, c, d, e)
      return added, blockedMs, foundLog, newLog, lifetimeMs
    end
  end

  return function(_, blockedMs)
    return type == 'adjust' and units or 0, math.max(blockedMs, blockMs)
  end
end`;
