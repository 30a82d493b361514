import type { RedisCredentials } from '../../config/module-options.js';
import { type Clock, systemClock } from '../../core/clock.js';
import type { RemoteListener } from '../remote-store.js';
import type { Batch } from './batch.js';
import type { BatchReply } from './batch-reply.js';
import { checkedTime, UnreadableReply } from './errors.js';
import { Registry } from './registry.js';

const LEAST_HANDSHAKE_MS = 1500;

export interface RedisSettings {
  /** All that comes before an id in a key. */
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly clock: Clock;
  /** Overrides the count of processes. */
  readonly instances: number | undefined;
  readonly credentials: (() => Promise<RedisCredentials>) | undefined;
}

/** What all the nodes of one store share. */
export class RedisContext {
  readonly registry: Registry;
  /** What to add to the process's clock to get Redis's, by the latest reply. */
  clockOffset: number;
  private hasDisagreed = false;

  constructor(
    readonly settings: RedisSettings,
    readonly listener: RemoteListener,
  ) {
    this.registry = new Registry(settings.prefix, settings.clock, listener);
    this.clockOffset = settings.clock.epochOffset(settings.clock.now());
  }

  get processes(): number {
    return this.settings.instances ?? this.registry.processes;
  }

  /** How long each step of opening a connection may take. A step can be several round trips. */
  get handshakeMs(): number {
    return Math.max(LEAST_HANDSHAKE_MS, 5 * this.settings.timeoutMs);
  }

  /** A manual clock is Redis's clock too, so it needs no offset. */
  noteRedisTime(time: number): void {
    if (this.settings.clock === systemClock) this.clockOffset = time - systemClock.now();
  }

  decode(batch: Batch, bytes: Buffer, sentAt: number): BatchReply | Error {
    let reply: BatchReply;
    try {
      checkedTime(bytes.readDoubleLE());
      reply = batch.decode(bytes, sentAt);
    } catch (error) {
      return new UnreadableReply((error as Error).message);
    }
    this.noteRedisTime(reply.now);
    if (reply.disputed && !this.hasDisagreed) {
      this.hasDisagreed = true;
      this.listener.onProblem(
        `Redis and this process decided differently on rate limit "${reply.disputed.rule.name}". ` +
          "We follow Redis's decision, but the numbers in it may be wrong. Please report this as a bug.",
      );
    }
    return reply;
  }
}
