import { Redis, type RedisOptions, type SentinelAddress } from 'ioredis';
import { ONE_SHOT } from './connection.js';

const RETRY_MS = 1000;

/**
 * Listens to the Sentinels for a change of master, and remembers the ones that they tell of. ioredis can do both, but
 * only for the life of one client, and its listeners keep the process alive.
 */
export class Sentinels {
  /** The one that last announced a switch comes first, because the others may not know of it yet. */
  private addresses: Partial<SentinelAddress>[] = [];
  private readonly clients = new Set<Redis>();
  private closed = false;

  constructor(
    private readonly options: RedisOptions,
    private readonly timeoutMs: number,
    private readonly onSwitch: () => void,
  ) {}

  open(): void {
    for (const address of this.options.sentinels ?? []) this.add(address);
  }

  /** The options with which ioredis finds the master. */
  masterOptions(): RedisOptions {
    return { ...this.options, sentinels: [...this.addresses], sentinelCommandTimeout: this.timeoutMs };
  }

  close(): void {
    this.closed = true;
    for (const client of this.clients) client.disconnect();
  }

  private add(address: Partial<SentinelAddress>): void {
    if (this.addresses.some(({ host, port }) => host === address.host && Number(port) === Number(address.port))) return;
    this.addresses.push(address);
    this.watch(address);
  }

  private watch(address: Partial<SentinelAddress>): void {
    if (this.closed) return;
    const { name, family, sentinelUsername: username, sentinelPassword: password, sentinelTLS: tls } = this.options;
    const client = new Redis({ port: 26379, family, ...address, username, password, tls, ...ONE_SHOT });
    this.clients.add(client);
    client.on('error', () => {});
    client.on('connect', () => client.stream.unref());
    client.on('end', () => {
      this.clients.delete(client);
      setTimeout(() => this.watch(address), RETRY_MS).unref();
    });
    client.on('message', (channel: string, text: string) => {
      const words = text.split(' ');
      if (channel === '+sentinel') {
        if (words[5] === name) this.learn(words[2], words[3]);
      } else if (words[0] === name) {
        this.addresses = [address, ...this.addresses.filter((other) => other !== address)];
        this.onSwitch();
      }
    });
    this.subscribe(client).catch(() => client.disconnect());
  }

  private async subscribe(client: Redis): Promise<void> {
    await client.connect();
    const others = (await client.call('SENTINEL', 'SENTINELS', this.options.name!).catch(() => [])) as string[][];
    for (const fields of others) this.learn(fields[fields.indexOf('ip') + 1], fields[fields.indexOf('port') + 1]);
    await client.subscribe('+switch-master', '+sentinel');
  }

  private learn(host: string, port: string): void {
    const { natMap, updateSentinels } = this.options;
    if (updateSentinels !== false) this.add(translate(natMap, `${host}:${port}`) ?? { host, port: Number(port) });
  }
}

/** The address to dial for one that a server announced, if ioredis's `natMap` option has one. */
export function translate(
  natMap: RedisOptions['natMap'],
  announced: string,
): { host: string; port: number } | undefined {
  return (typeof natMap === 'function' ? natMap(announced) : natMap?.[announced]) ?? undefined;
}
