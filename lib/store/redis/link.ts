import type { RedisOptions } from 'ioredis';
import type { Charge } from '../../bucket/charge.js';
import type { Clock } from '../../bucket/clock.js';
import { type Done, Misconfigured, Unreachable } from '../store.js';
import { Batcher, type Lane } from './batcher.js';
import { Connection } from './connection.js';
import { bootError, describe, isMistake } from './errors.js';
import { probe } from './probe.js';
import { Watchdog } from './watchdog.js';

export interface RedisSettings {
  /** All that comes before a bucket's id in its key. */
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly clock: Clock;
}

export interface LinkOwner {
  /** Ids on this server that a test write may use. */
  probeIds(): string[];
  /** Whether this error reply is the owner's to deal with, and no outage. */
  handles(error: Error): boolean;
  onChange(): void;
}

/** A server that answers, but has fallen this many charges behind, is as good as down. */
const MAX_BACKLOG = 1_000_000;
const SHUT_DOWN = new Unreachable('the app has shut down');
export const RETRY_EVERY_MS = 500;
/** How long a boot waits for a server that neither answers nor refuses. */
export const BOOT_PATIENCE_MS = 2000;

/** Keeps a working connection to one server. Charges wait while it connects, but never once it is down. */
export class Link {
  /** Why the server is down, while it is. */
  outage: Unreachable | undefined;
  private readonly batcher: Batcher;
  private connection: Connection | undefined;
  private readonly attempts = new Set<Connection>();
  private retry: NodeJS.Timeout | undefined;
  private watchdog: Watchdog | undefined;
  private boot: { resolve: () => void; reject: (error: Error) => void } | undefined;
  private closed = false;

  constructor(
    private readonly options: RedisOptions,
    private readonly settings: RedisSettings,
    private readonly owner: LinkOwner,
  ) {
    this.batcher = new Batcher(settings.prefix, settings.clock);
  }

  get connecting(): boolean {
    return !this.connection && !this.outage;
  }

  /** Resolves once the server is known to be up or down; rejects if the configuration is wrong. */
  open(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.boot = { resolve, reject };
      this.connect(Math.max(BOOT_PATIENCE_MS, this.settings.timeoutMs));
    });
  }

  connect(patienceMs: number = this.settings.timeoutMs): void {
    this.watchdog = new Watchdog(patienceMs, () => this.goDown(new Error(`no answer in ${patienceMs} ms`)));
    this.watchdog.expect();
    void this.attempt();
  }

  apply(charges: readonly Charge[], lane: Lane, done: Done): void {
    if (this.batcher.backlog >= MAX_BACKLOG) this.goDown(new Error(`${MAX_BACKLOG} decisions are waiting for it`));
    if (this.outage || this.closed) done(this.outage ?? SHUT_DOWN);
    else this.batcher.add(charges, lane, done);
  }

  async close(): Promise<void> {
    this.closed = true;
    if (this.connection) await this.batcher.drained();
    this.outage = SHUT_DOWN;
    this.batcher.failUnsent(this.outage);
    this.connection?.end(this.outage);
    this.stopTrying();
  }

  private async attempt(): Promise<void> {
    const connection = new Connection(this.options, this.settings.timeoutMs);
    this.attempts.add(connection);
    const error = await probe(connection, this.settings.prefix, this.owner.probeIds());
    if (!this.attempts.delete(connection)) return;
    if (error) this.goDown(error);
    else this.goUp(connection);
  }

  private goUp(connection: Connection): void {
    this.stopTrying();
    connection.onErrorReply = (error) => this.owner.handles(error) || this.goDown(error);
    connection.onFault = (error, idle) => {
      if (!idle || this.closed) return this.goDown(error);
      // Servers and proxies hang up on idle clients. That is an outage only if they do not take us back.
      this.use(undefined);
      this.connect();
    };
    this.outage = undefined;
    this.use(connection);
    this.owner.onChange();
    this.boot?.resolve();
    this.boot = undefined;
  }

  private goDown(error: Error): void {
    const cause = describe(error, this.options);
    if (this.outage) {
      if (!isMistake(error) || this.outage instanceof Misconfigured) return;
      this.outage = new Misconfigured(cause);
      return this.owner.onChange();
    }
    this.outage = isMistake(error) ? new Misconfigured(cause) : new Unreachable(cause);
    this.watchdog?.stop();
    this.connection?.retire();
    this.use(undefined);
    this.batcher.failUnsent(this.outage);
    if (this.boot && this.outage instanceof Misconfigured) {
      this.boot.reject(bootError(cause));
    } else if (!this.closed) {
      // Attempts overlap, so that one that hangs does not delay the recovery, and a slow one can finish.
      this.retry = setInterval(() => void this.attempt(), RETRY_EVERY_MS);
      this.owner.onChange();
      this.boot?.resolve();
    }
    this.boot = undefined;
  }

  private use(connection: Connection | undefined): void {
    this.connection = connection;
    this.batcher.sendThrough(connection);
  }

  private stopTrying(): void {
    clearInterval(this.retry);
    this.watchdog?.stop();
    for (const attempt of this.attempts) attempt.end(new Error('no longer needed'));
    this.attempts.clear();
  }
}
