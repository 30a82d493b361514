import type { ByteReader, ByteWriter } from '../../../core/bytes.js';
import { type Claim, CLAIM_GRACE_MS, LONGEST_RENEWAL_MS, type Rivals } from '../../../core/claim.js';

const FORMAT = 0x91;
const HEADER_BYTES = 9;
const ENTRY_BYTES = 56;
/** What a claim adds to its operation in the script's input. */
export const CLAIM_BYTES = 48;

/**
 * Makes the processes that wait for one limit and key take turns. A claim holds no tokens. But the take of a call that
 * may wait must leave room for the claims that are ahead of its own. These are ahead, in this order:
 *
 * 1. A higher priority.
 * 2. A call that keeps its turn in several limits, the oldest first. That order is the same in every limit, so two such
 *    calls never wait for each other.
 * 3. The process that will have been served the least after its next call, as with the groups in limiter/queue/turns.ts.
 *
 * This Lua function takes:
 *   type           'take' or 'peek'
 *   value          the stored claims, or false
 *   start          where the operation's claim starts in the input
 *   units          the operation's cost
 *   ceiling        the most units in use at which it fits
 *   spareUnits     what is free beyond its cost, or below 0 if it cannot take anything
 *   unitsPerToken  claims are in tokens, because another process may have other numbers
 *
 * It gives the units to leave, or nil if no other process waits. It also gives the new value and how long that matters.
 */
export const CLAIMS_LUA = `function(type, value, start, units, ceiling, spareUnits, unitsPerToken)
  local owner, priority, nextCost, wanted, keptSince, keepMs = decode('<dddddd', input, start)
  local cost, capacity = units / unitsPerToken, (ceiling + units) / unitsPerToken
  -- Units are rounded, so a little may be left of what is wanted.
  local wantedAfterTake = (wanted - cost) * unitsPerToken > 1 and wanted - cost or 0
  local hasRoomForAll = wantedAfterTake * unitsPerToken <= spareUnits
  if not value and (wanted == 0 or hasRoomForAll) then return nil, false, 0 end

  local progress, served, wantedBefore, rivals, others, lastExpiry = 0, nil, 0, {}, '', now
  if value and value:byte(1) == ${FORMAT} and #value % ${ENTRY_BYTES} == ${HEADER_BYTES} then
    local storedProgress = decode('<d', value, 2)
    if storedProgress >= 0 and storedProgress < 1e30 then progress = storedProgress end
    for at = ${HEADER_BYTES + 1}, #value, ${ENTRY_BYTES} do
      local itsOwner, itsPriority, itsCost, itsWanted, itsKeptSince, itsServed, expiresAt = decode('<ddddddd', value, at)
      local isSound = itsCost >= 0 and itsWanted >= 0 and itsServed >= 0 and itsCost + itsWanted + itsServed < 1e30
      local isLive = isSound and expiresAt > now and expiresAt <= now + ${LONGEST_RENEWAL_MS + CLAIM_GRACE_MS + 1}
      if isLive and itsOwner == owner then
        served = itsServed
        if itsPriority == priority then wantedBefore = itsWanted end
      elseif isLive then
        others = others .. value:sub(at, at + ${ENTRY_BYTES - 1})
        lastExpiry = math.max(lastExpiry, expiresAt)
        if itsWanted > 0 then
          rivals[#rivals + 1] = {
            owner = itsOwner, priority = itsPriority, cost = itsCost, wanted = itsWanted, keptSince = itsKeptSince,
            served = itsServed,
          }
        end
      end
    end
  end
  -- A newcomer gets no credit for the past, and a process that has fallen behind gets one capacity at most.
  served = math.max(served or progress, progress - capacity)

  local function tokensToLeaveFor(rival)
    if rival.priority ~= priority then return rival.priority > priority and rival.wanted or 0 end
    if rival.keptSince ~= keptSince then return rival.keptSince < keptSince and rival.cost or 0 end
    if keptSince < math.huge then return rival.owner < owner and rival.cost or 0 end
    local lead = served + nextCost - (rival.served + rival.cost)
    if lead < 0 or lead == 0 and rival.owner > owner then return 0 end
    -- Half of the capacity at most, so that a process that stalls does not stop the others.
    local owed = math.min(served - rival.served, capacity / 2, rival.wanted)
    return math.max(owed, rival.cost)
  end
  local claimed = 0
  for _, rival in ipairs(rivals) do claimed = claimed + tokensToLeaveFor(rival) end
  local claimedUnits = math.floor(claimed * unitsPerToken + 0.5)

  if claimedUnits <= spareUnits then
    served = served + cost
    wanted = wantedAfterTake
    progress = math.max(progress, served)
  elseif type == 'take' and wanted > 0 then
    -- The process did not count the calls whose takes were on their way, and those may have been refused too.
    wanted = math.max(wanted, wantedBefore)
  end
  if #rivals == 0 and wanted == 0 then return nil, false, 0 end
  local own = encode('<ddddddd', owner, priority, nextCost, wanted, keptSince, served, now + keepMs)
  local newValue = encode('<Bd', ${FORMAT}, progress) .. own .. others
  return #rivals > 0 and claimedUnits or nil, newValue, math.max(lastExpiry - now, keepMs)
end`;

export function writeClaim(input: ByteWriter, { owner, priority, cost, wanted, keptSince, keepMs }: Claim): void {
  input.double(owner).double(priority).double(cost).double(wanted).double(keptSince).double(keepMs);
}

/** Reads what the script replies for an operation with a claim. */
export function decodeRivals(bytes: ByteReader): Rivals | undefined {
  return bytes.byte() === 0 ? undefined : { claimedUnits: bytes.double() };
}
