import { Redis, type RedisOptions, type SentinelAddress } from 'ioredis';
import { type Address, mappedAddress } from './address.js';
import { Connection, NO_PREFIX, ONE_SHOT } from './connection.js';
import { isMisconfiguration } from './errors.js';

const DEFAULT_PORT = 26379;
const RETRY_MS = 1000;
/** A Sentinel that we have only heard of is forgotten after so many failures, if another one answers meanwhile. */
const TRIES_FOR_LEARNED = 5;
/** A Sentinel that the user has listed is never forgotten. */
const TRIES_FOR_LISTED = Infinity;

/**
 * Asks the Sentinels for the master, listens for a change of master, and remembers the Sentinels that they tell of.
 * ioredis can do all that, but only for the life of one client, and its sockets and timers keep the process alive.
 */
export class Sentinels {
  /** The options by which to connect to each Sentinel. */
  private readonly known: RedisOptions[] = [];
  /** One client for each Sentinel, which listens to its announcements. */
  private readonly listeners = new Set<Redis>();
  /** Those of the listeners that have got as far as subscribing. */
  private readonly subscribed = new Set<Redis>();
  /** The connections on which we are asking for the master. */
  private readonly lookUps = new Set<Connection>();
  /** The master that we last chose or were told of. */
  private master: Address | undefined;
  /** After an announcement we do not ask, because the other Sentinels may not know of it yet. */
  private isAnnounced = false;
  private isClosed = false;

  constructor(
    private readonly options: RedisOptions,
    private readonly timeoutMs: number,
    private readonly onSwitch: () => void,
  ) {}

  open(): void {
    for (const address of this.options.sentinels ?? []) this.add(address, TRIES_FOR_LISTED);
  }

  /** Finds the master, and gives the options for a direct connection to it. */
  async findMasterOptions(): Promise<RedisOptions> {
    if (!this.isAnnounced) {
      const found = await this.findMaster();
      // An announcement that has come meanwhile is newer than this answer.
      if (!this.isAnnounced) this.master = found;
    }
    this.isAnnounced = false;

    const tls = this.options.enableTLSForSentinelMode ? this.options.tls : undefined;
    return { ...this.options, ...this.master, sentinels: undefined, tls };
  }

  close(): void {
    this.isClosed = true;
    for (const client of this.listeners) client.disconnect();
    for (const connection of this.lookUps) connection.end();
  }

  /** We ask all Sentinels at once, so that a silent one costs no time. */
  private async findMaster(): Promise<Address> {
    try {
      return await Promise.any(this.known.map((sentinel) => this.ask(sentinel)));
    } catch (failure) {
      const errors: Error[] = (failure as AggregateError).errors;
      const error = errors.find(isMisconfiguration) ?? errors[0];
      throw Object.assign(error, { message: `no Sentinel named the master: ${error.message}` });
    }
  }

  private async ask(sentinel: RedisOptions): Promise<Address> {
    const connection = new Connection(sentinel, NO_PREFIX, this.timeoutMs);
    this.lookUps.add(connection);
    try {
      await connection.open();
      const reply = await connection.command('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', this.options.name!);
      if (!Array.isArray(reply)) throw new Error(`"${this.options.name}" is not known there`);
      const [host, port] = reply as string[];
      return this.addressToDial(host, port);
    } finally {
      connection.end();
      this.lookUps.delete(connection);
    }
  }

  private add(address: Partial<SentinelAddress>, tries: number): void {
    const { host, port = DEFAULT_PORT, family = this.options.family } = address;
    const isKnown = this.known.some((other) => other.host === host && other.port === Number(port));
    if (isKnown) return;

    const { sentinelUsername: username, sentinelPassword: password, sentinelTLS: tls } = this.options;
    const sentinel = { host, port: Number(port), family, username, password, tls, connectTimeout: this.timeoutMs };
    this.known.push(sentinel);
    this.listenTo(sentinel, tries);
  }

  /** Listens to a Sentinel's announcements, and connects again whenever that ends, until it has failed `tries` times. */
  private listenTo(sentinel: RedisOptions, tries: number, failures: number = 0): void {
    if (this.isClosed) return;
    const client = new Redis({ ...sentinel, ...ONE_SHOT });
    this.listeners.add(client);

    // Every error is followed by 'end'.
    client.on('error', () => {});
    client.on('connect', () => client.stream.unref());
    client.on('message', (channel: string, text: string) => this.onAnnouncement(channel, text));
    client.on('end', () => {
      this.listeners.delete(client);
      const hadSubscribed = this.subscribed.delete(client);
      // If no Sentinel answers, the fault may be on our side, so it does not count.
      const anotherAnswers = this.subscribed.size > 0;
      if (hadSubscribed) failures = 0;
      else if (anotherAnswers) failures++;

      if (failures < tries) setTimeout(() => this.listenTo(sentinel, tries, failures), RETRY_MS).unref();
      else this.known.splice(this.known.indexOf(sentinel), 1);
    });
    this.subscribe(client).catch(() => client.disconnect());
  }

  private async subscribe(client: Redis): Promise<void> {
    await client.connect();

    // Each other Sentinel is a list in which names and their values take turns.
    const others = (await client.call('SENTINEL', 'SENTINELS', this.options.name!).catch(() => [])) as string[][];
    for (const fields of others) {
      const valueOf = (name: string): string => fields[fields.indexOf(name) + 1];
      this.learnOfSentinel(valueOf('ip'), valueOf('port'));
    }

    // The last two channels tell of a Sentinel that is new, or is up again.
    await client.subscribe('+switch-master', '+sentinel', '-sdown');
    this.subscribed.add(client);
  }

  private onAnnouncement(channel: string, text: string): void {
    const words = text.split(' ');
    if (channel === '+switch-master') {
      // The text is "<master name> <old host> <old port> <new host> <new port>".
      const [masterName, , , host, port] = words;
      if (masterName === this.options.name) this.followMaster(host, port);
    } else {
      // The text is "<role> <name> <host> <port> @ <master name> <master host> <master port>".
      const [role, , host, port, , masterName] = words;
      if (role === 'sentinel' && masterName === this.options.name) this.learnOfSentinel(host, port);
    }
  }

  private learnOfSentinel(host: string, port: string): void {
    if (this.options.updateSentinels === false) return;
    this.add(this.addressToDial(host, port), TRIES_FOR_LEARNED);
  }

  private followMaster(host: string, port: string): void {
    const master = this.addressToDial(host, port);
    // Every Sentinel announces the same switch.
    const isKnown = master.host === this.master?.host && master.port === this.master.port;
    if (isKnown) return;

    this.master = master;
    this.isAnnounced = true;
    this.onSwitch();
  }

  private addressToDial(host: string, port: string): Address {
    return mappedAddress(this.options.natMap, `${host}:${port}`) ?? { host, port: Number(port) };
  }
}
