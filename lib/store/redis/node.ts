import type { RedisOptions } from 'ioredis';
import type { Id } from '../../core/id.js';
import type { Operation, Outcome } from '../../core/operation.js';
import { within } from '../../core/within.js';
import type { OnFailure } from '../remote-store.js';
import { Misconfigured, Unreachable } from '../store.js';
import { addressText } from './address.js';
import { Batcher } from './batcher.js';
import { Connection } from './connection.js';
import type { RedisContext } from './context.js';
import {
  bootError,
  isErrorReply,
  isHangUp,
  isMisconfiguration,
  safeMessage,
  toError,
  UnreadableReply,
} from './errors.js';
import { Heartbeat } from './heartbeat.js';
import type { ScriptCall } from './script-call.js';

/** What a node needs from the store that it belongs to. */
export interface NodeOwner {
  /** Says where to connect. The node asks again for each new connection. */
  options(): RedisOptions | Promise<RedisOptions>;
  /** Tests a new connection. */
  probe(connection: Connection): Promise<void>;
  /** A hash tag that this server serves, if it serves any. */
  hashTag(): string | undefined;
  serves(id: Id): boolean;
  /** Lets the owner deal with an error reply. If it returns true, the error is no outage. */
  tryToHandle(error: Error): boolean;
  /** The node went up or down, or failed again. */
  onChange(): void;
}

/** A server that has fallen this many operations behind counts as down. Each holds about 1 kB of the heap. */
const MAX_BACKLOG = 200_000;
const SHUT_DOWN = new Unreachable('the app has shut down');
/** How long a boot waits for a server that neither answers nor refuses. */
export const BOOT_WAIT_MS = 2000;
/** The pause after a failed attempt doubles each time, from the first of these to the second. */
const FIRST_RETRY_MS = 20;
export const LONGEST_RETRY_MS = 500;
/** A cloud's token service can take seconds. */
const LONGEST_CREDENTIALS_MS = 10_000;
/** A server that fails this soon after a recovery is left alone for longer, so that `status` does not flap. */
const RELAPSE_MS = 1500;
/** How long after a recovery we still listen for late replies on the old connection. */
const LATE_REPLY_MS = 1000;

/**
 * Keeps a working connection to one server. A node is in one of three states:
 *
 *   up          It has a `current` connection, and operations go through that.
 *   connecting  It has none, as at boot or after a hang-up. Operations wait, up to their timeout.
 *   down        It has an `outage`. Operations fail at once, and it keeps trying to connect.
 */
export class RedisNode {
  /** Why the server is down, while it is. */
  outage: Unreachable | undefined;
  private readonly batcher: Batcher;
  private current: { connection: Connection; heartbeat: Heartbeat } | undefined;
  /** The connection that we are opening. */
  private attempt: Connection | undefined;
  /** Earlier connections, on which late replies may still come. */
  private readonly retired: Connection[] = [];
  private retryTimer: NodeJS.Timeout | undefined;
  /** How many attempts have failed in a row. */
  private failures = 0;
  private hasBeenUp = false;
  private recoveredAt = -Infinity;
  /** The options of the latest attempt. */
  private options: RedisOptions = {};
  /** Whether `reconnect` was called after `options` were read. */
  private areOptionsOutdated = false;
  /** Set while `open` waits to learn whether the server is up or down. */
  private finishBoot: ((misconfiguration?: Error) => void) | undefined;
  private isClosed = false;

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
    const booted = new Promise<Error | undefined>((resolve) => {
      this.finishBoot = resolve;
    });
    void this.connect();

    const waitMs = Math.max(BOOT_WAIT_MS, this.context.handshakeMs);
    const misconfiguration = await within(waitMs, booted).catch((timeout: Error) => this.goDown(timeout));
    this.finishBoot = undefined;
    if (misconfiguration) throw bootError(misconfiguration, this.options);
  }

  /** Makes one attempt to connect. It never rejects, but plans the next attempt. */
  async connect(): Promise<void> {
    const { credentials, prefix } = this.context.settings;
    let connection: Connection | undefined;
    try {
      const freshCredentials = credentials && (await within(LONGEST_CREDENTIALS_MS, credentials()));
      if (this.isClosed) return;
      const options = await this.owner.options();
      this.options = { ...options, ...freshCredentials };
      this.areOptionsOutdated = false;
      if (this.isClosed) return;

      connection = new Connection(this.options, prefix, this.context.handshakeMs);
      this.attempt = connection;
      await this.bringUp(connection);
    } catch (error) {
      connection?.end();
      if (!this.isClosed) this.onFailedAttempt(toError(error));
    }
  }

  /** Moves to a new connection. The calls on their way still get their replies. */
  reconnect(): void {
    this.areOptionsOutdated = true;
    // An attempt on a frozen server would take its whole timeout to fail.
    if (this.outage) this.attempt?.end();
    if (!this.current) return;
    this.retireConnection();
    if (!this.isClosed) void this.connect();
  }

  apply(operations: readonly Operation[], group: unknown, onFailure: OnFailure): Promise<Outcome[]> {
    this.context.activity.wasUsed = true;
    if (this.batcher.backlog >= MAX_BACKLOG) this.goDown(new Error(`${MAX_BACKLOG} decisions are waiting for it`));
    if (this.outage || this.isClosed) return onFailure(this.outage ?? SHUT_DOWN);
    return this.batcher.add(operations, group, onFailure);
  }

  /** Sends a call that is no decision. It rejects with `Unreachable`, or with the server's error. */
  async request(call: ScriptCall): Promise<Buffer> {
    if (!this.current) throw this.outage ?? new Unreachable('Redis is not connected');
    const reply = this.current.connection.request(call);
    return within(this.context.handshakeMs, reply).catch((error: Error) => {
      throw isErrorReply(error) ? new Error(safeMessage(error, this.options)) : new Unreachable(error.message);
    });
  }

  /** Fails the operations that are waiting, because they were grouped for another kind of server. */
  abandon(reason: string): void {
    this.batcher.abandon(new Unreachable(reason));
  }

  async close(): Promise<void> {
    this.isClosed = true;
    clearTimeout(this.retryTimer);
    if (this.current) {
      const lastCalls = Promise.all([this.batcher.drained(), this.current.heartbeat.leave()]);
      await within(this.context.settings.timeoutMs, lastCalls).catch(() => {});
    }

    this.outage = SHUT_DOWN;
    this.retireConnection();
    this.batcher.abandon(SHUT_DOWN);
    this.attempt?.end();
    for (const connection of this.retired) connection.end();
  }

  /** Opens and tests a new connection, sends its first report, and makes it the current one. */
  private async bringUp(connection: Connection): Promise<void> {
    await connection.open();
    await this.owner.probe(connection);

    // A server that answers us here has answered its old connections too, if it ever will.
    for (const old of this.retired) {
      if (!old.hasAnsweredLate) old.end();
    }

    // The last step has the usual timeout, so that a link that is too slow does not count as up.
    connection.setTimeout(this.context.settings.timeoutMs);
    const heartbeat = new Heartbeat(connection, this.context, {
      address: addressText(this.options),
      hashTag: () => this.owner.hashTag(),
      serves: (id) => this.owner.serves(id),
      onError: (error) => this.onCallError(error),
      reconnect: () => this.reconnect(),
    });
    await heartbeat.start({ isFirstConnection: !this.hasBeenUp });

    if (this.isClosed) heartbeat.stop();
    else this.goUp(connection, heartbeat);

    // Nobody acted on a fault or on a call of `reconnect` while we were connecting.
    if (connection.fault || this.areOptionsOutdated) this.reconnect();
  }

  private goUp(connection: Connection, heartbeat: Heartbeat): void {
    connection.listener = {
      // Servers and proxies hang up on clients. That is an outage only if they do not take us back.
      onClose: () => this.reconnect(),
      onSilence: (error) => this.goDown(error),
      onUsable: () => this.batcher.flush(),
    };
    for (const old of this.retired.splice(0)) setTimeout(() => old.end(), LATE_REPLY_MS).unref();

    if (this.outage) this.recoveredAt = performance.now();
    this.current = { connection, heartbeat };
    this.outage = undefined;
    this.attempt = undefined;
    this.failures = 0;
    this.hasBeenUp = true;

    this.owner.onChange();
    this.batcher.sendThrough(connection);
    this.finishBoot?.();
  }

  /** An error that has ended the connection needs nothing here, because the connection's listener hears of it. */
  private onCallError(error: Error): void {
    if (error instanceof UnreadableReply) return this.goDown(error);
    if (!isErrorReply(error)) return;
    const wasHandled = this.owner.tryToHandle(error);
    if (!wasHandled) this.goDown(error);
  }

  private onFailedAttempt(error: Error): void {
    this.failures++;
    // A server that hangs up on its clients can hit the new connection too, so that alone is no outage yet.
    const getsSecondChance = this.failures === 1 && this.hasBeenUp && isHangUp(error);
    if (getsSecondChance) return this.connectAfter(0);

    this.goDown(error);
    const backoffMs = FIRST_RETRY_MS * 2 ** (this.failures - 1);
    this.connectAfter(Math.min(backoffMs, LONGEST_RETRY_MS));
  }

  private goDown(error: Error): void {
    // An outage keeps its first cause, unless we find a wrong setting.
    const cause = safeMessage(error, this.options);
    const isMisconfigured = isMisconfiguration(error);
    if (isMisconfigured) this.outage = new Misconfigured(cause);
    else this.outage ??= new Unreachable(cause);

    if (this.current) {
      this.retireConnection();
      const isRelapse = performance.now() - this.recoveredAt < RELAPSE_MS && !isErrorReply(error);
      this.connectAfter(isRelapse ? RELAPSE_MS : 0);
    }
    this.batcher.abandon(this.outage);

    // The boot fails with this error, so the owner need not report an outage as well.
    if (this.finishBoot && isMisconfigured) return this.finishBoot(error);
    if (!this.isClosed) this.owner.onChange();
    this.finishBoot?.();
  }

  private connectAfter(delayMs: number): void {
    if (this.isClosed) return;
    this.retryTimer = setTimeout(() => void this.connect(), delayMs).unref();
  }

  private retireConnection(): void {
    if (!this.current) return;
    const { connection, heartbeat } = this.current;
    this.current = undefined;
    this.batcher.sendThrough(undefined);
    heartbeat.stop();
    connection.retire();
    this.retired.push(connection);
  }
}
