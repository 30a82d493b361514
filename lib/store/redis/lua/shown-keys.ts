// For a limit with `showKeys`, a related key holds the caller's key. Its value is its expiry, a space, and the text.
import { Script } from './script.js';

/**
 * Stores texts. It never shortens the life of one, because another process relies on the expiry that it has set.
 *
 * KEYS     the related keys
 * ARGV[1]  JSON: for each of them, `text` and `keepMs`
 */
export const WRITE_SHOWN_KEYS_SCRIPT = new Script(`
local entries = cjson.decode(ARGV[1])
local seconds, microseconds = unpack(redis.call('TIME'))
local now = seconds * 1000 + microseconds / 1000
local stored = redis.call('MGET', unpack(KEYS))

for i, entry in ipairs(entries) do
  local expiresAt = now + entry.keepMs
  local storedExpiresAt = stored[i] and tonumber(stored[i]:match('^%d+')) or 0
  if expiresAt > storedExpiresAt then
    local value = string.format('%.0f ', expiresAt) .. entry.text
    redis.call('PSETEX', KEYS[i], string.format('%.0f', entry.keepMs), value)
  end
end
return 'true'
`);

/**
 * KEYS   the related keys
 * Reply  JSON: for each of them, its text or false
 */
export const READ_SHOWN_KEYS_SCRIPT = new Script(`
local texts = {}
for i, value in ipairs(redis.call('MGET', unpack(KEYS))) do
  texts[i] = value and value:match('^%d+ (.*)$') or false
end
return cjson.encode(texts)
`);
