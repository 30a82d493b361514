import type { Id } from '../../core/id.js';
import type { RemoteListener } from '../remote-store.js';
import { PROCESS_TTL_MS, REGISTRY_SCRIPT } from './lua/registry.js';
import { scriptCall, type ScriptCall } from './script-call.js';

/** The hash tag of the keys that are not about one caller. Each further Cluster master has a registry under another. */
export const MAIN_TAG = '0';

export function registryKeys(tag: string): Id[] {
  return ['processes', 'overrides:version'].map((limit) => ({ caller: tag, limit }));
}

/** Counts the processes that share a Redis, and notices when a server has lost its data. */
export class Registry {
  processes = 1;
  private readonly id = Math.random();
  /** When each registry was created, by its tag. A new time means that the old one is gone. */
  private readonly createdAt = new Map<string, number>();
  /** After an outage, or on a new master, the others need time to report. Until then, the count may only rise. */
  private incompleteUntil = 0;

  constructor(private readonly listener: RemoteListener) {}

  report(tag: string, stays: boolean): ScriptCall {
    const argument = Buffer.alloc(9, Number(stays));
    argument.writeDoubleLE(this.id);
    return scriptCall(REGISTRY_SCRIPT, registryKeys(tag), argument);
  }

  /** Takes in the reply to a report, and returns Redis's time. */
  read(tag: string, reply: Buffer, isNewConnection: boolean, serves: (id: Id) => boolean): number {
    const [now, createdAt, processes] = [0, 8, 16].map((offset) => reply.readDoubleLE(offset));
    const known = this.createdAt.get(tag);
    const wasEmptied = known !== undefined && known !== createdAt;
    this.createdAt.set(tag, createdAt);
    if (wasEmptied && isNewConnection) this.listener.onDataLost(serves, -Infinity);
    else if (wasEmptied) this.listener.onDataCleared(serves);

    if (known === undefined || isNewConnection || wasEmptied)
      this.incompleteUntil = performance.now() + PROCESS_TTL_MS / 2;
    if (processes > this.processes || performance.now() >= this.incompleteUntil) this.processes = processes;
    if (tag === MAIN_TAG) this.listener.onOverrides(reply.toString('latin1', 24), wasEmptied && isNewConnection);
    return now;
  }
}
