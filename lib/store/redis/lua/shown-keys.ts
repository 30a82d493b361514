// For a limit with `showKeys`, hashes hold the callers' keys. A field is a caller. See ../key-hashes.ts.
import { Script } from './script.js';

/**
 * KEYS     the hashes
 * ARGV[1]  JSON: for each of them, its `lifetimeMs` as text, and `fields`: a caller, their text, the next caller and so on
 */
export const WRITE_SHOWN_KEYS_SCRIPT = new Script(`
local entries = cjson.decode(ARGV[1])

-- If the ACL denies this command, we must fail before we make a hash that never expires.
redis.call('PEXPIRE', KEYS[1], entries[1].lifetimeMs)

for i, entry in ipairs(entries) do
  redis.call('HSET', KEYS[i], unpack(entry.fields))
  redis.call('PEXPIRE', KEYS[i], entry.lifetimeMs)
end
return 'true'
`);

/**
 * KEYS     the hashes to look in. Most of them do not exist.
 * ARGV[1]  JSON: the callers
 * Reply    JSON: for each caller, the text or false
 */
export const READ_SHOWN_KEYS_SCRIPT = new Script(`
local callers = cjson.decode(ARGV[1])
local texts = {}
for i = 1, #callers do texts[i] = false end

for _, hash in ipairs(KEYS) do
  if redis.call('EXISTS', hash) == 1 then
    for i, text in ipairs(redis.call('HMGET', hash, unpack(callers))) do
      texts[i] = texts[i] or text
    end
  end
end
return cjson.encode(texts)
`);
