import type { RedisOptions } from 'ioredis';
import type { Outcome } from '../../bucket/arithmetic.js';
import { adjust, type Charge, reset } from '../../bucket/charge.js';
import type { Clock } from '../../bucket/clock.js';
import { createRule } from '../../bucket/rule.js';
import { Unreachable } from '../store.js';
import { Batch } from './batch.js';
import { Batcher, type Lane } from './batcher.js';
import { Connection } from './connection.js';
import { bootError, describe, isMistake } from './errors.js';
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

const RETRY_EVERY_MS = 500;
/** How long a boot waits for a server that neither answers nor refuses. */
export const BOOT_PATIENCE_MS = 2000;

const PROBE = createRule({
  name: 'probe',
  tag: '',
  capacity: 1,
  rate: 1,
  periodMs: 1000,
  immediate: Infinity,
  maxWaitMs: 0,
  blockMs: 0,
  dryRun: false,
});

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

  apply(charges: readonly Charge[], lane: Lane): Promise<Outcome[]> {
    return this.outage ? Promise.reject(this.outage) : this.batcher.add(charges, lane);
  }

  async close(): Promise<void> {
    if (this.connection) await this.batcher.drained();
    this.closed = true;
    this.outage = new Unreachable('the app has shut down');
    this.batcher.rejectUnsent(this.outage);
    this.connection?.end(this.outage);
    this.stopTrying();
  }

  /** Only a write proves that Redis works: a replica, or a server out of memory, still answers reads. */
  private async attempt(): Promise<void> {
    const { prefix, timeoutMs } = this.settings;
    const connection = new Connection(this.options, timeoutMs);
    this.attempts.add(connection);
    try {
      const ids = this.owner.probeIds();
      await connection.open();
      if (ids.length > 0) {
        // Between them, the two calls use every command that the ACL must allow.
        const write = new Batch([ids.map((id) => adjust(PROBE, id, 1))], prefix, undefined);
        const undo = new Batch([ids.map((id) => reset(PROBE, id))], prefix, undefined);
        await Promise.all([connection.evaluate(write, false, 'eval'), connection.evaluate(undo)]);
      }
      if (connection.fault) throw connection.fault;
    } catch (error) {
      connection.end(error as Error);
      if (this.attempts.delete(connection)) this.goDown(connection.fault!);
      return;
    }
    this.attempts.delete(connection);
    this.goUp(connection);
  }

  private goUp(connection: Connection): void {
    this.stopTrying();
    connection.onErrorReply = (error) => this.owner.handles(error) || this.goDown(error);
    connection.onFault = (error, idle) => {
      if (this.closed) return;
      if (!idle) return this.goDown(error);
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
    if (this.outage) return;
    const cause = describe(error, this.options);
    this.outage = new Unreachable(cause);
    this.watchdog?.stop();
    this.connection?.retire();
    this.use(undefined);
    this.batcher.rejectUnsent(this.outage);
    if (this.boot && isMistake(error)) {
      this.boot.reject(bootError(cause));
    } else {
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
