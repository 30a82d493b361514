import { OPERATION_LAYOUT } from './operations.js';

/** For this long after Redis has come back without some of its data, the processes restore what they saw. */
export const RECOVERY_MS = 30_000;
/** A base must outlast every restore. */
export const BASE_MS = 2 * RECOVERY_MS;
const BASE = 0xf1;

/**
 * The rule of a restore: the newest state that any process saw *before* Redis came back replaces the state that Redis
 * came back with, and all use *since* then is added. registry.ts finds that moment, and all processes get the same.
 *
 * To tell that use from the rest, the key gets a *base*: the state that it was built on, and when that was seen. So each
 * process sends a restore before it first uses a key, even if it has seen nothing. To send one twice changes nothing.
 *
 * This Lua function gives the new base. If the restore wins, it also gives the key's new value, and its lifetime.
 */
export const RESTORE_LUA = `function(input, offset, read, write, now, value, mark)
  local type, _, _, _, holdsSlots, _, _, _, _, a, b, c, d, e, rest = decode('${OPERATION_LAYOUT}', input, offset)
  local returnedAt, wasEmpty, isFailover, seenAt, seenValue = decode('<dBBdI4c0', input, rest)

  local function stateOf(bytes)
    local writtenAt, level, blockedMs, own = read(bytes, now, type, a, b, c, d, e)
    return { at = writtenAt or -math.huge, level = math.max(0, level), blockedMs = math.max(0, blockedMs), own = own }
  end

  local function markOf(at, bytes)
    return encode('<Bdd', ${BASE}, returnedAt, at) .. bytes
  end

  -- A reset follows, and no restore may undo it. It must still find the state, or its process would not remember it.
  if seenAt == math.huge then return markOf(seenAt, '') end

  local stored = stateOf(value)
  local hasBase = mark and #mark >= 17 and mark:sub(1, 9) == encode('<Bd', ${BASE}, returnedAt)
  if not hasBase then
    -- A new process cannot tell an empty return from a first start, so it leaves no base. It has built on nothing.
    local isAllNew = wasEmpty == 1 and stored.at >= returnedAt
    mark = isAllNew and markOf(-math.huge, '') or markOf(stored.at, value)
  end
  local baseAt = decode('<d', mark, 10)
  local base = stateOf(mark:sub(18))

  -- One batch gives all its states the same time.
  local seen = stateOf(seenValue)
  local isHigher = seen.level > base.level or seen.blockedMs > base.blockedMs
  -- After a planned failover, calls can reach the new master before we know of it. Such a base can only be raised.
  local isInDoubt = seenAt == baseAt or (isFailover == 1 and baseAt >= returnedAt and baseAt < math.huge)
  local isNewer = seenAt > baseAt or (isInDoubt and isHigher)
  if not isNewer then return mark end

  local level = math.max(0, seen.level + (stored.level - base.level))
  local blockedMs = seen.blockedMs
  if stored.blockedMs > base.blockedMs + 1 then blockedMs = math.max(blockedMs, stored.blockedMs) end
  local own = (holdsSlots == 1 and stored or seen).own
  local newValue, lifetimeMs = write(level, blockedMs, own, now, false, a, b, c, d, e)
  return markOf(seenAt, seenValue), newValue, math.max(lifetimeMs, blockedMs)
end`;
