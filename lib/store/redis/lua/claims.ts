// Makes the processes that wait for one limit and key take turns. A claim holds no tokens. But the take of a call that
// may wait must leave room for the claims that are ahead of its own. These are ahead, in this order:
//
// 1. A higher priority.
// 2. A call that keeps its turn in several limits, the oldest first. That order is the same in every limit, so two such
//    calls never wait for each other.
// 3. The process that will have been served the least after its next call, as in limiter/queue/fair-queue.ts.
import type { ByteReader } from '../../../core/bytes.js';
import { CLAIM_GRACE_MS, LONGEST_RENEWAL_MS, type Rivals } from '../../../core/claim.js';
import { LARGEST_SOUND_NUMBER } from '../../../core/format.js';
import { Layout } from '../../../core/layout.js';
import { CLAIM, NOTHING, RIVALS } from './protocol.js';

/** The first byte of the stored claims. The value is a header, followed by an entry for each process. */
const FORMAT = 0x91;
const HEADER = new Layout({
  format: 'byte',
  /** The highest `served` that any process has reached. */
  storedProgress: 'double',
});
/** A process's last claim. Amounts are in tokens, because another process may have other numbers, and so other units. */
const ENTRY = new Layout({
  owner: 'double',
  priority: 'double',
  nextCost: 'double',
  wanted: 'double',
  keptSince: 'double',
  /** Grows by the cost of each take of this process. */
  served: 'double',
  expiresAt: 'double',
});
/** An entry that expires later than this is damaged, or the clock has stepped back. */
const LONGEST_CLAIM_MS = LONGEST_RENEWAL_MS + CLAIM_GRACE_MS + 1;

/** A part of CLAIMS_LUA. It gives the entry that starts at a byte of the value, or nil if that is damaged or expired. */
const LIVE_ENTRY_LUA = `function(value, start)
  local ${ENTRY.names} = decode(${ENTRY.struct}, value, start)
  local isSound = nextCost >= 0 and wanted >= 0 and served >= 0 and nextCost + wanted + served < ${LARGEST_SOUND_NUMBER}
  local isLive = expiresAt > now and expiresAt <= now + ${LONGEST_CLAIM_MS}
  if isSound and isLive then return { ${ENTRY.tableFields} } end
end`;

/**
 * Input:
 *   type           'take' or 'peek'
 *   value          the stored claims, or false
 *   detailsAt      the byte of the input at which the operation's CLAIM starts
 *   units          the operation's cost
 *   ceiling        the most units in use at which it fits
 *   spareUnits     what is free beyond its cost, or below 0 if it cannot take anything
 *   unitsPerToken  the units of the operation's rule
 *
 * Output:
 *   unitsToLeave   the units to leave for the other processes, or nil if none of them waits
 *   newClaims      the value to store, or false if there is nothing to keep
 *   lifetimeMs     how long to keep that value
 */
export const CLAIMS_LUA = `function(type, value, detailsAt, units, ceiling, spareUnits, unitsPerToken)
  local ${CLAIM.names} = decode(${CLAIM.struct}, input, detailsAt)
  local cost = units / unitsPerToken
  local capacity = (ceiling + units) / unitsPerToken
  local wantedAfterTake = wanted - cost
  -- Units are rounded, so a little may be left of what is wanted.
  if wantedAfterTake * unitsPerToken <= 1 then wantedAfterTake = 0 end

  -- While nobody has to wait, nothing is stored.
  local hasRoomForAll = wantedAfterTake * unitsPerToken <= spareUnits
  if not value and (wanted == 0 or hasRoomForAll) then return nil, false, 0 end

  -- Step 1: read this process's last entry, and those of the others. A rival is another process that waits.
  local progress = 0
  local served = nil
  local wantedBefore = 0
  local rivals = {}
  local otherEntries = ''
  local lastExpiry = now
  if value and value:byte(1) == ${FORMAT} and #value % ${ENTRY.bytes} == ${HEADER.bytes} then
    local ${HEADER.names}, firstEntry = decode(${HEADER.struct}, value)
    if storedProgress >= 0 and storedProgress < ${LARGEST_SOUND_NUMBER} then progress = storedProgress end
    local liveEntry = ${LIVE_ENTRY_LUA}
    for start = firstEntry, #value, ${ENTRY.bytes} do
      local entry = liveEntry(value, start)
      if entry and entry.owner == owner then
        served = entry.served
        if entry.priority == priority then wantedBefore = entry.wanted end
      elseif entry then
        otherEntries = otherEntries .. value:sub(start, start + ${ENTRY.bytes - 1})
        lastExpiry = math.max(lastExpiry, entry.expiresAt)
        if entry.wanted > 0 then rivals[#rivals + 1] = entry end
      end
    end
  end
  -- A newcomer gets no credit for the past, and a process that has fallen behind gets one capacity at most.
  served = math.max(served or progress, progress - capacity)

  -- Step 2: add up what the rivals that are ahead have claimed. In a tie, the lower owner is ahead.
  local function tokensToLeaveFor(rival)
    if rival.priority > priority then return rival.wanted end
    if rival.priority < priority then return 0 end

    if rival.keptSince < keptSince then return rival.nextCost end
    if rival.keptSince > keptSince then return 0 end
    local bothKeepTheirTurn = keptSince < math.huge
    if bothKeepTheirTurn then return rival.owner < owner and rival.nextCost or 0 end

    local servedMore = served + nextCost - (rival.served + rival.nextCost)
    if servedMore < 0 or (servedMore == 0 and rival.owner > owner) then return 0 end
    -- A rival is owed half of the capacity at most, so that a process that stalls does not stop the others.
    local owed = math.min(served - rival.served, capacity / 2, rival.wanted)
    return math.max(owed, rival.nextCost)
  end
  local claimedTokens = 0
  for _, rival in ipairs(rivals) do claimedTokens = claimedTokens + tokensToLeaveFor(rival) end
  local unitsToLeave = math.floor(claimedTokens * unitsPerToken + 0.5)

  -- Step 3: update this process's entry.
  local isServed = unitsToLeave <= spareUnits
  if isServed then
    served = served + cost
    wanted = wantedAfterTake
    progress = math.max(progress, served)
  elseif type == 'take' and wanted > 0 then
    -- The process did not count the calls whose takes were on their way, and those may have been refused too.
    wanted = math.max(wanted, wantedBefore)
  end
  if #rivals == 0 and wanted == 0 then return nil, false, 0 end

  local expiresAt = now + keepMs
  local ownEntry = encode(${ENTRY.struct}, ${ENTRY.names})
  local newClaims = encode(${HEADER.struct}, ${FORMAT}, progress) .. ownEntry .. otherEntries
  local lifetimeMs = math.max(lastExpiry - now, keepMs)
  if #rivals == 0 then return nil, newClaims, lifetimeMs end
  return unitsToLeave, newClaims, lifetimeMs
end`;

/** Reads what the script replies for an operation with a claim. */
export function decodeRivals(bytes: ByteReader): Rivals | undefined {
  return bytes.byte() === NOTHING ? undefined : RIVALS.read(bytes);
}
