import { Script } from './script.js';

/** A process that has not reported for this long has ended. */
export const PROCESS_TTL_MS = 6500;
/** The key must outlive any outage. Otherwise its expiry would look like a loss of data. */
const KEY_TTL_MS = 30 * 86_400_000;

/**
 * Notes that a process is alive, or that it leaves. KEYS are the registry and the version of the overrides.
 * The registry is a format byte, its time of creation, and an id and an expiry for each process.
 *
 * The reply is the time, the registry's time of creation, the number of processes, and the version.
 */
export const REGISTRY_SCRIPT = new Script(`
local id, stays = struct.unpack('<dB', ARGV[1])
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local values = redis.call('MGET', KEYS[1], KEYS[2])
local registry = values[1]
if not (registry and #registry % 16 == 9 and registry:byte(1) == 0xE1) then registry = struct.pack('<Bd', 0xE1, now) end

local processes = {}
for start = 10, #registry, 16 do
  local other, expiresAt = struct.unpack('<dd', registry, start)
  if other ~= id and expiresAt > now then processes[#processes + 1] = registry:sub(start, start + 15) end
end
if stays == 1 then processes[#processes + 1] = struct.pack('<dd', id, now + ${PROCESS_TTL_MS}) end
redis.call('PSETEX', KEYS[1], '${KEY_TTL_MS}', registry:sub(1, 9) .. table.concat(processes))
return struct.pack('<d', now) .. registry:sub(2, 9) .. struct.pack('<d', #processes) .. (values[2] or '')
`);
