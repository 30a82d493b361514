// One key holds the counts of one minute, as JSON: see `MinuteCounts`. KEYS[1] is the registry in both scripts. It is
// only there so that a proxy picks the same shard for every minute.
import { Script } from './script.js';

/** Gives a minute's counts. A value that is missing or damaged has none. */
const PARSE_LUA = `
local function parse(value)
  local isJson, counts = pcall(cjson.decode, value or '')
  return isJson and type(counts) == 'table' and counts or {}
end`;

/**
 * Adds one process's counts to a minute.
 *
 * KEYS[2]  the minute
 * ARGV[1]  JSON: `counts`, `keepMs`, and `mostLimits`, beyond which the minute takes no new limits
 */
export const ADD_STATS_SCRIPT = new Script(`${PARSE_LUA}
local request = cjson.decode(ARGV[1])
local totals = parse(redis.call('MGET', KEYS[2])[1])
local limitCount = 0
for _ in pairs(totals) do limitCount = limitCount + 1 end

for tag, counts in pairs(request.counts) do
  local total = totals[tag]
  if total then
    total.admitted = total.admitted + counts.admitted
    total.refused = total.refused + counts.refused
  elseif limitCount < request.mostLimits then
    totals[tag] = counts
    limitCount = limitCount + 1
  end
end
redis.call('PSETEX', KEYS[2], request.keepMs, cjson.encode(totals))
return 'true'
`);

/**
 * KEYS[2] and on  the minutes
 * Reply           JSON: the counts of each. The values are joined as they are, because to parse them would hold up Redis.
 */
export const READ_STATS_SCRIPT = new Script(`
local values = redis.call('MGET', unpack(KEYS, 2))
for i, value in ipairs(values) do
  values[i] = value or '{}'
end
return '[' .. table.concat(values, ',') .. ']'
`);
