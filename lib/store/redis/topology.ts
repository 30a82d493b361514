import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { within } from '../../core/within.js';
import { Connection } from './connection.js';
import type { RedisSettings } from './context.js';
import { bootError, describe, isCertificateError, isMistake, toError } from './errors.js';
import { BOOT_WAIT_MS, LONGEST_RETRY_MS } from './node.js';
import { translate } from './sentinels.js';

const LONGEST_DISCOVERY_MS = 10_000;

/**
 * Which master serves each slot. A short-lived ioredis client finds that out, so its address options all apply.
 * It carries none of our operations, because it would resend them.
 */
export class Topology {
  /** Why no node could be asked, as long as none has answered. */
  problem = 'no Cluster node answered';
  private owners: (string | undefined)[] = [];
  private knownNodes: string[] = [];
  /** The options of the nodes that the user listed, by address. They can hold TLS settings and a password. */
  private readonly seeds = new Map<string, RedisOptions>();
  private asksSeeds = true;
  private client: Cluster | undefined;
  private state: 'idle' | 'busy' | 'wanted again' | 'closed' = 'idle';

  /** @param isInDoubt While it is true, we keep asking. */
  constructor(
    private readonly template: Cluster,
    private readonly settings: RedisSettings,
    private readonly onChange: () => void,
    private readonly isInDoubt: () => boolean,
  ) {}

  /** Resolves once the slots are known, or no node tells. Rejects if the configuration is wrong. */
  async open(): Promise<void> {
    const found = this.run().then((mistake) => mistake ?? this.findCertificateError());
    const mistake = await within(BOOT_WAIT_MS, found).catch(() => undefined);
    if (mistake) throw bootError(mistake, this.optionsFor(':'));
  }

  ownerOf(slot: number): string | undefined {
    return this.owners[slot];
  }

  masters(): Set<string> {
    return new Set(this.owners.filter((owner) => owner !== undefined));
  }

  moved(slot: number, address: string): void {
    this.owners[slot] = address;
    this.refresh();
  }

  refresh(): void {
    if (this.state === 'idle') void this.run();
    else if (this.state === 'busy') this.state = 'wanted again';
  }

  /** The address to dial for one that a node announced. */
  translate(announced: string): string {
    const mapped = translate(this.template.options.natMap, announced);
    return mapped ? `${mapped.host}:${mapped.port}` : announced;
  }

  optionsFor(address: string): RedisOptions {
    const colon = address.lastIndexOf(':');
    const [firstSeed] = this.seeds.values();
    const shared = { ...firstSeed, ...this.template.options.redisOptions };
    return {
      ...shared,
      ...this.seeds.get(address),
      host: address.slice(0, colon),
      port: Number(address.slice(colon + 1)),
    };
  }

  close(): void {
    this.state = 'closed';
    this.client?.disconnect();
  }

  /** Gives the mistake in the configuration, if that is why it failed. */
  private async run(): Promise<Error | undefined> {
    this.state = 'busy';
    const errors: Error[] = [];
    const failure = await within(LONGEST_DISCOVERY_MS, this.discover(errors)).catch(toError);
    this.client?.disconnect();
    // The user's nodes may be gone, and so may all that we have learned. So after a failure we ask the other set.
    this.asksSeeds = this.knownNodes.length === 0 || (failure !== undefined && !this.asksSeeds);
    const mistake = failure && errors.find(isMistake);
    if (failure) this.problem = describe(mistake ?? errors[0] ?? failure, this.optionsFor(':'));
    setTimeout(() => this.rest(failure !== undefined), LONGEST_RETRY_MS).unref();
    return mistake;
  }

  /** ioredis does not say why it could not connect to a node, so we try the listed nodes ourselves. */
  private async findCertificateError(): Promise<Error | undefined> {
    if (this.knownNodes.length > 0) return undefined;
    const errors: Error[] = [];
    const tryNode = async (address: string): Promise<void> => {
      const connection = new Connection(this.optionsFor(address), '', BOOT_WAIT_MS);
      await connection.open().catch((error: Error) => errors.push(error));
      connection.end();
    };
    await Promise.all([...this.seeds.keys()].filter((address) => this.optionsFor(address).tls).map(tryNode));
    return errors.find(isCertificateError);
  }

  private rest(failed: boolean): void {
    if (this.state === 'closed') return;
    const isWanted = failed || this.state === 'wanted again' || this.knownNodes.length === 0 || this.isInDoubt();
    this.state = 'idle';
    if (isWanted) this.refresh();
  }

  private async discover(errors: Error[]): Promise<undefined> {
    const credentials = await this.settings.credentials?.();
    if (this.state === 'closed') return;
    const nodes = this.asksSeeds ? [] : this.knownNodes.map((address) => this.optionsFor(address));
    const client = (this.client = this.template.duplicate(nodes, {
      lazyConnect: true,
      enableReadyCheck: false,
      shardedSubscribers: false,
      slotsRefreshTimeout: Math.max(3 * this.settings.timeoutMs, LONGEST_RETRY_MS),
      clusterRetryStrategy: () => null,
      // A newer server would log CLIENT SETINFO as a command that the ACL denies.
      redisOptions: { ...this.template.options.redisOptions, disconnectTimeout: 0, disableClientInfo: true },
    }));
    client.on('error', () => {});
    client.on('node error', (error: Error) => errors.push(error));
    client.on('+node', ({ options }: Redis) => {
      if (this.asksSeeds && client.slots.length === 0)
        this.seeds.set(`${options.host}:${options.port}`, { ...options });
      // Here, because a password in a node's address would win over one in `redisOptions`.
      Object.assign(options, credentials);
    });
    await client.connect();

    const owners = Array.from(client.slots, (addresses) => addresses?.[0]);
    const hasChanged = owners.join() !== this.owners.join();
    this.owners = owners;
    this.knownNodes = [...new Set(client.slots.flat())];
    if (hasChanged) this.onChange();
  }
}
