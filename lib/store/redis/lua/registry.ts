// The scripts by which the processes count each other, and notice that Redis has come back with older data or none.
//
// THE TEXT OF `registryScript` MUST NEVER CHANGE, nor may any name or number that is pasted into it. That is why its Lua
// is denser than the rest, and is explained from outside. test/store/registry.spec.ts pins its digest.
//
// Redis forgets all scripts when it restarts, and a replica that takes over has none. So a process whose first report
// on a connection gets NOSCRIPT concludes that the server has come back. If a new release had another text, its first
// process would get NOSCRIPT from a healthy server, and record a return that never happened. And after a real restart
// both releases would record one, so their processes would restore from different moments, and could count use twice.
//
// The text of the other scripts may change. A process takes NOSCRIPT for the idle report as a sign only if it has sent
// that same script on this connection before: see ../heartbeat.ts.
import { sha256 } from '../../../core/key.js';
import { Layout } from '../../../core/layout.js';
import { Script } from './script.js';

/** A process that has not reported for this long has ended. */
export const PROCESS_TTL_MS = 6500;
/** An idle process reports this often. After a failover that closes no socket, it still restores within RECOVERY_MS. */
export const IDLE_REPORT_MS = 25_000;
/** An idle process is counted for this long. The others must leave it a share, because it may wake in an outage. */
export const IDLE_PROCESS_TTL_MS = 60_000;
/** The keys must outlive any outage. Otherwise their expiry would look like a loss of data. */
const KEY_TTL_MS = 30 * 86_400_000;
/** To a new process that has found no record, a registry as young as this means a first start, and no return. */
const SAME_RETURN_MS = 5000;

/** What a process sends. All times are on Redis's clock, and 0 means that the process does not know. */
export const REPORT = new Layout({
  /** Stands for the process. */
  id: 'double',
  /** False when the process shuts down. */
  stays: 'flag',
  /** Whether this is the first report on its connection. Only such a report can record a return. */
  isNewConnection: 'flag',
  /** Whether the server has just answered NOSCRIPT to this report. */
  isNewServer: 'flag',
  /** The last three are what the process has last learned from the server. */
  lastReportAt: 'double',
  knownCreatedAt: 'double',
  knownReturnedAt: 'double',
});

/** What the process gets back. The version of the overrides follows, as text. */
export const REPORT_REPLY = new Layout({
  now: 'double',
  /** When the registry was created. If that changes, the server has lost all its data. */
  createdAt: 'double',
  processes: 'double',
  /** When the server last came back, or 0. */
  returnedAt: 'double',
  /** The time of the last report that was in the data it came back with, or 0 if it came back empty. */
  completeUntil: 'double',
});

/** What a server has on record. Each time is 0 if it is not known. */
export const RECORD = new Layout({
  createdAt: 'double',
  /** When any process last reported. */
  reportedAt: 'double',
  returnedAt: 'double',
});

/**
 * Reads the clock and the keys, and starts a new registry if the stored one is missing or damaged. A registry has 9
 * bytes, which are 0xE1 and `createdAt`. Then it has 16 bytes for each process, which are its id and its expiry.
 */
const READ_REGISTRY_LUA = `
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local registry, version, record = unpack(redis.call('MGET', unpack(KEYS)))
if not (registry and #registry % 16 == 9 and registry:byte(1) == 0xE1) then registry = struct.pack('<Bd', 0xE1, now) end
local createdAt = struct.unpack('<d', registry, 2)`;

/** Keeps the other processes that have not expired, adds this one unless it leaves, and stores the registry. */
const updateProcessesLua = (ttlMs: number): string => `
local processes = {}
for start = 10, #registry, 16 do
  local other, expiresAt = struct.unpack('<dd', registry, start)
  if other ~= id and expiresAt > now then processes[#processes + 1] = registry:sub(start, start + 15) end
end
if stays == 1 then processes[#processes + 1] = struct.pack('<dd', id, now + ${ttlMs}) end
redis.call('PSETEX', KEYS[1], '${KEY_TTL_MS}', registry:sub(1, 9) .. table.concat(processes))`;

/** Reads the record of the last return. It has 25 bytes, which are 0xE2 and these three times. */
const READ_RECORD_LUA = `
local reportedAt, returnedAt, completeUntil = 0, 0, 0
if record and #record == 25 and record:byte(1) == 0xE2 then
  reportedAt, returnedAt, completeUntil = struct.unpack('<ddd', record, 2)
end`;

/**
 * Records a return in two cases:
 *
 * 1. The registry is not the one that the process knew, so the server came back empty. It did so when the new registry
 *    was created, and every process finds that same time.
 * 2. The server did not know the script, or it lacks a report that this process has made. So it came back with older
 *    data, which was complete until `reportedAt`. Only the first process records that, and the others see `isRecorded`.
 */
const NOTICE_RETURN_LUA = `
if isNewConnection == 1 then
  local isNewProcess = lastReportAt == 0
  local isRecorded = returnedAt > knownReturnedAt
  if isNewProcess then isRecorded = math.max(returnedAt, createdAt) > now - ${SAME_RETURN_MS} end
  if not isNewProcess and createdAt ~= knownCreatedAt then
    if returnedAt < createdAt then returnedAt, completeUntil = createdAt, 0 end
  elseif not isRecorded and (isNewServer == 1 or reportedAt < lastReportAt) then
    returnedAt, completeUntil = now, reportedAt
  end
end`;

/**
 * Notes that a process is alive, or that it leaves, and whether the server has come back.
 *
 * Input:
 *   KEYS[1]  the registry
 *   KEYS[2]  the version of the overrides
 *   KEYS[3]  the record of the last return
 *   ARGV[1]  REPORT
 *
 * Output:
 *   REPORT_REPLY
 *
 * The unused variable `owner` gives each prefix a script of its own. Otherwise the first app to send the script after a
 * restart would hide that restart from the other apps.
 */
export function registryScript(prefix: string): Script {
  return new Script(`
local owner = '${sha256(prefix, 16)}'
local ${REPORT.names} =
  struct.unpack(${REPORT.struct}, ARGV[1])
${READ_REGISTRY_LUA}
${updateProcessesLua(PROCESS_TTL_MS)}
${READ_RECORD_LUA}
${NOTICE_RETURN_LUA}
redis.call('PSETEX', KEYS[3], '${KEY_TTL_MS}', struct.pack('<Bddd', 0xE2, now, returnedAt, completeUntil))
return struct.pack(${REPORT_REPLY.struct}, now, createdAt, #processes, returnedAt, completeUntil) .. (version or '')
`);
}

/**
 * The report of an idle process. Its entry lasts longer, and it saves a command by leaving the record as it is. An older
 * time in the record only makes the processes restore more than they need to.
 *
 * Its input, its output and its `owner` are those of `registryScript`.
 */
export function idleReportScript(prefix: string): Script {
  return new Script(`
local owner = '${sha256(prefix, 16)}'
local ${REPORT.names} = struct.unpack(${REPORT.struct}, ARGV[1])
${READ_REGISTRY_LUA}
${updateProcessesLua(IDLE_PROCESS_TTL_MS)}
${READ_RECORD_LUA}
return struct.pack(${REPORT_REPLY.struct}, now, createdAt, #processes, returnedAt, completeUntil) .. (version or '')
`);
}

/**
 * Reads what the server has on record, and changes nothing.
 *
 * Input:   the same KEYS as `registryScript`
 * Output:  RECORD
 */
export const RECORD_SCRIPT = new Script(`
local registry, _, record = unpack(redis.call('MGET', unpack(KEYS)))
local createdAt = 0
local isSoundRegistry = registry and #registry % 16 == 9 and registry:byte(1) == 0xE1
if isSoundRegistry then createdAt = struct.unpack('<d', registry, 2) end
${READ_RECORD_LUA}
return struct.pack(${RECORD.struct}, ${RECORD.names})
`);
