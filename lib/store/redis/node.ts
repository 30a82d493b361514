import type { RedisOptions } from 'ioredis';
import type { Id } from '../../core/id.js';
import type { Operation, Outcome } from '../../core/operation.js';
import { within } from '../../core/within.js';
import type { OnFailure } from '../remote-store.js';
import { Misconfigured, Unreachable } from '../store.js';
import { Batcher } from './batcher.js';
import { Connection, isHangUp } from './connection.js';
import type { RedisContext } from './context.js';
import { bootError, describe, isMistake, isReply, toError, UnreadableReply } from './errors.js';
import { Heartbeat } from './heartbeat.js';
import type { ScriptCall } from './script-call.js';

/** What a node needs from the store that it belongs to. */
export interface NodeOwner {
  /** Asked for each connection. */
  options(): RedisOptions | Promise<RedisOptions>;
  /** Tests a new connection. */
  probe(connection: Connection): Promise<void>;
  /** A hash tag that this server serves, if it serves any. */
  tag(): string | undefined;
  serves(id: Id): boolean;
  /** Whether the owner deals with this error reply, so that it is no outage. */
  handles(error: Error): boolean;
  /** The node went up or down, or failed again. */
  onChange(): void;
}

/** A server that has fallen this many operations behind counts as down. Each holds about 1 kB of the heap. */
const MAX_BACKLOG = 200_000;
const SHUT_DOWN = new Unreachable('the app has shut down');
/** How long a boot waits for a server that neither answers nor refuses. */
export const BOOT_WAIT_MS = 2000;
export const LONGEST_RETRY_MS = 500;
/** A cloud's token service can take seconds. */
const LONGEST_CREDENTIALS_MS = 10_000;
/** A server that fails this soon after a recovery is left alone for longer, so that `status` does not flap. */
const RELAPSE_MS = 1500;
/** How long after a recovery we still listen for late replies on the old connection. */
const LATE_REPLY_MS = 1000;

/** Keeps a working connection to one server. Operations wait while it reconnects, but never once it is down. */
export class RedisNode {
  /** Why the server is down, while it is. */
  outage: Unreachable | undefined;
  private readonly batcher: Batcher;
  private current: { connection: Connection; heartbeat: Heartbeat } | undefined;
  private attempt: Connection | undefined;
  private readonly retired: Connection[] = [];
  private retry: NodeJS.Timeout | undefined;
  private failures = 0;
  private connections = 0;
  private recoveredAt = -Infinity;
  private options: RedisOptions = {};
  /** Whether `reconnect` was called after `options` were read. */
  private isOutdated = false;
  private onSettled: ((mistake?: Error) => void) | undefined;
  private closed = false;

  constructor(
    private readonly context: RedisContext,
    private readonly owner: NodeOwner,
  ) {
    this.batcher = new Batcher(context, {
      onError: (error) => this.onCallError(error),
      onOverdue: () => this.goDown(new Error(`a decision has waited more than ${context.settings.timeoutMs} ms`)),
    });
  }

  get isConnecting(): boolean {
    return !this.current && !this.outage;
  }

  /** Resolves once the server is known to be up or down. Rejects if the configuration is wrong. */
  async open(): Promise<void> {
    const settled = new Promise<Error | undefined>((resolve) => (this.onSettled = resolve));
    void this.connect();
    const waitMs = Math.max(BOOT_WAIT_MS, this.context.handshakeMs);
    const mistake = await within(waitMs, settled).catch((error: Error) => this.goDown(error));
    this.onSettled = undefined;
    if (mistake) throw bootError(mistake, this.options);
  }

  async connect(): Promise<void> {
    let connection: Connection | undefined;
    const { credentials, prefix, timeoutMs } = this.context.settings;
    try {
      const renewed = credentials && (await within(LONGEST_CREDENTIALS_MS, credentials()));
      if (this.closed) return;
      this.options = { ...(await this.owner.options()), ...renewed };
      this.isOutdated = false;
      if (this.closed) return;
      this.attempt = connection = new Connection(this.options, prefix, this.context.handshakeMs);
      await connection.open();
      await this.owner.probe(connection);
      // A server that answers us here has answered its old connections too, if it ever will.
      for (const old of this.retired) if (!old.hasAnsweredLate) old.end();
      // The last step has the usual timeout, so that a link that is too slow does not count as up.
      connection.setTimeout(timeoutMs);
      const heartbeat = new Heartbeat(connection, this.context, {
        ...this.owner,
        address: `${this.options.host}:${this.options.port}`,
        onError: (e) => this.onCallError(e),
      });
      await heartbeat.start(this.connections === 0);
      if (this.closed) heartbeat.stop();
      else this.goUp(connection, heartbeat);
      // Nobody was listening for these while we connected.
      if (connection.fault || this.isOutdated) this.reconnect();
    } catch (error) {
      connection?.end();
      if (!this.closed) this.onFailedAttempt(toError(error));
    }
  }

  /** Moves to a new connection. The calls on their way still get their replies. */
  reconnect(): void {
    this.isOutdated = true;
    // An attempt on a frozen server would take its whole timeout to fail.
    if (this.outage) this.attempt?.end();
    if (!this.current) return;
    this.dropConnection();
    if (!this.closed) void this.connect();
  }

  apply(operations: readonly Operation[], group: unknown, onFailure: OnFailure): Promise<Outcome[]> {
    if (this.batcher.backlog >= MAX_BACKLOG) this.goDown(new Error(`${MAX_BACKLOG} decisions are waiting for it`));
    if (this.outage || this.closed) return onFailure(this.outage ?? SHUT_DOWN);
    return this.batcher.add(operations, group, onFailure);
  }

  /** For calls that are no decisions. It rejects with `Unreachable`, or with the server's error. */
  async request(call: ScriptCall): Promise<Buffer> {
    if (!this.current) throw this.outage ?? new Unreachable('Redis is not connected');
    return within(this.context.handshakeMs, this.current.connection.request(call)).catch((error: Error) => {
      throw isReply(error) ? new Error(describe(error, this.options)) : new Unreachable(error.message);
    });
  }

  /** Fails the operations that are waiting, because they were grouped for another kind of server. */
  abandon(reason: string): void {
    this.batcher.abandon(new Unreachable(reason));
  }

  async close(): Promise<void> {
    this.closed = true;
    clearTimeout(this.retry);
    if (this.current) {
      const farewell = Promise.all([this.batcher.drained(), this.current.heartbeat.leave()]);
      await within(this.context.settings.timeoutMs, farewell).catch(() => {});
    }
    this.outage = SHUT_DOWN;
    this.dropConnection();
    this.batcher.abandon(SHUT_DOWN);
    for (const connection of [this.attempt, ...this.retired]) connection?.end();
  }

  private goUp(connection: Connection, heartbeat: Heartbeat): void {
    connection.listener = {
      // Servers and proxies hang up on clients. That is an outage only if they do not take us back.
      onClose: () => this.reconnect(),
      onSilence: (error) => this.goDown(error),
      onUsable: () => this.batcher.flush(),
    };
    if (this.outage) this.recoveredAt = performance.now();
    for (const old of this.retired.splice(0)) setTimeout(() => old.end(), LATE_REPLY_MS).unref();
    this.current = { connection, heartbeat };
    this.outage = this.attempt = undefined;
    this.failures = 0;
    this.connections++;
    this.owner.onChange();
    this.batcher.sendThrough(connection);
    this.onSettled?.();
  }

  private onCallError(error: Error): void {
    if (error instanceof UnreadableReply || (isReply(error) && !this.owner.handles(error))) this.goDown(error);
  }

  private onFailedAttempt(error: Error): void {
    // A server that hangs up on its clients can hit the new connection too.
    const triesAgain = this.failures++ === 0 && this.connections > 0 && isHangUp(error);
    if (!triesAgain) this.goDown(error);
    this.connectAfter(triesAgain ? 0 : Math.min(LONGEST_RETRY_MS, 10 * 2 ** this.failures));
  }

  private goDown(error: Error): undefined {
    const cause = describe(error, this.options);
    if (isMistake(error)) this.outage = new Misconfigured(cause);
    else this.outage ??= new Unreachable(cause);
    if (this.current) {
      this.dropConnection();
      this.connectAfter(performance.now() - this.recoveredAt < RELAPSE_MS && !isReply(error) ? RELAPSE_MS : 0);
    }
    this.batcher.abandon(this.outage);
    if (this.onSettled && isMistake(error)) return void this.onSettled(error);
    if (!this.closed) this.owner.onChange();
    this.onSettled?.();
  }

  private connectAfter(delayMs: number): void {
    if (!this.closed) this.retry = setTimeout(() => void this.connect(), delayMs).unref();
  }

  private dropConnection(): void {
    if (!this.current) return;
    const { connection, heartbeat } = this.current;
    this.current = undefined;
    this.batcher.sendThrough(undefined);
    heartbeat.stop();
    connection.retire();
    this.retired.push(connection);
  }
}
