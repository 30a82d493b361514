import { Command, Redis, type RedisOptions } from 'ioredis';
import { Unreachable } from '../store.js';
import type { Batch, Verb } from './batch.js';
import { isReply } from './errors.js';
import { Watchdog } from './watchdog.js';

/** ioredis may not queue, resend, reconnect or time out: a script that runs twice charges twice. */
export const ONE_SHOT = {
  lazyConnect: true,
  enableOfflineQueue: false,
  autoResendUnfulfilledCommands: false,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  reconnectOnError: null,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  enableReadyCheck: false,
  enableAutoPipelining: false,
  maintNotifications: 'disabled',
  showFriendlyErrorStack: false,
  keyPrefix: '',
} satisfies RedisOptions;

const HANDSHAKE_MS = 5000;
/** Without traffic, a frozen server would go unnoticed and `status` would say 'up'. */
const HEARTBEAT_MS = 1000;

/** One socket to one server, used until its first fault. No call on it is left unanswered. */
export class Connection {
  /** Told of the first fault, and of whether any call was waiting. */
  onFault: ((error: Error, idle: boolean) => void) | undefined;
  /** Told of an error reply before the call that got it is rejected. */
  onErrorReply: ((error: Error) => void) | undefined;
  /** The error that ended the connection, as ioredis gave it. */
  fault: Error | undefined;
  private readonly client: Redis;
  private readonly waiting = new Set<(error: Error) => void>();
  private readonly watchdog: Watchdog;
  private heartbeat: NodeJS.Timeout | undefined;
  private retired = false;

  constructor(options: RedisOptions, timeoutMs: number) {
    this.client = new Redis({ ...options, ...ONE_SHOT, sentinelCommandTimeout: timeoutMs });
    this.watchdog = new Watchdog(timeoutMs, () => this.end(new Error(`no answer in ${timeoutMs} ms`)));
    this.client.on('error', (error: Error) => this.end(error));
    this.client.on('close', () => this.end(new Error('the connection closed')));
  }

  open(): Promise<void> {
    return new Promise((resolve, reject) => {
      const deadline = setTimeout(() => this.end(new Error('no answer to the handshake')), HANDSHAKE_MS).unref();
      this.waiting.add(reject);
      this.client.connect().then(
        () => {
          clearTimeout(deadline);
          this.waiting.delete(reject);
          if (!this.fault) this.heartbeat = setInterval(() => this.ping(), HEARTBEAT_MS);
          resolve();
        },
        (error: Error) => this.end(error),
      );
    });
  }

  /** Rejects with `Unreachable`, which has the name and text of Redis's error reply if there was one. */
  evaluate(batch: Batch, asking = false, verb: Verb = 'evalsha'): Promise<Buffer> {
    if (this.fault) return Promise.reject(new Unreachable('the connection closed'));
    if (asking) this.client.asking().catch(() => {});
    const command = new Command(verb);
    command.toWritable = () => batch.encode(verb);
    return this.await(this.client.sendCommand(command) as Promise<Buffer>, (error) => {
      if (error.message.startsWith('NOSCRIPT')) return this.evaluate(batch, asking, 'eval');
      this.onErrorReply?.(error);
      return Promise.reject(Object.assign(new Unreachable(error.message), { name: error.name }));
    });
  }

  inOneWrite(send: () => void): void {
    this.client.stream.cork();
    send();
    this.client.stream.uncork();
  }

  /** Closes once the calls on their way are answered, so that none is left in doubt for nothing. */
  retire(): void {
    this.onFault = this.onErrorReply = undefined;
    this.retired = true;
    if (this.waiting.size === 0) this.end(new Error('retired'));
  }

  end(error: Error): void {
    if (this.fault) return;
    this.fault = error;
    this.watchdog.stop();
    clearInterval(this.heartbeat);
    this.client.disconnect();
    this.onFault?.(error, this.waiting.size === 0);
    for (const reject of this.waiting) reject(new Unreachable('Redis did not answer', true));
    this.waiting.clear();
  }

  private ping(): void {
    // Any answer will do, even that the ACL forbids PING.
    if (this.waiting.size === 0) this.await(this.client.ping(), async () => '').catch(() => {});
  }

  private await<T>(call: Promise<T>, recover: (error: Error) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.waiting.size === 0) this.watchdog.expect();
      this.waiting.add(reject);
      const answered = (result: T | Promise<T>): void => {
        this.waiting.delete(reject);
        if (this.waiting.size > 0) this.watchdog.expect();
        else if (this.retired) this.retire();
        else this.watchdog.rest();
        resolve(result);
      };
      call.then(answered, (error: Error) =>
        isReply(error) && !this.fault ? answered(recover(error)) : this.end(error),
      );
    });
  }
}
