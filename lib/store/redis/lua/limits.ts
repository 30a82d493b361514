import { BLOCK_HISTORY_LUA } from './block-history.js';
import { CLAIMS_LUA } from './claims.js';
import { CORRECTION_LUA } from './correction.js';
import { chooseFunctions, OPERATION_BYTES, OPERATION_LAYOUT, REPAY_BYTES } from './operations.js';
import { BASE_MS, RESTORE_LUA } from './restore.js';
import { Script } from './script.js';

export const STEP_BYTES = 7;

/**
 * The twin of core/apply.ts. It applies lists of operations in order. It reads the clock once, and reads and writes
 * each key once. ../batch.ts describes ARGV[1] and the reply.
 */
export const LIMITS_SCRIPT = new Script(`
local call, encode, decode, keys, input = redis.call, struct.pack, struct.unpack, KEYS, ARGV[1]
local NOTHING = '\\0'

-- Step 1: read the clock. Keys expire by Redis's clock, so under a manual clock they get a day to spare.
local now, keyCount, stepCount, firstStep = decode('<dHH', input)
local spareMs = 86400000
if now ~= now then
  local time = call('TIME')
  now, spareMs = time[1] * 1000 + time[2] / 1000, 102
end

-- Step 2: read the keys. "lifetimes" starts as a copy only so that it need not grow.
local found = call('MGET', unpack(keys))
local values, lifetimes = { unpack(found) }, { unpack(found) }
local refused, related = '', ''

-- Step 3: apply the lists. A take that fits is kept back until the end of its list.
local current, lastFormat, read, write, correction, applyClaim
local type, format, relatedKey, enforced, changesLease, unitsPerToken, units, blockMs, ceiling, a, b, c, d, e
local keptBack, admitted = nil, true
for step = 0, stepCount - 1 do
  local key, offset, endsList = decode('<HI4B', input, firstStep + step * ${STEP_BYTES})
  if offset ~= current then
    type, format, relatedKey, enforced, changesLease, unitsPerToken, units, blockMs, ceiling, a, b, c, d, e =
      decode('${OPERATION_LAYOUT}', input, offset)
    if format ~= lastFormat then
      ${chooseFunctions('read', 'write')}
    end
    current, lastFormat, correction = offset, format, nil
    if type ~= 'take' and type ~= 'peek' then
      local readCorrection = ${CORRECTION_LUA}
      correction = readCorrection(input, offset, read, write, now)
    end
  end

  local value = values[key]
  local writtenAt, level, blockedMs, own = read(value, now, type, a, b, c, d, e)
  if not writtenAt and value == found[key] then found[key], values[key] = NOTHING, NOTHING end
  local used = level > 0 and level * unitsPerToken + 0.5 or 0
  used = used - used % 1
  if blockedMs < 0 then blockedMs = 0 end

  -- A take that can start a block has the caller's history of blocks as its related key, and no claim.
  local claimedUnits = 0
  if relatedKey > 0 and (type == 'take' and blockMs == 0 or type == 'peek') then
    applyClaim = applyClaim or ${CLAIMS_LUA}
    local spareUnits = type == 'take' and blockedMs == 0 and ceiling - used or -1
    local toLeave, newClaims, claimsMs = applyClaim(
      type, values[relatedKey], offset + #type + ${OPERATION_BYTES}, units, ceiling, spareUnits, unitsPerToken)
    related = related .. (toLeave and encode('<Bd', 1, toLeave) or NOTHING)
    if toLeave and type == 'take' then claimedUnits = toLeave end
    if claimedUnits > spareUnits then
      values[relatedKey], lifetimes[relatedKey] = newClaims, claimsMs
    elseif newClaims ~= values[relatedKey] then
      keptBack = { relatedKey, newClaims, claimsMs, keptBack }
    end
  end

  -- After the clock steps back, time must count from now.
  local taken, startsBlock, mustWrite = false, false, writtenAt and writtenAt > now
  if correction and type == 'restore' then
    local restore = ${RESTORE_LUA}
    local base, newValue, lifetimeMs = restore(input, offset, read, write, now, values[key], values[relatedKey])
    values[relatedKey], lifetimes[relatedKey], mustWrite = base, ${BASE_MS}, false
    if newValue then values[key], lifetimes[key] = lifetimeMs > 0 and newValue or NOTHING, lifetimeMs end
    related = related .. values[key]
  elseif correction then
    local added, newBlockedMs, foundRelated, newRelated, relatedMs =
      correction(used, blockedMs, own, values[relatedKey])
    if relatedKey > 0 and type == 'settle' then related = related .. (foundRelated or NOTHING) end
    if newRelated then values[relatedKey], lifetimes[relatedKey] = newRelated, relatedMs end
    if added < -used then added = -used end
    mustWrite = mustWrite and type ~= 'reset' or added ~= 0 or newBlockedMs ~= blockedMs or changesLease == 1
    used, blockedMs = used + added, newBlockedMs
  elseif blockedMs > 0 or used + claimedUnits > ceiling then
    refused = refused .. encode('<H', step)
    if enforced == 1 then admitted = false end
    if type == 'take' and blockedMs == 0 and ceiling >= 0 then
      startsBlock = blockMs > 0
      blockedMs, mustWrite = blockMs, mustWrite or startsBlock
    end
  elseif type == 'take' then
    used, taken = used + units, true
    if units > 0 then mustWrite = true end
  end

  if relatedKey > 0 and (type == 'take' and blockMs > 0 or type == 'reset' or type == 'repay') then
    local applyHistory = ${BLOCK_HISTORY_LUA}
    local start = offset + #type + ${OPERATION_BYTES} + (type == 'repay' and ${REPAY_BYTES} or 0)
    local foundHistory, newHistory, historyMs, nextBlockMs = applyHistory(type, start, values[relatedKey], startsBlock)
    related = related .. foundHistory
    if newHistory then values[relatedKey], lifetimes[relatedKey] = newHistory, historyMs end
    if startsBlock then blockedMs = nextBlockMs end
  end

  if mustWrite then
    local newValue, lifetimeMs = write(used / unitsPerToken, blockedMs, own, now, taken, a, b, c, d, e)
    if blockedMs > lifetimeMs then lifetimeMs = blockedMs end
    -- A key that is going to be deleted must be missing for the rest of the batch too.
    if lifetimeMs == 0 then newValue = NOTHING end
    if taken and (endsList == 0 or not admitted) then
      keptBack = { key, newValue, lifetimeMs, keptBack }
    else
      values[key], lifetimes[key] = newValue, lifetimeMs
    end
  end
  if endsList == 1 then
    while keptBack and admitted do
      key = keptBack[1]
      values[key], lifetimes[key], keptBack = keptBack[2], keptBack[3], keptBack[4]
    end
    keptBack, admitted = nil, true
  end
end

-- Step 4: write the keys that changed. Expiry is rounded up, so that neighbours often share its text.
local expiryMs, expiryText
for key = 1, #keys do
  local value = values[key]
  local lifetimeMs = value ~= found[key] and lifetimes[key]
  if lifetimeMs == 0 then
    call('DEL', keys[key])
  elseif lifetimeMs then
    local roundedMs = lifetimeMs < 1e13 and lifetimeMs - lifetimeMs % 100 + spareMs or 1e13
    if roundedMs ~= expiryMs then expiryMs, expiryText = roundedMs, string.format('%d', roundedMs) end
    call('PSETEX', keys[key], expiryText, value)
  end
end

-- Step 5: reply, in one piece for each key. Lua is slow to join long strings.
found[1] = encode('<dH', now, #refused / 2) .. refused .. found[1]
found[keyCount] = found[keyCount] .. related
-- The related keys are not in the reply. Redis would stop at the first nil, but not every server does.
for key = #keys, keyCount + 1, -1 do found[key] = nil end
return keyCount == 1 and found[1] or found
`);
