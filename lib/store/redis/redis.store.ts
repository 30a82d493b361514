import type { Id } from '../../core/id.js';
import type { Operation, Outcome } from '../../core/operation.js';
import type { OnFailure, RemoteStore } from '../remote-store.js';
import type { RedisContext } from './context.js';
import { MAIN_HASH_TAG, registryKeys } from './registry.js';
import type { ScriptCall } from './script-call.js';

/** What a single server and a Cluster have in common. */
export abstract class RedisStore implements RemoteStore {
  constructor(protected readonly context: RedisContext) {}

  get processes(): number {
    return this.context.processes;
  }

  get isCounted(): boolean {
    return this.context.isCounted;
  }

  get clockOffset(): number {
    return this.context.clockOffset;
  }

  /** Our estimate of Redis's time, in milliseconds since 1970. */
  now(): number {
    return this.context.settings.clock.now() + this.clockOffset;
  }

  /** See `Backend.wake`. */
  async wake(): Promise<void> {
    const reported = this.context.activity.wake();
    const [mainRegistry] = registryKeys(MAIN_HASH_TAG);
    if (this.reaches(mainRegistry)) await reported;
  }

  abstract reaches(id: Id): boolean;
  abstract groupOf(id: Id): unknown;
  abstract apply(operations: readonly Operation[], onFailure: OnFailure): Promise<Outcome[]>;
  /**
   * Sends a call that is no decision to the server of its first key.
   * @param followsMove Whether to send it again, if that key has moved to another server.
   */
  abstract request(call: ScriptCall, followsMove: boolean): Promise<Buffer>;
  /** One hash tag for each server, so that a scan reaches all keys. It throws if that is not possible. */
  abstract hashTagsToScan(): string[];
  abstract open(): Promise<void>;
  abstract close(): Promise<void>;
}
