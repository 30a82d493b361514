import { OPERATION_VARIABLES } from './operations.js';
import { INPUT_HEADER, NOTHING, REFUSED_STEP, REPLY_HEADER, STEP } from './protocol.js';
import { Script } from './script.js';
import { APPLY_STEP_LUA } from './step.js';

/** Lifetimes are rounded down to a multiple of this, so that the keys of one call often share the text of theirs. */
const EXPIRY_GRID_MS = 100;
/** This is added after the rounding, so that no key expires early. */
const SPARE_MS = EXPIRY_GRID_MS + 2;
/** Keys expire by Redis's clock, so under a manual clock they get a day to spare. */
export const MANUAL_SPARE_MS = 86_400_000;
/** Redis rejects an expiry that is too far off. This one is about 300 years. */
export const LONGEST_LIFETIME_MS = 1e13;

/**
 * The script that makes every decision. It is the twin of core/apply.ts, and applies lists of operations in order.
 * It reads the clock once, and reads and writes each key once.
 *
 * Input:
 *   KEYS     the keys of the states, and then the related keys
 *   ARGV[1]  a header, the operations, and the steps
 *
 * Output:
 *   The time, the steps that were refused, the states as they were found, and the related values.
 *
 * protocol.ts has the bytes of both. Every part of the script may use `encode`, `decode`, `input`, `now` and `NOTHING`.
 */
export const LIMITS_SCRIPT = new Script(`
local call = redis.call
local encode = struct.pack
local decode = struct.unpack
local keys = KEYS
local input = ARGV[1]
local NOTHING = '\\${NOTHING}'
local ${INPUT_HEADER.names} = decode(${INPUT_HEADER.struct}, input)

-- Part 1: read the clock.
local now = manualTime
local spareMs = ${MANUAL_SPARE_MS}
if isManualTime == 0 then
  local time = call('TIME')
  local seconds = time[1]
  local microseconds = time[2]
  now = seconds * 1000 + microseconds / 1000
  spareMs = ${SPARE_MS}
end

-- Part 2: read the keys. These three tables have an entry for each place in KEYS. A missing key is false.
local found = call('MGET', unpack(keys))
-- The steps change "values" and "lifetimes" only, and Part 4 writes what has changed to Redis.
local values = { unpack(found) }
-- A lifetime is read only if its value has changed. The table starts as a copy so that it need not grow.
local lifetimes = { unpack(found) }

-- Part 3: apply the steps. The steps add to these two pieces of the reply.
local refusedReply = ''
local relatedReply = ''

-- These describe the operation. They stay as they are while the following steps share it.
local ${OPERATION_VARIABLES}
local loadedOperationAt, isRequest, settle
-- These are the functions of the operation's kind, and the function for claims. Each is made when it is first needed.
local loadedFormatNumber, read, write, correct, applyClaim

-- These describe the list. Its takes are pending until its end, because a later take may still refuse it.
local isListAdmitted = true
local pending = nil

for step = 0, stepCount - 1 do
  local ${STEP.names} = decode(${STEP.struct}, input, stepsAt + step * ${STEP.bytes})
  ${APPLY_STEP_LUA}
end

-- Part 4: write the keys that have changed.
local lastExpiryMs, lastExpiryText
for key = 1, #keys do
  local value = values[key]
  if value ~= found[key] then
    local lifetimeMs = lifetimes[key]
    if lifetimeMs == 0 then
      call('DEL', keys[key])
    elseif lifetimeMs then
      local expiryMs = ${LONGEST_LIFETIME_MS}
      if lifetimeMs < expiryMs then expiryMs = lifetimeMs - lifetimeMs % ${EXPIRY_GRID_MS} + spareMs end
      -- Lua is slow to turn a number into text.
      if expiryMs ~= lastExpiryMs then
        lastExpiryMs = expiryMs
        lastExpiryText = string.format('%d', expiryMs)
      end
      call('PSETEX', keys[key], lastExpiryText, value)
    end
  end
end

-- Part 5: reply. Lua is slow to join long strings, so the reply has a piece for each state, and the process joins them.
local pieces = found
local refusedCount = #refusedReply / ${REFUSED_STEP.bytes}
pieces[1] = encode(${REPLY_HEADER.struct}, ${REPLY_HEADER.names}) .. refusedReply .. pieces[1]
pieces[stateCount] = pieces[stateCount] .. relatedReply
-- The related keys have no pieces. Redis would stop at the first nil, but not every server does.
for key = #keys, stateCount + 1, -1 do pieces[key] = nil end
if stateCount == 1 then return pieces[1] end
return pieces
`);
