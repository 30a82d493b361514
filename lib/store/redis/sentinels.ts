import { Redis, type RedisOptions, type SentinelAddress } from 'ioredis';
import { Connection, ONE_SHOT } from './connection.js';
import { isMistake } from './errors.js';

const RETRY_MS = 1000;
/** A Sentinel that we only heard of is forgotten after so many tries, if another one answers meanwhile. */
const TRIES = 5;

interface Address {
  readonly host: string;
  readonly port: number;
}

/**
 * Asks the Sentinels for the master, listens for a change of master, and remembers the Sentinels that they tell of.
 * ioredis can do all that, but only for the life of one client, and its sockets and timers keep the process alive.
 */
export class Sentinels {
  private readonly known: RedisOptions[] = [];
  private readonly listeners = new Set<Redis>();
  private readonly subscribed = new Set<Redis>();
  private readonly lookUps = new Set<Connection>();
  /** The master that we last chose or were told of. */
  private master: Address | undefined;
  /** After an announcement we do not ask, because the other Sentinels may not know of it yet. */
  private isAnnounced = false;
  private closed = false;

  constructor(
    private readonly options: RedisOptions,
    private readonly timeoutMs: number,
    private readonly onSwitch: () => void,
  ) {}

  open(): void {
    for (const address of this.options.sentinels ?? []) this.add(address, Infinity);
  }

  /** The options for a direct connection to the master. */
  async masterOptions(): Promise<RedisOptions> {
    if (!this.isAnnounced) {
      const found = await this.findMaster();
      if (!this.isAnnounced) this.master = found;
    }
    this.isAnnounced = false;
    const { enableTLSForSentinelMode, tls } = this.options;
    return { ...this.options, ...this.master, sentinels: undefined, tls: enableTLSForSentinelMode ? tls : undefined };
  }

  close(): void {
    this.closed = true;
    for (const client of this.listeners) client.disconnect();
    for (const connection of this.lookUps) connection.end();
  }

  /** All are asked at once, so that a silent one costs no time. */
  private async findMaster(): Promise<Address> {
    try {
      return await Promise.any(this.known.map((sentinel) => this.ask(sentinel)));
    } catch (failure) {
      const errors: Error[] = (failure as AggregateError).errors;
      const error = errors.find(isMistake) ?? errors[0];
      throw Object.assign(error, { message: `no Sentinel named the master: ${error.message}` });
    }
  }

  private async ask(sentinel: RedisOptions): Promise<Address> {
    const connection = new Connection(sentinel, '', this.timeoutMs);
    this.lookUps.add(connection);
    try {
      await connection.open();
      const reply = await connection.command('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', this.options.name!);
      if (!Array.isArray(reply)) throw new Error(`"${this.options.name}" is not known there`);
      return this.toAddress(reply[0], reply[1]);
    } finally {
      connection.end();
      this.lookUps.delete(connection);
    }
  }

  private add({ host, port = 26379, family = this.options.family }: Partial<SentinelAddress>, tries: number): void {
    if (this.known.some((other) => other.host === host && other.port === Number(port))) return;
    const { sentinelUsername: username, sentinelPassword: password, sentinelTLS: tls } = this.options;
    const sentinel = { host, port: Number(port), family, username, password, tls, connectTimeout: this.timeoutMs };
    this.known.push(sentinel);
    this.listenTo(sentinel, tries, tries);
  }

  private listenTo(sentinel: RedisOptions, tries: number, triesLeft: number): void {
    if (this.closed) return;
    const client = new Redis({ ...sentinel, ...ONE_SHOT });
    this.listeners.add(client);
    client.on('error', () => {});
    client.on('connect', () => client.stream.unref());
    client.on('end', () => {
      this.listeners.delete(client);
      const left = this.subscribed.delete(client) ? tries : triesLeft - Number(this.subscribed.size > 0);
      if (left > 0) setTimeout(() => this.listenTo(sentinel, tries, left), RETRY_MS).unref();
      else this.known.splice(this.known.indexOf(sentinel), 1);
    });
    client.on('message', (channel: string, text: string) => {
      const words = text.split(' ');
      // A Sentinel that is new, or is up again.
      if (words[0] === 'sentinel' && words[5] === this.options.name) this.learn(words[2], words[3]);
      if (channel === '+switch-master' && words[0] === this.options.name) this.follow(words[3], words[4]);
    });
    this.subscribe(client).catch(() => client.disconnect());
  }

  private async subscribe(client: Redis): Promise<void> {
    await client.connect();
    const others = (await client.call('SENTINEL', 'SENTINELS', this.options.name!).catch(() => [])) as string[][];
    for (const fields of others) this.learn(fields[fields.indexOf('ip') + 1], fields[fields.indexOf('port') + 1]);
    await client.subscribe('+switch-master', '+sentinel', '-sdown');
    this.subscribed.add(client);
  }

  private learn(host: string, port: string): void {
    if (this.options.updateSentinels !== false) this.add(this.toAddress(host, port), TRIES);
  }

  /** Every Sentinel announces the same switch. */
  private follow(host: string, port: string): void {
    const master = this.toAddress(host, port);
    if (master.host === this.master?.host && master.port === this.master.port) return;
    [this.master, this.isAnnounced] = [master, true];
    this.onSwitch();
  }

  private toAddress(host: string, port: string): Address {
    return translate(this.options.natMap, `${host}:${port}`) ?? { host, port: Number(port) };
  }
}

/** The address to dial for one that a server announced, if ioredis's `natMap` option has one. */
export function translate(natMap: RedisOptions['natMap'], announced: string): Address | undefined {
  return (typeof natMap === 'function' ? natMap(announced) : natMap?.[announced]) ?? undefined;
}
