import { ByteWriter } from '../../core/bytes.js';
import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import type { RemoteListener } from '../remote-store.js';
import { checkedTime, UnreadableReply } from './errors.js';
import { PROCESS_TTL_MS, registryScript } from './lua/registry.js';
import { RECOVERY_MS } from './lua/restore.js';
import type { Script } from './lua/script.js';
import { scriptCall, type ScriptCall } from './script-call.js';

/** The hash tag of the keys that are not about one caller. Each further Cluster master has a registry under another. */
export const MAIN_TAG = '0';

export function registryKeys(tag: string): Id[] {
  return ['processes', 'overrides:version', 'returned'].map((limit) => ({ caller: tag, limit }));
}

/** What a server said in its last reply, on its own clock. */
interface Report {
  readonly now: number;
  readonly createdAt: number;
  readonly returnedAt: number;
}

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

  report(tag: string, stays: boolean, isNewConnection: boolean = false): ScriptCall {
    const { now = 0, createdAt = 0, returnedAt = 0 } = this.reports.get(tag) ?? {};
    if (isNewConnection) this.greetedAt.set(tag, this.clock.now());
    // The call is sent with EVAL only after the server has said that it does not know the script.
    return scriptCall(this.script, registryKeys(tag), (verb) =>
      new ByteWriter(35)
        .double(this.id)
        .byte(Number(stays))
        .byte(Number(isNewConnection))
        .byte(Number(verb === 'eval'))
        .double(now)
        .double(createdAt)
        .double(returnedAt)
        .toBuffer(),
    );
  }

  /** Takes in the reply to a report, and returns Redis's time. */
  read(tag: string, reply: Buffer, isNewConnection: boolean, serves: (id: Id) => boolean): number {
    const [now, createdAt, processes, returnedAt, completeUntil] = [0, 8, 16, 24, 32].map((at) =>
      reply.readDoubleLE(at),
    );
    checkedTime(now);
    // With no processes, each one's share in an outage would have no bound.
    if (!(Number.isSafeInteger(processes) && processes >= 1)) throw new UnreadableReply('it counts no processes');
    const known = this.reports.get(tag);
    const wasEmptied = known !== undefined && known.createdAt !== createdAt;
    const remainingMs = returnedAt + RECOVERY_MS - now;
    const hasLostData = isNewConnection && returnedAt !== known?.returnedAt && remainingMs > 0;
    this.reports.set(tag, { now, createdAt, returnedAt });
    if (hasLostData) {
      // From when we asked, because a slow reply would move this time past states that were lost.
      const since = completeUntil > 0 ? this.greetedAt.get(tag)! - (now - completeUntil) : -Infinity;
      this.listener.onDataLost({ isAffected: serves, since, returnedAt, remainingMs });
    } else if (wasEmptied) {
      this.listener.onDataCleared(serves);
    }

    if (known === undefined || isNewConnection || wasEmptied)
      this.incompleteUntil = performance.now() + PROCESS_TTL_MS / 2;
    if (processes > this.processes || performance.now() >= this.incompleteUntil) this.processes = processes;
    if (tag === MAIN_TAG) this.listener.onOverrides(reply.toString('latin1', 40), hasLostData);
    return now;
  }
}
