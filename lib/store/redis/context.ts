import type { RedisCredentials } from '../../config/module-options.js';
import { type Clock, systemClock } from '../../core/clock.js';
import type { Operation } from '../../core/operation.js';
import type { RemoteListener } from '../remote-store.js';
import { Activity } from './activity.js';
import type { Batch } from './batch.js';
import type { BatchReply } from './batch-reply.js';
import { assertSoundTime, UnreadableReply } from './errors.js';
import { REPLY_HEADER } from './lua/protocol.js';
import { ProcessRegistry } from './registry.js';

/** A step of opening a connection may take this many times the timeout, and at least LEAST_HANDSHAKE_MS. */
const TIMEOUTS_PER_HANDSHAKE = 5;
const LEAST_HANDSHAKE_MS = 1500;
const REPLY_TIME_OFFSET = REPLY_HEADER.offsetOf('now');

export interface RedisSettings {
  /** All that comes before an id in a key. */
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly clock: Clock;
  /** If it is set, it is used in place of the registry's count of processes. */
  readonly instances: number | undefined;
  readonly credentials: (() => Promise<RedisCredentials>) | undefined;
}

/** What all the nodes of one store share. */
export class RedisContext {
  readonly registry: ProcessRegistry;
  readonly activity: Activity;
  /** What to add to the process's clock to get Redis's, by the latest reply. */
  clockOffset: number;
  private hasReportedDispute = false;

  constructor(
    readonly settings: RedisSettings,
    readonly listener: RemoteListener,
  ) {
    this.registry = new ProcessRegistry(settings.prefix, settings.clock, listener);
    this.activity = new Activity(() => listener.onIdle());
    this.clockOffset = settings.clock.epochOffset(settings.clock.now());
  }

  get processes(): number {
    return this.settings.instances ?? this.registry.processes;
  }

  get isCounted(): boolean {
    return this.settings.instances !== undefined || this.registry.presence.isCounted;
  }

  /** How long each step of opening a connection may take. A step can be several round trips. */
  get handshakeMs(): number {
    return Math.max(LEAST_HANDSHAKE_MS, TIMEOUTS_PER_HANDSHAKE * this.settings.timeoutMs);
  }

  /** A manual clock is Redis's clock too, so it needs no offset. */
  noteRedisTime(time: number): void {
    if (this.settings.clock === systemClock) this.clockOffset = time - systemClock.now();
  }

  /** Decodes the reply to a batch, and learns Redis's time from it. */
  readReply(batch: Batch, bytes: Buffer, sentAt: number): BatchReply | Error {
    let reply: BatchReply;
    try {
      assertSoundTime(bytes.readDoubleLE(REPLY_TIME_OFFSET));
      reply = batch.decode(bytes, sentAt);
    } catch (error) {
      return new UnreadableReply((error as Error).message);
    }
    this.noteRedisTime(reply.now);
    if (reply.disputed) this.reportDisputeOnce(reply.disputed);
    return reply;
  }

  private reportDisputeOnce({ rule }: Operation): void {
    if (this.hasReportedDispute) return;
    this.hasReportedDispute = true;
    this.listener.onProblem(
      `Redis and this process decided differently on rate limit "${rule.name}". ` +
        "We follow Redis's decision, but the numbers in it may be wrong. Please report this as a bug.",
    );
  }
}
