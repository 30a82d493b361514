import { OPERATION_LAYOUT } from './operations.js';

/** For this long after Redis has come back without some of its data, the processes restore what they saw. */
export const RECOVERY_MS = 30_000;
/** A base must outlast every restore. */
export const BASE_MS = 2 * RECOVERY_MS;
const BASE = 0xf1;

/**
 * Makes the newest state that any process saw win, and keeps the use since Redis came back.
 *
 * To tell that use from the rest, the key gets a *base*: the state that it was built on, and when that was seen. So each
 * process sends a restore before it first uses a key, even if it has seen nothing. To send one twice changes nothing.
 *
 * This Lua function gives the new base. If the restore wins, it also gives the key's new value, and its lifetime.
 */
export const RESTORE_LUA = `function(input, offset, read, write, now, value, mark)
  local type, _, _, _, holdsSlots, _, _, _, _, a, b, c, d, e, rest = decode('${OPERATION_LAYOUT}', input, offset)
  local returnedAt, seenAt, seenValue = decode('<ddI4c0', input, rest)

  local function stateOf(bytes)
    local writtenAt, level, blockedMs, own = read(bytes, now, type, a, b, c, d, e)
    return { at = writtenAt or -math.huge, level = math.max(0, level), blockedMs = math.max(0, blockedMs), own = own }
  end

  local stored, seen = stateOf(value), stateOf(seenValue)
  if not (mark and #mark >= 17 and mark:sub(1, 9) == encode('<Bd', ${BASE}, returnedAt)) then
    mark = encode('<Bdd', ${BASE}, returnedAt, stored.at) .. value
  end
  local baseAt, base = decode('<d', mark, 10), stateOf(mark:sub(18))

  -- A base from after the return was written by a process that did not know of the loss. Then we can only raise it.
  local isInDoubt = baseAt == seenAt or (baseAt >= returnedAt and baseAt < math.huge)
  local isHigher = seen.level > base.level or seen.blockedMs > base.blockedMs
  if not (seenAt > baseAt or (isInDoubt and isHigher)) then return mark end

  local level, blockedMs = math.max(0, seen.level + (stored.level - base.level)), seen.blockedMs
  if stored.blockedMs > base.blockedMs + 1 then blockedMs = math.max(blockedMs, stored.blockedMs) end
  local own = (holdsSlots == 1 and stored or seen).own
  local newValue, lifetimeMs = write(level, blockedMs, own, now, false, a, b, c, d, e)
  return encode('<Bdd', ${BASE}, returnedAt, seenAt) .. seenValue, newValue, math.max(lifetimeMs, blockedMs)
end`;
