import { ByteReader, ByteWriter } from '../../core/bytes.js';
import { type Clock, systemClock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import type { DataLoss, RemoteListener } from '../remote-store.js';
import { checkedTime, UnreadableReply } from './errors.js';
import { PROCESS_TTL_MS, RECORD_SCRIPT, registryScript } from './lua/registry.js';
import { RECOVERY_MS } from './lua/restore.js';
import type { Script } from './lua/script.js';
import { scriptCall, type ScriptCall } from './script-call.js';

/** The hash tag of the keys that are not about one caller. Each further Cluster master has a registry under another. */
export const MAIN_TAG = '0';

export function registryKeys(tag: string): Id[] {
  return ['processes', 'overrides:version', 'returned'].map((limit) => ({ caller: tag, limit }));
}

/** What a server has on record, on its own clock. */
interface ServerRecord {
  readonly createdAt: number;
  readonly reportedAt: number;
  readonly returnedAt: number;
}

/** What a server said in its last reply. */
interface Report extends ServerRecord {
  readonly address: string;
}

/** The server that a report goes to. */
export interface ReportedServer {
  readonly address: string;
  serves(id: Id): boolean;
}

const NO_RECORD: ServerRecord = { createdAt: 0, reportedAt: 0, returnedAt: 0 };

/** Counts the processes that share a Redis, and notices when a server has lost some of its data. */
export class Registry {
  processes = 1;
  private readonly id = Math.random();
  private readonly script: Script;
  /** By tag. */
  private readonly reports = new Map<string, Report>();
  /** By tag: when the first report on the latest connection was sent, on the process's clock. */
  private readonly greetedAt = new Map<string, number>();
  /** After an outage, or on a new master, the others need time to report. Until then, the count may only rise. */
  private incompleteUntil = 0;

  constructor(
    prefix: string,
    private readonly clock: Clock,
    private readonly listener: RemoteListener,
  ) {
    this.script = registryScript(prefix);
  }

  /** Goes before the first report on a connection. `greeting` takes its reply. */
  askForRecord(tag: string): ScriptCall {
    return scriptCall(RECORD_SCRIPT, registryKeys(tag), () => Buffer.alloc(0));
  }

  /**
   * The first report on a connection. A server that does not know the script has come back, and exactly one process
   * must record that: the one that still finds the record which it read a moment before.
   */
  greeting(tag: string, recordReply: Buffer): ScriptCall {
    const bytes = new ByteReader(recordReply);
    const found: ServerRecord = { createdAt: bytes.double(), reportedAt: bytes.double(), returnedAt: bytes.double() };
    const known = this.reports.get(tag);
    this.greetedAt.set(tag, this.clock.now());
    return scriptCall(this.script, registryKeys(tag), (verb) => {
      // The call is sent with EVAL only after the server has said that it does not know the script.
      const isNewServer = verb === 'eval';
      const record = isNewServer ? { ...(known ?? found), returnedAt: found.returnedAt } : known;
      return this.encode({ stays: true, isNewConnection: true, isNewServer }, record);
    });
  }

  report(tag: string, stays: boolean): ScriptCall {
    const flags = { stays, isNewConnection: false, isNewServer: false };
    return scriptCall(this.script, registryKeys(tag), () => this.encode(flags));
  }

  /** Takes in the reply to a report, and returns Redis's time. */
  read(tag: string, reply: Buffer, isNewConnection: boolean, server: ReportedServer): number {
    const bytes = new ByteReader(reply);
    const now = checkedTime(bytes.double());
    const createdAt = bytes.double();
    const processes = bytes.double();
    const returnedAt = bytes.double();
    const completeUntil = bytes.double();
    // With no processes, each one's share in an outage would have no bound.
    if (!(Number.isSafeInteger(processes) && processes >= 1)) throw new UnreadableReply('it counts no processes');
    const known = this.reports.get(tag);
    const report = { createdAt, reportedAt: now, returnedAt, address: server.address };
    const wasEmptied = known !== undefined && known.createdAt !== createdAt;
    const hasLostData = isNewConnection && returnedAt !== known?.returnedAt && now < returnedAt + RECOVERY_MS;
    if (hasLostData) this.listener.onDataLost(this.lossOf(tag, report, wasEmptied ? 0 : completeUntil, server));
    else if (wasEmptied) this.listener.onDataCleared(server.serves);
    this.reports.set(tag, report);

    if (known === undefined || isNewConnection || wasEmptied)
      this.incompleteUntil = performance.now() + PROCESS_TTL_MS / 2;
    if (processes > this.processes || performance.now() >= this.incompleteUntil) this.processes = processes;
    if (tag === MAIN_TAG) this.listener.onOverrides(reply.toString('latin1', 40), hasLostData);
    return now;
  }

  private lossOf(tag: string, report: Report, completeUntil: number, server: ReportedServer): DataLoss {
    const { createdAt, reportedAt, returnedAt, address } = report;
    // A master that has been replaced may have gone on answering after its successor took over.
    const isSameServer = this.reports.get(tag)?.address === address;
    return {
      isAffected: server.serves,
      // From when we asked, because a slow reply would move this time past states that were lost.
      since: completeUntil > 0 ? this.greetedAt.get(tag)! - (reportedAt - completeUntil) : -Infinity,
      // Under a manual clock, the times of states cannot be compared with the server's.
      until: isSameServer && this.clock === systemClock ? returnedAt : Infinity,
      returnedAt,
      wasEmpty: returnedAt === createdAt,
      isFailover: !isSameServer,
      remainingMs: returnedAt + RECOVERY_MS - reportedAt,
    };
  }

  private encode(
    flags: Record<'stays' | 'isNewConnection' | 'isNewServer', boolean>,
    known: ServerRecord = NO_RECORD,
  ): Buffer {
    return new ByteWriter(35)
      .double(this.id)
      .byte(Number(flags.stays))
      .byte(Number(flags.isNewConnection))
      .byte(Number(flags.isNewServer))
      .double(known.reportedAt)
      .double(known.createdAt)
      .double(known.returnedAt)
      .toBuffer();
  }
}
