import { ByteReader } from '../../core/bytes.js';
import { type Clock, systemClock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import type { ValuesOf } from '../../core/layout.js';
import type { DataLoss, RemoteListener } from '../remote-store.js';
import { assertSoundTime, UnreadableReply } from './errors.js';
import {
  IDLE_REPORT_MS,
  idleReportScript,
  PROCESS_TTL_MS,
  RECORD,
  RECORD_SCRIPT,
  registryScript,
  REPORT,
  REPORT_REPLY,
} from './lua/registry.js';
import { RECOVERY_MS } from './lua/restore.js';
import type { Script } from './lua/script.js';
import { Presence } from './presence.js';
import { scriptCall, type ScriptCall } from './script-call.js';

/** The hash tag of the keys that are not about one caller. Each further Cluster master has a registry under another. */
export const MAIN_HASH_TAG = '0';
/** Every process that is in use reports within this time. */
const ACTIVE_REPORTED_MS = PROCESS_TTL_MS / 2;
/** The idle ones have reported by this time too, even if they had to reconnect. */
const ALL_REPORTED_MS = IDLE_REPORT_MS + ACTIVE_REPORTED_MS;

/** The keys of a server's registry, in the order in which the scripts take them. */
export function registryKeys(hashTag: string): [processes: Id, overridesVersion: Id, lastReturn: Id] {
  return [
    { caller: hashTag, limit: 'processes' },
    { caller: hashTag, limit: 'overrides:version' },
    { caller: hashTag, limit: 'returned' },
  ];
}

type ServerRecord = ValuesOf<typeof RECORD>;
type ReportReply = ValuesOf<typeof REPORT_REPLY>;
type ReportFlags = Pick<ValuesOf<typeof REPORT>, 'stays' | 'isNewConnection' | 'isNewServer'>;

/** The first report on a connection, a later one, or one by `idleReportScript`. */
export type ReportType = 'first' | 'usual' | 'idle';

/** The server that a report goes to. */
export interface ReportedServer {
  readonly address: string;
  serves(id: Id): boolean;
}

const NO_RECORD: ServerRecord = { createdAt: 0, reportedAt: 0, returnedAt: 0 };

/**
 * Counts the processes that share a Redis, and notices when a server has come back without some of its data.
 * It makes the reports that heartbeat.ts sends, and reads their replies. lua/registry.ts is Redis's side of this.
 */
export class ProcessRegistry {
  processes = 1;
  readonly presence = new Presence();
  private readonly id = Math.random();
  private readonly script: Script;
  private readonly idleScript: Script;
  /** By hash tag: what the server said in its last reply, and where it was. */
  private readonly known = new Map<string, ServerRecord & { readonly address: string }>();
  /** By hash tag: when the first report on the latest connection was sent, on the process's clock. */
  private readonly firstReportAt = new Map<string, number>();
  /** After an outage, or on a new master, the others need time to report. Until then, the count may only rise. */
  private incompleteUntil = 0;

  constructor(
    prefix: string,
    private readonly clock: Clock,
    private readonly listener: RemoteListener,
  ) {
    this.script = registryScript(prefix);
    this.idleScript = idleReportScript(prefix);
  }

  /** The call that goes before the first report on a connection. `startReporting` takes its reply. */
  recordCall(hashTag: string): ScriptCall {
    return scriptCall(RECORD_SCRIPT, registryKeys(hashTag), () => Buffer.alloc(0));
  }

  /**
   * Gives the first report on a connection. A server that does not know the script has come back, and exactly one
   * process must record that: the one that still finds the record which it read a moment before.
   */
  startReporting(hashTag: string, recordReply: Buffer): ScriptCall {
    const found = RECORD.read(new ByteReader(recordReply));
    const known = this.known.get(hashTag);
    this.firstReportAt.set(hashTag, this.clock.now());

    return scriptCall(this.script, registryKeys(hashTag), (verb) => {
      // The call is sent with EVAL only after the server has said that it does not know the script.
      const isNewServer = verb === 'eval';
      const record = isNewServer ? { ...(known ?? found), returnedAt: found.returnedAt } : known;
      return this.encodeReport({ stays: true, isNewConnection: true, isNewServer }, record);
    });
  }

  /** Any later report. The last one of a process says that it does not stay. */
  reportCall(hashTag: string, { stays }: Pick<ReportFlags, 'stays'>): ScriptCall {
    const flags = { stays, isNewConnection: false, isNewServer: false };
    return scriptCall(this.script, registryKeys(hashTag), () => this.encodeReport(flags));
  }

  /** @param onUnknownScript Called if the server does not know the script. */
  idleReportCall(hashTag: string, onUnknownScript: () => void): ScriptCall {
    return scriptCall(this.idleScript, registryKeys(hashTag), (verb) => {
      if (verb === 'eval') onUnknownScript();
      return this.encodeReport({ stays: true, isNewConnection: false, isNewServer: false });
    });
  }

  /** Whether the reply shows that another process has recorded a return, of which this one knows nothing. */
  showsNewReturn(hashTag: string, bytes: Buffer): boolean {
    const knownReturnedAt = this.known.get(hashTag)?.returnedAt ?? Infinity;
    return decodeReportReply(bytes).returnedAt > knownReturnedAt;
  }

  /** Takes in the reply to a report, tells the listener what has happened, and returns Redis's time. */
  read(hashTag: string, bytes: Buffer, type: ReportType, server: ReportedServer): number {
    const isNewConnection = type === 'first';
    const reply = decodeReportReply(bytes);
    const { now, createdAt, returnedAt } = reply;
    const known = this.known.get(hashTag);

    const wasEmptied = known !== undefined && known.createdAt !== createdAt;
    const isNewReturn = returnedAt !== known?.returnedAt;
    const isRecentReturn = now < returnedAt + RECOVERY_MS;
    // A server that has kept our connection has not restarted, so somebody has emptied it on purpose.
    const hasLostData = isNewConnection && isNewReturn && isRecentReturn;
    if (hasLostData) {
      const completeUntil = wasEmptied ? 0 : reply.completeUntil;
      this.listener.onDataLost(this.lossOf(hashTag, { ...reply, completeUntil }, server));
    } else if (wasEmptied) {
      this.listener.onDataCleared(server.serves);
    }
    // If the record lacks a time that we say we have left there, that counts as a loss. An idle report leaves none.
    const reportedAt = type === 'idle' && known ? known.reportedAt : now;
    this.known.set(hashTag, { createdAt, reportedAt, returnedAt, address: server.address });

    // The entry of an idle process outlasts a short outage, but not a loss of data.
    if (wasEmptied || hasLostData) this.distrustCountFor(ALL_REPORTED_MS);
    if (known === undefined || isNewConnection) this.distrustCountFor(ACTIVE_REPORTED_MS);
    const isCountComplete = performance.now() >= this.incompleteUntil;
    if (isCountComplete || reply.processes > this.processes) this.processes = reply.processes;

    if (hashTag === MAIN_HASH_TAG) {
      this.presence.noteReport({ processes: this.processes, wasEmptied, isIdle: type === 'idle' });
      const overridesVersion = bytes.toString('latin1', REPORT_REPLY.bytes);
      this.listener.onOverrides(overridesVersion, hasLostData);
    }
    return now;
  }

  private distrustCountFor(ms: number): void {
    this.incompleteUntil = Math.max(this.incompleteUntil, performance.now() + ms);
  }

  private lossOf(hashTag: string, reply: ReportReply, server: ReportedServer): DataLoss {
    const { now, createdAt, returnedAt, completeUntil } = reply;

    // We count back from when we asked, because a slow reply would move this time past states that were lost.
    const askedAt = this.firstReportAt.get(hashTag)!;
    const since = completeUntil > 0 ? askedAt - (now - completeUntil) : -Infinity;

    // A master that has been replaced may have gone on answering after its successor took over, so any state from it
    // may be lost. Under a manual clock, the times of states cannot be compared with the server's.
    const isSameServer = this.known.get(hashTag)?.address === server.address;
    const until = isSameServer && this.clock === systemClock ? returnedAt : Infinity;

    return {
      isAffected: server.serves,
      since,
      until,
      returnedAt,
      wasEmpty: returnedAt === createdAt,
      isFailover: !isSameServer,
      remainingMs: returnedAt + RECOVERY_MS - now,
    };
  }

  private encodeReport(flags: ReportFlags, known: ServerRecord = NO_RECORD): Buffer {
    return REPORT.encode({
      id: this.id,
      ...flags,
      lastReportAt: known.reportedAt,
      knownCreatedAt: known.createdAt,
      knownReturnedAt: known.returnedAt,
    });
  }
}

function decodeReportReply(bytes: Buffer): ReportReply {
  assertSoundTime(bytes.readDoubleLE(REPORT_REPLY.offsetOf('now')));
  const reply = REPORT_REPLY.read(new ByteReader(bytes));
  // With no processes, each one's share in an outage would have no bound.
  const countsProcesses = Number.isSafeInteger(reply.processes) && reply.processes >= 1;
  if (!countsProcesses) throw new UnreadableReply('it counts no processes');
  return reply;
}
