import { hash } from 'node:crypto';

/**
 * Applies a batch of charge lists in order, with one reading of the clock and one write for each key.
 * It repeats bucket/arithmetic.ts operation for operation, so it need not describe its decisions: it
 * returns the time and the buckets as it found them, and batch.ts works out the same outcomes.
 *
 * batch.ts has the layout of ARGV[1] and of the reply; docs/production.md has the stored format.
 */
export const SCRIPT = `
local pack, read, input = struct.pack, struct.unpack, ARGV[1]
local CHARGE, REHEARSE, ADJUST, RESET = '<HHBdddddd', 1, 3, 4

-- Expiry runs on Redis's clock, so under a manual clock keys get a day to spare.
local now, position = read('<d', input)
local spare = 86400000
if now ~= now then
  local time = redis.call('TIME')
  now, spare = time[1] * 1000 + time[2] / 1000, 2
end

-- MGET reads a key of another type as missing, and whatever is not a bucket counts as one too.
local found, buckets = redis.call('MGET', unpack(KEYS)), {}
for i = 1, #KEYS do
  local value, format, level, at, pace, blocked = found[i], 0, 0, 0, 0, 0
  if value and #value == 25 then
    format, level, at, pace = read('<Bddd', value)
  elseif value and #value == 33 then
    format, level, at, pace, blocked = read('<Bdddd', value)
    format = format - 1
  end
  if format == 0xB1 and level >= 0 and level < 1e30 and at > -1e30 and at < 1e30
    and pace > 0 and pace < 1e30 and blocked >= 0 and blocked < 1e30 then
    buckets[i] = {level, at > now and now or at, pace, blocked, at > now}
  else
    buckets[i], found[i] = {0, now, 0, 0, false}, '\\0'
  end
end

-- A list of several charges is gone through twice: to see if all fit, then to apply them.
local length, admitted, left, rewind = #input, true, 0, false
while position <= length do
  local size, key, action, units, bound, blockMs, scale, rate, capacity, following = read(CHARGE, input, position)
  if left == 0 then admitted, left, rewind = true, size, size > 1 and position end
  position, left = following, left - 1

  local bucket = buckets[key]
  local elapsed, pace = now - bucket[2], bucket[3]
  if pace < rate then pace = rate end
  local used, blocked = bucket[1] - elapsed * pace, bucket[4] - elapsed
  if used > 0 then
    used = used * scale + 0.5
    used = used - used % 1
  else
    used = 0
  end
  if blocked < 0 then blocked = 0 end
  local fits = blocked == 0 and used <= bound

  if rewind then
    if action < REHEARSE and not fits then admitted = false end
    if left == 0 then position, left, rewind = rewind, size, false end
  else
    local taken, changed = admitted and fits and action <= REHEARSE, true
    if taken or used <= capacity then pace = rate end
    if taken then
      used = used + units
    elseif action == ADJUST then
      used, blocked = math.max(used + units, bound), math.max(blocked, blockMs)
    elseif action == RESET then
      used, blocked = 0, 0
    elseif blockMs > 0 and blocked == 0 and bound >= 0 and not fits then
      blocked = blockMs
    else
      changed = false
    end
    if changed then bucket[1], bucket[2], bucket[3], bucket[4], bucket[5] = used / scale, now, pace, blocked, true end
  end
end

for i = 1, #KEYS do
  local bucket = buckets[i]
  if bucket[5] then
    local level, pace, blocked = bucket[1], bucket[3], bucket[4]
    local life = level / pace
    if life < blocked then life = blocked end
    if life > 1e13 then life = 1e13 end
    if life == 0 then
      redis.call('DEL', KEYS[i])
    else
      local value = blocked > 0 and pack('<Bdddd', 0xB2, level, now, pace, blocked) or pack('<Bddd', 0xB1, level, now, pace)
      redis.call('SET', KEYS[i], value, 'PX', string.format('%d', life + spare))
    end
  end
end
return pack('<d', now) .. table.concat(found)
`;

export const SCRIPT_SHA = hash('sha1', SCRIPT);
