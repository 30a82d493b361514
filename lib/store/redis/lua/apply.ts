/**
 * The twin of core/apply.ts: two Lua functions that do what every kind of limit has in common.
 * `op.read`, `op.write` and `op.correct` are those of its kind: see core/format.ts.
 */
export const APPLY_LUA = `
-- Every operation but a take or a peek. It gives the units to add and the new block. If the operation has a related
-- value, it also gives that as it was found, as it is now, and how long it matters.
local function correction(op, used, blockedMs, own, isStored, related)
  local type, units = op.type, op.units
  if type == 'reset' then return -used, 0 end
  if op.blockMs > blockedMs then blockedMs = op.blockMs end
  if type == 'adjust' then return units, blockedMs end
  if type == 'repay' then
    return units + math.max(0, math.min(op.doubtfulUnits, op.expectedUnits - (used + units))), blockedMs
  end
  if type == 'settle' then
    local added, foundLog, newLog, lifetimeMs = op.correct(used, own, op, related)
    return added, blockedMs, foundLog, newLog, lifetimeMs
  end
  if type ~= 'restore' then return 0, blockedMs end

  local restoredAt, level = op.read(related, op, 0)
  local restored = restoredAt and math.floor(math.max(0, level) * op.unitsPerToken + 0.5) or used
  local added, found = math.max(0, units - restored), restoredAt and related
  -- A key that exists before anybody has restored it may never have been lost, so it is only raised.
  if added == 0 or (isStored and not restoredAt) then return added, blockedMs, found end
  return added, blockedMs, found, op.write(units / op.unitsPerToken, 0, own, op, 0, false)
end

-- It gives whether the value could be read, whether a request fits, and any new value with how long it matters.
-- The last three results are those of a correction.
local function apply(op, value, lease, related, now)
  local writtenAt, level, blockedMs, own = op.read(value, op, lease)
  local unitsPerToken, ceiling = op.unitsPerToken, op.ceiling
  local used = level > 0 and level * unitsPerToken + 0.5 or 0
  used = used - used % 1
  if blockedMs < 0 then blockedMs = 0 end

  -- After the clock steps back, time must count from now.
  local fits, taken, mustWrite, foundRelated, newRelated, relatedMs = true, false, writtenAt and writtenAt > now
  if not ceiling then
    local added, newBlockedMs
    added, newBlockedMs, foundRelated, newRelated, relatedMs = correction(op, used, blockedMs, own, writtenAt, related)
    if added < -used then added = -used end
    mustWrite = mustWrite and op.type ~= 'reset' or added ~= 0 or newBlockedMs ~= blockedMs or lease > 0
    used, blockedMs = used + added, newBlockedMs
  elseif blockedMs > 0 or used > ceiling then
    fits = false
    if op.type == 'take' and blockedMs == 0 and ceiling >= 0 then
      blockedMs, mustWrite = op.blockMs, mustWrite or op.blockMs > 0 or op.queues
    end
  elseif op.type == 'take' then
    used, taken = used + op.units, true
    if op.units > 0 then mustWrite = true end
  end

  local newValue, lifetimeMs
  if mustWrite then
    newValue, lifetimeMs = op.write(used / unitsPerToken, blockedMs, own, op, lease, taken)
    if blockedMs > lifetimeMs then lifetimeMs = blockedMs end
  end
  return writtenAt, fits, newValue, lifetimeMs, foundRelated, newRelated, relatedMs
end`;
