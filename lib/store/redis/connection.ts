import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { Redis, type RedisOptions } from 'ioredis';
import type { RedisCredentials } from '../../config/module-options.js';
import { ConnectionClosed, isErrorReply, safeMessage, UnreadableReply } from './errors.js';
import { EncodedCommand, type ScriptCall, type Verb } from './script-call.js';
import { Watchdog } from './watchdog.js';

/** With these options, ioredis connects once, and never queues or resends a command. That could charge a caller twice. */
export const ONE_SHOT = {
  lazyConnect: true,
  enableOfflineQueue: false,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  reconnectOnError: null,
  failoverDetector: false,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  enableAutoPipelining: false,
  maintNotifications: 'disabled',
  // Some proxies hang up on INFO, HELLO and CLIENT.
  enableReadyCheck: false,
  protocol: 2,
  disableClientInfo: true,
} satisfies RedisOptions;

/** For a connection that calls no scripts. */
export const NO_PREFIX = '';

/** A process in use sends something every second. After a longer gap, the server may have hung up. */
const LONGEST_GAP_MS = 1200;
/** How ioredis fails a command whose socket has closed. */
const CLOSED_SOCKET = /^Connection is closed|writeable/;

/** Gets the reply, the error that the server answered with, or the error that ended the connection. */
type OnReply<T = Buffer> = (reply: T | Error) => void;

export interface ConnectionListener {
  onClose(error: Error): void;
  /** A command is waiting, and the server has said nothing for the whole timeout. */
  onSilence(error: Error): void;
  /** The server has answered after `checkUsable` gave false. */
  onUsable(): void;
}

/** One socket to one server, used until its first fault. It does not keep the process alive. */
export class Connection {
  listener: ConnectionListener | undefined;
  lastSentAt = performance.now();
  /** Whether a reply has come since `retire`. */
  hasAnsweredLate = false;
  /** Why the connection has ended, once it has. */
  fault: Error | undefined;
  private onEnded!: (fault: Error) => void;
  /** Resolves as soon as the connection ends. ioredis fails the calls on their way only a millisecond or two later. */
  readonly ended = new Promise<Error>((resolve) => {
    this.onEnded = resolve;
  });
  private readonly client: Redis;
  /** Has one character for each byte of the prefix in UTF-8. */
  private readonly prefix: string;
  private readonly watchdog: Watchdog;
  /** When we last heard from the server, or began to expect it, on the watchdog's clock. */
  private heardAt = 0;
  /** How many commands wait for their reply. */
  private unanswered = 0;
  /** After a gap, how many replies must come before we know that the server is still there. */
  private repliesUntilUsable = 0;
  private isRetired = false;

  constructor(options: RedisOptions, prefix: string, timeoutMs: number) {
    this.prefix = Buffer.from(prefix).toString('latin1');
    this.client = new Redis({ ...options, ...ONE_SHOT });
    this.watchdog = new Watchdog(timeoutMs, {
      keepsProcessAlive: false,
      waitingSince: () => (this.expectsReply ? this.heardAt : undefined),
      onOverdue: () => this.onSilence(),
    });
    this.client.on('connect', () => this.client.stream.unref());
    this.client.on('error', (error: Error) => this.end(error));
    this.client.on('close', () => this.end());
  }

  async open(): Promise<void> {
    await new Promise((resolve, reject) => {
      // ioredis keeps waiting for a Sentinel after `disconnect`, so a fault must end the wait too.
      this.listener = { onClose: reject, onSilence: (error) => this.end(error), onUsable: () => {} };
      this.watchAsPromise(this.client.connect()).then(resolve, reject);
    });
    this.listener = undefined;

    // Redis hangs up on a large command from a client without a password, and does not say why. It answers a PING.
    await this.watchAsPromise(this.client.ping()).catch(async (error: Error) => {
      // Any other error reply shows that we are logged in. For example, the ACL need not allow PING.
      if (isErrorReply(error) && !error.message.startsWith('NOAUTH')) return;
      // ioredis 5 reports a wrong password a moment after the PING has failed.
      await nextTurnOfTheLoop();
      throw this.fault && isErrorReply(this.fault) ? this.fault : error;
    });
  }

  setTimeout(timeoutMs: number): void {
    this.watchdog.timeoutMs = timeoutMs;
  }

  /**
   * Gives false if a charge that is sent now could be lost, because the socket is closing or we are not sure that the
   * server is still there. After a gap, it sends a PING to find that out.
   */
  checkUsable(now: number): boolean {
    // ioredis reports 'close' up to a turn of the loop after a hang-up or a failed write.
    if (!this.client.stream.writable) return false;
    if (this.isAfterGap(now)) this.ping();
    return this.repliesUntilUsable === 0;
  }

  /**
   * Calls a script. It may reply in pieces, and `onReply` gets them joined.
   * @param needsAsking Whether the command ASKING must go first, as a Cluster demands after an ASK.
   */
  call(call: ScriptCall, onReply: OnReply, needsAsking: boolean = false): void {
    this.sendCall(call.mustKeepOrder ? 'eval' : 'evalsha', call, onReply, needsAsking);
  }

  /** The same as `call`, with a promise. */
  request(call: ScriptCall): Promise<Buffer> {
    return new Promise((resolve, reject) => this.call(call, settleWith(resolve, reject)));
  }

  /** Any answer will do, even an error from the ACL. */
  ping(): void {
    this.watch(this.client.ping(), () => {});
  }

  command(name: string, ...args: string[]): Promise<unknown> {
    return this.watchAsPromise(this.client.call(name, ...args));
  }

  /** If the credentials have no user name, we use the one that the connection was opened with. */
  async authenticate({ username = this.client.options.username, password }: RedisCredentials): Promise<void> {
    const args = username ? [username, password] : [password];
    await this.command('auth', ...args).catch((error: Error) => {
      // Any other error has ended the connection, and the next one gets new credentials anyway.
      if (isErrorReply(error)) throw new Error(safeMessage(error, { password }));
    });
  }

  /** All the commands that `send` makes go to the socket in one write. */
  inOneWrite(send: () => void): void {
    this.client.stream.cork();
    send();
    this.client.stream.uncork();
  }

  /** Closes once the calls on their way are answered. Their replies tell us what Redis has counted. */
  retire(): void {
    this.listener = undefined;
    this.isRetired = true;
    if (this.unanswered === 0) this.end();
  }

  /** Closes at once. */
  end(error: Error = new ConnectionClosed()): void {
    if (this.fault) return;
    this.fault = asErrorInstance(error);
    this.client.disconnect();
    this.onEnded(this.fault);
    this.listener?.onClose(this.fault);
  }

  private get expectsReply(): boolean {
    return this.unanswered > 0 && !this.isRetired && !this.fault;
  }

  private isAfterGap(now: number): boolean {
    return now - this.lastSentAt > LONGEST_GAP_MS;
  }

  private onSilence(): void {
    const error = new Error(`no answer in ${this.watchdog.timeoutMs} ms`);
    if (this.listener) this.listener.onSilence(error);
    else this.end(error);
  }

  private sendCall(verb: Verb, call: ScriptCall, onReply: OnReply, needsAsking: boolean): void {
    if (needsAsking) this.watch(this.client.asking(), () => {});
    const command = new EncodedCommand(verb, call, call.encode(verb, this.prefix));

    this.watch(this.client.sendCommand(command) as Promise<unknown>, (reply) => {
      if (!(reply instanceof Error)) return onReply(joinPieces(reply));
      // After NOSCRIPT nothing has run, so this is the one case in which a call is sent again.
      const isUnknownScript = verb === 'evalsha' && reply.message.startsWith('NOSCRIPT');
      if (isUnknownScript && !this.isRetired) this.sendCall('eval', call, onReply, needsAsking);
      else onReply(reply);
    });
  }

  /** Every command goes through here, so that we notice a server that is silent or has gone. */
  private watch<T>(reply: Promise<T>, onReply: OnReply<T>): void {
    const now = performance.now();
    if (this.unanswered === 0) this.heardAt = this.watchdog.time;
    this.unanswered++;
    this.watchdog.start();

    // Replies to earlier commands prove nothing, because they may have been sent before the server hung up.
    if (this.isAfterGap(now)) this.repliesUntilUsable = this.unanswered;
    this.lastSentAt = now;

    reply.then(
      (value) => this.receive(value, onReply),
      (error: Error) => this.receiveError(error, onReply),
    );
  }

  private watchAsPromise(reply: Promise<unknown>): Promise<unknown> {
    return new Promise((resolve, reject) => this.watch(reply, settleWith(resolve, reject)));
  }

  private receiveError<T>(error: Error, onReply: OnReply<T>): void {
    if (isErrorReply(error)) return this.receive(error, onReply);
    this.end(CLOSED_SOCKET.test(error.message) ? new ConnectionClosed() : error);
    // The connection may have ended before, and then that first fault is the real cause.
    this.receive(this.fault!, onReply);
  }

  private receive<T>(reply: T | Error, onReply: OnReply<T>): void {
    this.unanswered--;
    this.heardAt = this.watchdog.time;
    const hasBecomeUsable = this.repliesUntilUsable === 1;
    if (this.repliesUntilUsable > 0) this.repliesUntilUsable--;

    onReply(reply);

    if (hasBecomeUsable && !this.fault) this.listener?.onUsable();
    if (this.isRetired) {
      this.hasAnsweredLate = true;
      if (this.unanswered === 0) this.end();
    }
  }
}

function settleWith<T>(resolve: (reply: T) => void, reject: (error: Error) => void): OnReply<T> {
  return (reply) => (reply instanceof Error ? reject(reply) : resolve(reply));
}

/** We tell errors from replies by `instanceof Error`. Under Jest, Node's own errors fail that test, so we copy them. */
function asErrorInstance(error: Pick<Error, 'message'>): Error {
  return error instanceof Error ? error : Object.assign(new Error(error.message), error);
}

function joinPieces(reply: unknown): Buffer | Error {
  if (Buffer.isBuffer(reply)) return reply;
  if (Array.isArray(reply)) {
    // Some servers give nil for a piece that is empty.
    const pieces = reply.filter((piece) => piece !== null);
    if (pieces.every(Buffer.isBuffer)) return Buffer.concat(pieces);
  }
  return new UnreadableReply('it is not a string');
}
