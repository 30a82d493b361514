import { Script } from './script.js';

/**
 * Reads and changes the overrides. KEYS are the registry, the version and the hash. The registry is only there so
 * that a proxy picks the same shard as for the reports, which read the version.
 *
 * A value in the hash is its expiry (0 for none), a space and JSON. ARGV[1] is a request in JSON.
 */
export const OVERRIDES_SCRIPT = new Script(`
local request, version, hash = cjson.decode(ARGV[1]), KEYS[2], KEYS[3]
if request.action == 'scan' then return cjson.encode(redis.call('HSCAN', hash, request.cursor, 'COUNT', 500)) end

local function isFull()
  return redis.call('HLEN', hash) >= request.most and redis.call('HEXISTS', hash, request.field) == 0
end

local function dropExpired()
  local entries = redis.call('HGETALL', hash)
  for i = 1, #entries, 2 do
    local expiresAt = tonumber(entries[i + 1]:match('^%S*')) or 1
    if expiresAt > 0 and expiresAt <= request.now then redis.call('HDEL', hash, entries[i]) end
  end
end

if request.action == 'set' then
  if isFull() then dropExpired() end
  if isFull() then return 'false' end
end
redis.call('SET', version, request.version)
if request.action == 'set' then
  redis.call('HSET', hash, request.field, request.value)
else
  redis.call('HDEL', hash, request.field)
end
return 'true'
`);
