import { Script } from './script.js';

/** Redis looks at about this many keys in one step, which takes about a millisecond. */
const KEYS_PER_STEP = 1000;

/**
 * One step of a scan. It is a script, so that a Cluster or a proxy routes it like any other call.
 *
 * KEYS[1]  any key of the server to scan
 * ARGV[1]  JSON: `cursor`, `pattern`, and `prefixBytes`, the length of the prefix of our keys
 * Reply    JSON: the next `cursor`, and `ids`, which has the keys without their prefix, each followed by a space
 */
export const SCAN_SCRIPT = new Script(`
local request = cjson.decode(ARGV[1])
local cursor, keys = unpack(redis.call('SCAN', request.cursor, 'MATCH', request.pattern, 'COUNT', ${KEYS_PER_STEP}))

local ids = {}
for i, key in ipairs(keys) do
  ids[i] = key:sub(request.prefixBytes + 1) .. ' '
end
return cjson.encode({ cursor = cursor, ids = table.concat(ids) })
`);
