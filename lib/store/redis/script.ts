import { hash } from 'node:crypto';

/**
 * Applies a batch of charge lists in order, with one reading of the clock and one write for each key.
 * It repeats bucket/arithmetic.ts operation for operation, so it need not describe its decisions: it
 * returns the time and the buckets as it found them, and batch.ts works out the same outcomes.
 *
 * batch.ts has the layout of ARGV[1] and of the reply; docs/production.md has the stored format.
 * It is one loop over locals because, in Redis's Lua, functions and tables cost more than the arithmetic.
 */
export const SCRIPT = `
local call, pack, read, byte, keys, input = redis.call, struct.pack, struct.unpack, string.byte, KEYS, ARGV[1]
local TAKE, REHEARSE, ADJUST, RESET = 0, 1, 3, 4

-- Expiry runs on Redis's clock, so under a manual clock keys get a day to spare.
local now, position = read('<d', input)
local spare = 86400000
if now ~= now then
  local time = call('TIME')
  now, spare = time[1] * 1000 + time[2] / 1000, 102
end

local found, kept = call('MGET', unpack(keys)), {}
local size, action, keepsPace, units, bound, lift, blockMs, scale, ruleRate, capacity
local lastLife, lifeText
local length, admitted, left, rewind = #input, true, 0, false
while position <= length do
  local key, again, hasTerms = byte(input, position, position + 2)
  local following = position + 3
  key = key + 1
  if hasTerms == 1 then
    size, action, keepsPace, units, bound, lift, blockMs, scale, ruleRate, capacity, following =
      read('<HBBddddddd', input, following)
  end
  -- A list of several charges is gone through twice: to see if all fit, then to apply them.
  if left == 0 then admitted, left, rewind = true, size, size > 1 and position end
  position, left = following, left - 1

  local bucket, level, at, pace, blockedFor, dirty = kept[key]
  if bucket then
    level, at, pace, blockedFor, dirty = bucket[1], bucket[2], bucket[3], bucket[4], bucket[5]
  else
    -- MGET reads a key of another type as missing, and whatever is not a bucket counts as missing too.
    local value, format = found[key]
    if value and #value == 25 then
      blockedFor, format, level, at, pace = 0, read('<Bddd', value)
    elseif value and #value == 33 then
      format, level, at, pace, blockedFor = read('<Bdddd', value)
      format = format - 1
    end
    if not (format == 0xB1 and level >= 0 and pace > 0 and blockedFor >= 0
      and level + pace + blockedFor + at * at < 1e30) then
      found[key], level, at, pace, blockedFor = '\\0', 0, now, 0, 0
    end
    if at > now then at, dirty = now, true end
  end

  local rate = keepsPace == 1 and level > (now - at) * pace and pace or ruleRate
  local fastest = pace > rate and pace or rate
  local used, blocked = level - (now - at) * fastest, blockedFor - (now - at)
  used = used > 0 and used * scale + 0.5 or 0
  used = used - used % 1
  if blocked < 0 then blocked = 0 end
  local fits = blocked == 0 and used <= bound

  if rewind then
    if action == TAKE and not fits then admitted = false end
    if left == 0 then position, left, rewind = rewind, size, false end
  else
    local taken, changed = admitted and fits and action <= REHEARSE, true
    if taken or used <= capacity then fastest = rate end
    if taken then
      used = used + units
    elseif action == ADJUST then
      used = used + units
      used, blocked = math.max(0, used, math.min(bound, used + lift)), math.max(blocked, blockMs)
    elseif action == RESET then
      used, blocked = 0, 0
    elseif blockMs > 0 and blocked == 0 and bound >= 0 and not fits then
      blocked = blockMs
    else
      changed = false
    end
    if changed then level, at, pace, blockedFor, dirty = used / scale, now, fastest, blocked, true end

    if again == 1 and bucket then
      bucket[1], bucket[2], bucket[3], bucket[4], bucket[5] = level, at, pace, blockedFor, dirty
    elseif again == 1 then
      kept[key] = {level, at, pace, blockedFor, dirty}
    elseif dirty then
      local life = level / pace
      if life < blockedFor then life = blockedFor end
      if life == 0 then
        call('DEL', keys[key])
      else
        -- Rounded up, so that neighbours often share the text.
        life = life < 1e13 and life - life % 100 + spare or 1e13
        if life ~= lastLife then lastLife, lifeText = life, string.format('%d', life) end
        call('PSETEX', keys[key], lifeText,
          blockedFor > 0 and pack('<Bdddd', 0xB2, level, at, pace, blockedFor) or pack('<Bddd', 0xB1, level, at, pace))
      end
    end
  end
end
return pack('<d', now) .. table.concat(found)
`;

export const SCRIPT_SHA = hash('sha1', SCRIPT);
