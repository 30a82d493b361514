import { BASE_MS } from './restore.js';
import { Script } from './script.js';

/**
 * Reads and changes the overrides. KEYS are the registry, the version, the hash, and for a change, the time of that
 * field's last change. The registry is only there so that a proxy picks the same shard as for the reports.
 *
 * A value in the hash is its expiry (0 for none), a space and JSON. ARGV[1] is a request in JSON.
 *
 * Redis gives each change its time, because the processes know that clock only roughly. A restore brings its own.
 */
export const OVERRIDES_SCRIPT = new Script(`
local request, version, hash, lastChange = cjson.decode(ARGV[1]), KEYS[2], KEYS[3], KEYS[4]
if request.action == 'scan' then return cjson.encode(redis.call('HSCAN', hash, request.cursor, 'COUNT', 500)) end

local function isFull()
  return redis.call('HLEN', hash) >= request.most and redis.call('HEXISTS', hash, request.field) == 0
end

-- The version stays, because each process drops these by itself.
local function dropExpired()
  local entries = redis.call('HGETALL', hash)
  for i = 1, #entries, 2 do
    local expiresAt = tonumber(entries[i + 1]:match('^%S*')) or 1
    if expiresAt > 0 and expiresAt <= request.now then redis.call('HDEL', hash, entries[i]) end
  end
end

if request.action == 'expire' then
  dropExpired()
  return 'true'
end

local changedAt = tonumber(redis.call('MGET', lastChange)[1]) or -1
local at, value = request.restoredAt, request.value
local function reply(hasChanged) return string.format('{"hasChanged":%s,"at":%.0f}', tostring(hasChanged), at) end

if not at then
  local time = redis.call('TIME')
  at = math.max(time[1] * 1000 + math.floor(time[2] / 1000), changedAt + 1)
  value = value and string.format('%s,"setAt":%.0f}', value:sub(1, -2), at)
elseif changedAt > at or (changedAt == at and value) then
  return reply(false)
end
if value then
  if isFull() then dropExpired() end
  if isFull() then return reply(false) end
end
redis.call('SET', version, request.version)
redis.call('PSETEX', lastChange, ${BASE_MS}, string.format('%.0f', at))
if not value then return reply(redis.call('HDEL', hash, request.field) == 1) end
redis.call('HSET', hash, request.field, value)
return reply(true)
`);
