import { sha256 } from '../../../core/key.js';
import { Script } from './script.js';

/** A process that has not reported for this long has ended. */
export const PROCESS_TTL_MS = 6500;
/** The keys must outlive any outage. Otherwise their expiry would look like a loss of data. */
const KEY_TTL_MS = 30 * 86_400_000;
/** To a new process that has found no record, a registry as young as this means a first start, and no return. */
const SAME_RETURN_MS = 5000;

/**
 * Notes that a process is alive, or that it leaves, and whether the server has come back with older data or none.
 * KEYS are the registry, the version of the overrides, and the record of the last return: see docs/storage.md.
 *
 * A server that has restarted, or taken over, does not know this script. So each prefix has its own copy, or one app
 * would hide a restart from the others.
 *
 * Two releases that run side by side must share this script, or each would take the other's restart for a new one.
 *
 * The reply is the time, the registry's time of creation, the number of processes, when the server last came back, the
 * time until which its data was complete then, and the version.
 */
export function registryScript(prefix: string): Script {
  return new Script(`
local owner = '${sha256(prefix, 16)}'
local id, stays, isNewConnection, isNewServer, lastReportAt, knownCreatedAt, knownReturnedAt =
  struct.unpack('<dBBBddd', ARGV[1])
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local registry, version, record = unpack(redis.call('MGET', unpack(KEYS)))
if not (registry and #registry % 16 == 9 and registry:byte(1) == 0xE1) then registry = struct.pack('<Bd', 0xE1, now) end
local createdAt = struct.unpack('<d', registry, 2)

local processes = {}
for start = 10, #registry, 16 do
  local other, expiresAt = struct.unpack('<dd', registry, start)
  if other ~= id and expiresAt > now then processes[#processes + 1] = registry:sub(start, start + 15) end
end
if stays == 1 then processes[#processes + 1] = struct.pack('<dd', id, now + ${PROCESS_TTL_MS}) end
redis.call('PSETEX', KEYS[1], '${KEY_TTL_MS}', registry:sub(1, 9) .. table.concat(processes))

local reportedAt, returnedAt, completeUntil = 0, 0, 0
if record and #record == 25 and record:byte(1) == 0xE2 then
  reportedAt, returnedAt, completeUntil = struct.unpack('<ddd', record, 2)
end
if isNewConnection == 1 then
  local isNewProcess = lastReportAt == 0
  local isRecorded = returnedAt > knownReturnedAt
  if isNewProcess then isRecorded = math.max(returnedAt, createdAt) > now - ${SAME_RETURN_MS} end
  if not isNewProcess and createdAt ~= knownCreatedAt then
    if returnedAt < createdAt then returnedAt, completeUntil = createdAt, 0 end
  elseif not isRecorded and (isNewServer == 1 or reportedAt < lastReportAt) then
    returnedAt, completeUntil = now, reportedAt
  end
end
redis.call('PSETEX', KEYS[3], '${KEY_TTL_MS}', struct.pack('<Bddd', 0xE2, now, returnedAt, completeUntil))
return struct.pack('<ddddd', now, createdAt, #processes, returnedAt, completeUntil) .. (version or '')
`);
}

/**
 * Reads the same keys, and changes nothing. The reply is the registry's time of creation, when a process last reported,
 * and when the server last came back. Each is 0 if it is not known.
 */
export const RECORD_SCRIPT = new Script(`
local registry, _, record = unpack(redis.call('MGET', unpack(KEYS)))
local createdAt, reportedAt, returnedAt = 0, 0, 0
if registry and #registry % 16 == 9 and registry:byte(1) == 0xE1 then createdAt = struct.unpack('<d', registry, 2) end
if record and #record == 25 and record:byte(1) == 0xE2 then reportedAt, returnedAt = struct.unpack('<dd', record, 2) end
return struct.pack('<ddd', createdAt, reportedAt, returnedAt)
`);
