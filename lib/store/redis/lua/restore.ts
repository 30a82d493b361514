// How the processes put back the use that Redis has lost in a restart or a failover.
//
// An example. A caller has used 7 tokens. Redis restarts from a snapshot in which the caller has used only 4.
//
// 1. Each process reconnects, and learns from ../registry.ts that Redis has come back, and when. That moment is the
//    *return*, and all processes are told the same one.
// 2. For RECOVERY_MS after the return, each process sends a restore before it first uses a key, even if it has seen
//    nothing of that key. It also sends one for each key that it has seen since Redis's data was last complete. If
//    Redis has come back empty, that is every key that it remembers. See store/outage/recovery.ts.
// 3. Process A has seen nothing. Its restore only notes the key's *base*, in a related key: "this key builds on a level
//    of 4, from this time". Then A takes 2 tokens, and the level is 6.
// 4. Process B saw 7, later than the time of the base. So its restore wins. The use since the return is what the key
//    has beyond its base, 6 - 4 = 2, and the new level is 7 + 2 = 9. What B saw becomes the base.
// 5. Process C saw 5, earlier than B saw 7. Its restore changes nothing, and nor would B's if it came again.
//
// So the newest state that any process saw *before* the return replaces the state that Redis came back with, and all
// use *since* the return is added. Only the script applies a restore. It has no twin in core/apply.ts.
//
// `SCRIPT FLUSH` can look like a restart, but changes no count. Slots that were released after a snapshot count as taken
// until their lease ends. Behind a proxy, we notice a restart only on the shard that has the registry.
//
// Two cases are not exact:
// - Redis restarts or loses its scripts a second time before some process has reconnected. Use that only that process
//   saw can be lost.
// - A reset, or a credit down to 0, comes from a process that does not know of the return: one that has booted on an
//   empty Redis, or has stayed connected through `SCRIPT FLUSH`. Within RECOVERY_MS, another can bring the old use back.
import { Layout } from '../../../core/layout.js';
import { KIND_NUMBERS } from './kinds.js';
import { RESTORE } from './protocol.js';

/** For this long after Redis has come back without some of its data, the processes restore what they saw. */
export const RECOVERY_MS = 30_000;
/** A base must outlast every restore. */
export const BASE_MS = 2 * RECOVERY_MS;

/** The first byte of a stored base. The value is a header, followed by the state's value in its kind's format. */
const FORMAT = 0xf1;
const BASE_HEADER = new Layout({
  format: 'byte',
  /** The return that this base belongs to. A base from an earlier return is ignored. */
  baseReturnedAt: 'double',
  /** When the state was written or seen. It is -Infinity if there was none, and Infinity after a reset. */
  baseAt: 'double',
});

/**
 * Input:
 *   value        the key's value now
 *   storedBase   the value of the key's base, or false
 *   detailsAt    the byte of the input at which the operation's RESTORE starts. Its `seenAt` is -Infinity if the
 *                process has seen nothing, and Infinity if the process is about to reset the key.
 *   read, write  the functions of the key's kind, followed by that kind's numbers
 *
 * Output:
 *   newBase      the base to store
 *   newValue     the key's new value, or nil if the restore does not win
 *   lifetimeMs   how long to keep the new value
 */
export const RESTORE_LUA = `function(value, storedBase, detailsAt, read, write, ${KIND_NUMBERS.names})
  local ${RESTORE.names}, seenValueAt = decode(${RESTORE.struct}, input, detailsAt)
  local seenValue = input:sub(seenValueAt, seenValueAt + seenBytes - 1)

  -- All states are read as of now, so that their levels can be compared.
  local function stateOf(stateValue)
    local writtenAt, level, blockedMs, own = read(stateValue, now, 'restore', ${KIND_NUMBERS.names})
    return { at = writtenAt or -math.huge, level = math.max(0, level), blockedMs = math.max(0, blockedMs), own = own }
  end

  local function encodeBase(baseAt, stateValue)
    return encode(${BASE_HEADER.struct}, ${FORMAT}, returnedAt, baseAt) .. stateValue
  end

  local function isBaseOfThisReturn(baseValue)
    if not baseValue or #baseValue < ${BASE_HEADER.bytes} then return false end
    local ${BASE_HEADER.names} = decode(${BASE_HEADER.struct}, baseValue)
    return format == ${FORMAT} and baseReturnedAt == returnedAt
  end

  -- Step 1: before a reset, store a base that no later restore can beat, so that none undoes the reset.
  -- The state stays for now. The reset must still find it, or the process would not remember that it was reset.
  local isBeforeReset = seenAt == math.huge
  if isBeforeReset then return encodeBase(seenAt, '') end

  -- Step 2: find the base. The first restore after a return makes it, from the state that Redis came back with.
  local current = stateOf(value)
  if not isBaseOfThisReturn(storedBase) then
    -- A process that starts after an empty return takes it for a first start, and sends no restores. So the key may
    -- have use and no base. All of that use is new.
    local isAllNewUse = wasEmpty == 1 and current.at >= returnedAt
    if isAllNewUse then
      storedBase = encodeBase(-math.huge, '')
    else
      storedBase = encodeBase(current.at, value)
    end
  end
  local ${BASE_HEADER.names}, baseStateAt = decode(${BASE_HEADER.struct}, storedBase)
  local base = stateOf(storedBase:sub(baseStateAt))

  -- Step 3: the restore wins if what the process saw is newer than the base. In two cases the times cannot tell.
  local seen = stateOf(seenValue)
  -- First, one batch gives all its states the same time.
  local isSameBatch = seenAt == baseAt
  -- Second, after a planned failover, calls can reach the new master before their process knows of the return. The
  -- base then has a time after the return, though it may lack the last use on the old master.
  local isBaseAfterFailover = isFailover == 1 and baseAt >= returnedAt and baseAt < math.huge
  -- In both cases the higher state wins, so such a base can be raised but never lowered.
  local isHigher = seen.level > base.level or seen.blockedMs > base.blockedMs
  local wins = seenAt > baseAt or ((isSameBatch or isBaseAfterFailover) and isHigher)
  if not wins then return storedBase end

  -- Step 4: put what the process saw in the place of the base, and keep what has happened since the return.
  local levelSinceReturn = current.level - base.level
  local level = math.max(0, seen.level + levelSinceReturn)
  local blockedMs = seen.blockedMs
  -- The extra millisecond allows for rounding.
  local wasBlockedSinceReturn = current.blockedMs > base.blockedMs + 1
  if wasBlockedSinceReturn then blockedMs = math.max(blockedMs, current.blockedMs) end
  local wasUnblockedSinceReturn = current.blockedMs < base.blockedMs - 1
  if wasUnblockedSinceReturn then blockedMs = current.blockedMs end

  -- Slots keep the leases that Redis has now, because lost leases come back when their holders renew them.
  local source = holdsSlots == 1 and current or seen
  local taken = false
  local newValue, lifetimeMs =
    write(level, blockedMs, source.own, now, 'restore', taken, source.level, ${KIND_NUMBERS.names})
  return encodeBase(seenAt, seenValue), newValue, math.max(lifetimeMs, blockedMs)
end`;
