import { Redis, type RedisOptions } from 'ioredis';
import { Unreachable } from '../store.js';
import type { Batch, Verb } from './batch.js';
import { isReply } from './errors.js';
import { ReplyError, ReplyReader } from './replies.js';
import { Watchdog } from './watchdog.js';

/** ioredis connects once, and after the handshake has no say: it would queue and resend, and so charge twice. */
const ONE_SHOT = {
  lazyConnect: true,
  enableOfflineQueue: false,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  reconnectOnError: null,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  enableReadyCheck: false,
  enableAutoPipelining: false,
  maintNotifications: 'disabled',
} satisfies RedisOptions;

const HANDSHAKE_MS = 5000;
/** Without traffic, a frozen server would go unnoticed and `status` would say 'up'. */
const HEARTBEAT_MS = 1000;
const PING = Buffer.from('*1\r\n$4\r\nping\r\n');
const ASKING = Buffer.from('*1\r\n$6\r\nasking\r\n');

/** Gets a reply, or the error that Redis answered with, or `Unreachable` if it did not answer. */
export type Answer = (reply: Buffer | Error) => void;

const ignore: Answer = () => {};

/**
 * One socket to one server, used until its first fault. No call on it is left unanswered.
 *
 * ioredis finds the server, and does TLS and authentication. Then we write to its socket ourselves,
 * as its handling of a command costs more than all the rest of a decision.
 */
export class Connection {
  /** Told of the first fault, and of whether any call was waiting. */
  onFault: ((error: Error, idle: boolean) => void) | undefined;
  /** Told of an error reply before the call that got it is. */
  onErrorReply: ((error: Error) => void) | undefined;
  /** The error that ended the connection. */
  fault: Error | undefined;
  private readonly client: Redis;
  /** In the order of their replies. */
  private readonly waiting: Answer[] = [];
  private readonly watchdog: Watchdog;
  private timer: NodeJS.Timeout | undefined;
  private retired = false;

  constructor(options: RedisOptions, timeoutMs: number) {
    this.client = new Redis({ ...options, ...ONE_SHOT, sentinelCommandTimeout: timeoutMs });
    this.watchdog = new Watchdog(timeoutMs, () => this.end(new Error(`no answer in ${timeoutMs} ms`)));
    this.client.on('error', (error: Error) => this.end(error));
    this.client.on('close', () => this.end(new Error('the connection closed')));
  }

  /** Answers once connected, or with the reason why not. */
  open(answer: Answer): void {
    this.waiting.push(answer);
    this.timer = setTimeout(() => this.end(new Error('no answer to the handshake')), HANDSHAKE_MS);
    this.handshake().catch((error: Error) => this.end(error));
  }

  evaluate(batch: Batch, verb: Verb, asking: boolean, answer: Answer): void {
    if (asking) this.send(ASKING, ignore);
    this.send(batch.encode(verb), (reply) => {
      if (reply instanceof ReplyError) {
        if (verb === 'evalsha' && reply.message.startsWith('NOSCRIPT'))
          return this.evaluate(batch, 'eval', asking, answer);
        this.onErrorReply?.(reply);
      }
      answer(reply);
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
    if (this.waiting.length === 0) this.end(new Error('retired'));
  }

  end(error: Error): void {
    if (this.fault) return;
    this.fault = error;
    this.watchdog.stop();
    clearTimeout(this.timer);
    this.client.disconnect();
    this.onFault?.(error, this.waiting.length === 0);
    for (const answer of this.waiting.splice(0)) answer(new Unreachable('Redis did not answer', true));
  }

  private async handshake(): Promise<void> {
    await this.client.connect();
    // Once this is answered, even by the ACL, so is everything that ioredis has sent.
    await this.client.ping().catch((error: Error) => isReply(error) || Promise.reject(error));
    if (this.fault) return;
    const reader = new ReplyReader((reply) => this.receive(reply));
    this.client.stream.removeAllListeners('data').on('data', (chunk: Buffer) => reader.read(chunk));
    clearTimeout(this.timer);
    this.timer = setInterval(() => this.waiting.length > 0 || this.send(PING, ignore), HEARTBEAT_MS);
    this.receive(Buffer.alloc(0));
  }

  private send(command: Buffer, answer: Answer): void {
    if (this.fault) return answer(new Unreachable('the connection closed'));
    this.client.stream.write(command);
    if (this.waiting.push(answer) === 1) this.watchdog.expect();
  }

  private receive(reply: Buffer | Error): void {
    const answer = this.waiting.shift();
    if (this.waiting.length > 0) this.watchdog.expect();
    else this.watchdog.rest();
    answer?.(reply);
    if (this.retired) this.retire();
  }
}
