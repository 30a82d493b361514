import { APPLY_LUA } from './apply.js';
import { READ_OPERATION_LUA } from './operations.js';
import { Script } from './script.js';

export const STEP_BYTES = 15;

/**
 * Applies lists of operations in order. It reads the clock once, and reads and writes each key once.
 * ../batch.ts describes ARGV[1] and the reply.
 */
export const LIMITS_SCRIPT = new Script(`
local call, encode, decode, keys, input = redis.call, struct.pack, struct.unpack, KEYS, ARGV[1]
local NOTHING = '\\0'
${READ_OPERATION_LUA}
${APPLY_LUA}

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
local operations, keptBack, admitted = {}, nil, true
for step = 0, stepCount - 1 do
  local key, offset, endsList, lease = decode('<HI4Bd', input, firstStep + step * ${STEP_BYTES})
  local op, value = operations[offset], values[key]
  if not op then
    op = readOperation(input, offset, now)
    operations[offset] = op
  end

  local relatedKey = op.relatedKey
  local isStored, fits, newValue, lifetimeMs, foundRelated, newRelated, relatedMs =
    apply(op, value, lease, relatedKey > 0 and values[relatedKey], now)
  if not isStored and value == found[key] then found[key], values[key] = NOTHING, NOTHING end
  -- A key that is going to be deleted must be missing for the rest of the batch too.
  if lifetimeMs == 0 then newValue = NOTHING end
  if relatedKey > 0 then related = related .. (foundRelated or NOTHING) end
  if newRelated then values[relatedKey], lifetimes[relatedKey] = newRelated, relatedMs end

  if not fits then
    refused = refused .. encode('<H', step)
    if op.enforced then admitted = false end
  end
  if newValue and (endsList == 0 or not admitted) and fits and op.type == 'take' then
    keptBack = { key, newValue, lifetimeMs, keptBack }
  elseif newValue then
    values[key], lifetimes[key] = newValue, lifetimeMs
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

return encode('<dH', now, #refused / 2) .. refused
  .. (keyCount == 1 and found[1] or table.concat(found, '', 1, keyCount)) .. related
`);
