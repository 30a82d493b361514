import { BASE_MS } from './restore.js';
import { Script } from './script.js';

/** About this many overrides are in one page of a scan. */
const PAGE_SIZE = 500;

/** What the script is asked to do. Times are on Redis's clock. */
export type OverridesRequest =
  /** Replies with what HSCAN gives: the next cursor, and a list in which fields and values take turns. */
  | { action: 'scan'; cursor: string }
  /** Deletes the overrides in one page that have expired, and replies with the next cursor. */
  | { action: 'expire'; cursor: string; now: number }
  /** Sets or deletes one field, and replies with `{ hasChanged, at }`, or with `"full"` if there is no room. */
  | {
      action: 'change';
      field: string;
      /** The override's expiry (0 for none), a space, and its JSON. Without a value, the field is deleted. */
      value: string | undefined;
      /** For a restore: when the change was first made. */
      restoredAt: number | undefined;
      /** If this is set, only an override with this `setAt` is changed. */
      ifSetAt: number | undefined;
      /** No field is added to a hash that has this many. */
      maxFields: number;
      /** The new version, by which the other processes notice the change. */
      version: string;
    };

/**
 * Reads and changes the overrides.
 *
 * Input:
 *   KEYS[1]  the registry. It is only there so that a proxy picks the same shard as for the reports.
 *   KEYS[2]  the version of the overrides
 *   KEYS[3]  the hash of the overrides
 *   KEYS[4]  for a change: the time of that field's last change
 *   ARGV[1]  an `OverridesRequest`, as JSON
 *
 * Output:
 *   JSON, as `OverridesRequest` says
 */
export const OVERRIDES_SCRIPT = new Script(`
local versionKey = KEYS[2]
local hashKey = KEYS[3]
local lastChangeKey = KEYS[4]
local request = cjson.decode(ARGV[1])

local function isFull()
  return redis.call('HLEN', hashKey) >= request.maxFields and redis.call('HEXISTS', hashKey, request.field) == 0
end

-- The version stays the same, because each process drops an expired override by itself.
local function dropExpired(entries)
  for i = 1, #entries, 2 do
    local field = entries[i]
    local value = entries[i + 1]
    local expiresAt = tonumber(value:match('^%S*'))
    local isDamaged = not expiresAt
    if isDamaged or (expiresAt > 0 and expiresAt <= request.now) then redis.call('HDEL', hashKey, field) end
  end
end

local function changeReply(hasChanged, at)
  return string.format('{"hasChanged":%s,"at":%.0f}', tostring(hasChanged), at)
end

if request.action == 'scan' then
  return cjson.encode(redis.call('HSCAN', hashKey, request.cursor, 'COUNT', ${PAGE_SIZE}))
end

if request.action == 'expire' then
  local nextCursor, entries = unpack(redis.call('HSCAN', hashKey, request.cursor, 'COUNT', ${PAGE_SIZE}))
  dropExpired(entries)
  return cjson.encode(nextCursor)
end

-- Step 1 of a change: find its time. We read with MGET, because an app's ACL need not allow GET.
local lastChangeAt = tonumber(redis.call('MGET', lastChangeKey)[1]) or -1
local value = request.value
local at = request.restoredAt
if at then
  -- A restore brings its own time, and gives way to a later change. At the same time, a deletion wins.
  local isOutdated = lastChangeAt > at or (lastChangeAt == at and value)
  if isOutdated then return changeReply(false, at) end
else
  -- Redis gives a new change its time, because the processes know that clock only roughly.
  local time = redis.call('TIME')
  local nowMs = time[1] * 1000 + math.floor(time[2] / 1000)
  at = math.max(nowMs, lastChangeAt + 1)
  if value then
    local withoutLastBrace = value:sub(1, -2)
    value = string.format('%s,"setAt":%.0f}', withoutLastBrace, at)
  end
end

-- Step 2: make sure that the override is the expected one, and that there is room.
-- The time of the last change is kept for much longer than a process needs to hear of that change.
local isReplaced = request.ifSetAt and lastChangeAt > request.ifSetAt
if isReplaced then return changeReply(false, at) end
if value and isFull() then return cjson.encode('full') end

-- Step 3: write. The time of the change is kept for as long as a restore may come.
redis.call('SET', versionKey, request.version)
redis.call('PSETEX', lastChangeKey, ${BASE_MS}, string.format('%.0f', at))
if value then
  redis.call('HSET', hashKey, request.field, value)
  return changeReply(true, at)
end
local wasDeleted = redis.call('HDEL', hashKey, request.field) == 1
return changeReply(wasDeleted, at)
`);
