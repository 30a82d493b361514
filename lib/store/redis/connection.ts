import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { Redis, type RedisOptions } from 'ioredis';
import type { RedisCredentials } from '../../config/module-options.js';
import { Deadline } from './deadline.js';
import { describe, isReply, UnreadableReply } from './errors.js';
import { EncodedCommand, type ScriptCall, type Verb } from './script-call.js';

/** ioredis connects once, and never queues or resends a command: that could charge a caller twice. */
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

/** We send something every second. A longer gap means that the process was frozen, and the server may have hung up. */
const LONGEST_GAP_MS = 1200;

/** Gets the reply, the error that the server answered with, or the error that ended the connection. */
export type Answer = (reply: Buffer | Error) => void;

export interface ConnectionListener {
  onClose(error: Error): void;
  onSilence(error: Error): void;
  /** The server has answered after `isUsable` was false. */
  onUsable(): void;
}

/** One socket to one server, used until its first fault. It does not keep the process alive. */
export class Connection {
  listener: ConnectionListener | undefined;
  lastSentAt = performance.now();
  /** Whether a reply has come since `retire`. */
  hasAnsweredLate = false;
  /** Why it has ended, once it has. */
  fault: Error | undefined;
  private onEnded!: (fault: Error) => void;
  /** Resolves as soon as it ends. ioredis fails the calls on their way only a millisecond or two later. */
  readonly ended = new Promise<Error>((resolve) => (this.onEnded = resolve));
  private readonly client: Redis;
  private readonly prefix: string;
  private readonly silence: Deadline;
  /** When we last heard from the server, or began to expect it, on the time of `silence`. */
  private heardAt = 0;
  private pending = 0;
  /** After a gap, how many replies must come before we know that the server is still there. */
  private unconfirmed = 0;
  private isRetired = false;

  constructor(options: RedisOptions, prefix: string, timeoutMs: number) {
    this.prefix = Buffer.from(prefix).toString('latin1');
    this.client = new Redis({ ...options, ...ONE_SHOT });
    this.silence = new Deadline(timeoutMs, {
      isAwaited: false,
      oldest: () => (this.pending > 0 && !this.isRetired && !this.fault ? this.heardAt : undefined),
      onOverdue: () => {
        const error = new Error(`no answer in ${this.silence.timeoutMs} ms`);
        if (this.listener) this.listener.onSilence(error);
        else this.end(error);
      },
    });
    this.client.on('connect', () => this.client.stream.unref());
    this.client.on('error', (error: Error) => this.end(error));
    this.client.on('close', () => this.end());
  }

  async open(): Promise<void> {
    await new Promise((resolve, reject) => {
      // ioredis keeps waiting for a Sentinel after `disconnect`, so a fault must end the wait too.
      this.listener = { onClose: reject, onSilence: (error) => this.end(error), onUsable: () => {} };
      this.toPromise(this.client.connect()).then(resolve, reject);
    });
    this.listener = undefined;
    // Redis hangs up on a large command from a client without a password, and does not say why. It answers a PING.
    await this.toPromise(this.client.ping()).catch(async (error: Error) => {
      if (isReply(error) && !error.message.startsWith('NOAUTH')) return;
      // ioredis 5 reports a wrong password a moment after the PING has failed.
      await nextTurnOfTheLoop();
      throw this.fault && isReply(this.fault) ? this.fault : error;
    });
  }

  setTimeout(timeoutMs: number): void {
    this.silence.timeoutMs = timeoutMs;
  }

  /** False if a charge sent now could be lost: the socket is closing, or we are checking that the server is there. */
  isUsable(now: number): boolean {
    // ioredis reports 'close' up to a turn of the loop after a hang-up or a failed write.
    if (!this.client.stream.writable) return false;
    if (now - this.lastSentAt > LONGEST_GAP_MS) this.ping();
    return this.unconfirmed === 0;
  }

  /** A script may reply in pieces, and `answer` gets them joined. */
  call(call: ScriptCall, asking: boolean, answer: Answer, verb: Verb = call.mustKeepOrder ? 'eval' : 'evalsha'): void {
    if (asking) this.track(this.client.asking(), () => {});
    const command = new EncodedCommand(verb, call, call.encode(verb, this.prefix));
    this.track(this.client.sendCommand(command) as Promise<unknown>, (reply) => {
      const isUnknown = verb === 'evalsha' && reply instanceof Error && reply.message.startsWith('NOSCRIPT');
      if (isUnknown && !this.isRetired) this.call(call, asking, answer, 'eval');
      else answer(reply instanceof Error ? reply : joined(reply));
    });
  }

  request(call: ScriptCall): Promise<Buffer> {
    return new Promise((resolve, reject) =>
      this.call(call, false, (reply) => (reply instanceof Error ? reject(reply) : resolve(reply))),
    );
  }

  /** Any answer will do, even one from the ACL. */
  ping(): void {
    this.track(this.client.ping(), () => {});
  }

  command(name: string, ...args: string[]): Promise<unknown> {
    return this.toPromise(this.client.call(name, ...args));
  }

  /** Without a user name, it is the one that the connection was opened with. */
  async authenticate({ username = this.client.options.username, password }: RedisCredentials): Promise<void> {
    await this.command('auth', ...(username ? [username] : []), password).catch((error: Error) => {
      // A connection that has ended is replaced, with new credentials.
      if (isReply(error)) throw new Error(describe(error, { password }));
    });
  }

  inOneWrite(send: () => void): void {
    this.client.stream.cork();
    send();
    this.client.stream.uncork();
  }

  /** Closes once the calls on their way are answered. Their replies tell us what Redis has counted. */
  retire(): void {
    this.listener = undefined;
    this.isRetired = true;
    if (this.pending === 0) this.end();
  }

  end(error: Error = new ConnectionClosed()): void {
    if (this.fault) return;
    // A copy, because under Jest the errors of Node itself are no `instanceof Error`.
    this.fault = error instanceof Error ? error : Object.assign(new Error((error as Error).message), error);
    this.client.disconnect();
    this.onEnded(this.fault);
    this.listener?.onClose(this.fault);
  }

  private toPromise(reply: Promise<unknown>): Promise<unknown> {
    return new Promise((resolve, reject) =>
      this.track(reply, (value) => (value instanceof Error ? reject(value) : resolve(value))),
    );
  }

  private track<T>(reply: Promise<T>, answer: (reply: T | Error) => void): void {
    const now = performance.now();
    if (this.pending++ === 0) this.heardAt = this.silence.time;
    this.silence.start();
    // Replies to earlier commands prove nothing: they may have been sent before the server hung up.
    if (now - this.lastSentAt > LONGEST_GAP_MS) this.unconfirmed = this.pending;
    this.lastSentAt = now;
    reply.then(
      (value) => this.receive(value, answer),
      (error: Error) => {
        if (!isReply(error))
          this.end(/^Connection is closed|writeable/.test(error.message) ? new ConnectionClosed() : error);
        this.receive(isReply(error) ? error : this.fault!, answer);
      },
    );
  }

  private receive<T>(reply: T | Error, answer: (reply: T | Error) => void): void {
    this.pending--;
    this.heardAt = this.silence.time;
    const isConfirmed = this.unconfirmed > 0 && --this.unconfirmed === 0;
    answer(reply);
    if (isConfirmed && !this.fault) this.listener?.onUsable();
    if (!this.isRetired) return;
    this.hasAnsweredLate = true;
    this.retire();
  }
}

/** Some servers give nil for a piece that is empty. */
function joined(reply: unknown): Buffer | Error {
  if (Buffer.isBuffer(reply)) return reply;
  const pieces = Array.isArray(reply) ? reply.filter((piece) => piece !== null) : undefined;
  return pieces?.every(Buffer.isBuffer) ? Buffer.concat(pieces) : new UnreadableReply('it is not a string');
}

export class ConnectionClosed extends Error {
  constructor() {
    super('the connection closed');
  }
}

/** A server that closes a connection with unread bytes on it sends a reset. */
export function isHangUp(error: NodeJS.ErrnoException): boolean {
  return error instanceof ConnectionClosed || error.code === 'ECONNRESET' || error.code === 'EPIPE';
}
