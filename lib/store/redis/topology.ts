import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { within } from '../../core/within.js';
import { addressText, mappedAddress, parseAddress } from './address.js';
import { Connection, NO_PREFIX } from './connection.js';
import type { RedisSettings } from './context.js';
import { bootError, isCertificateError, isMisconfiguration, safeMessage, toError } from './errors.js';
import { BOOT_WAIT_MS, LONGEST_RETRY_MS } from './node.js';

const LONGEST_DISCOVERY_MS = 10_000;
/** One node may take this many times the timeout to list the slots. */
const TIMEOUTS_PER_NODE = 3;

export interface TopologyOwner {
  /** A slot has another master than before. */
  onChange(): void;
  /** While this is true, we keep asking the Cluster. */
  isInDoubt(): boolean;
}

/**
 * Knows which master serves each slot of a Cluster. In a *discovery*, a short-lived copy of the app's ioredis client
 * finds that out, so all its address options apply. That client carries none of our operations, because it would resend them.
 */
export class Topology {
  /** Why no node could be asked, as long as none has answered. */
  problem = 'no Cluster node answered';
  /** For each slot, the address of its master. */
  private owners: (string | undefined)[] = [];
  /** The addresses of all the masters and replicas in the last discovery. */
  private knownNodes: string[] = [];
  /** The options of the nodes that the user listed, by address. They can hold TLS settings and a password. */
  private readonly seeds = new Map<string, RedisOptions>();
  /** Whether the next discovery asks the seeds. Otherwise it asks the known nodes. */
  private asksSeeds = true;
  private client: Cluster | undefined;
  /** We are busy during a discovery and for a pause after it, which keeps discoveries apart. */
  private state: 'idle' | 'busy' | 'wanted again' | 'closed' = 'idle';

  constructor(
    private readonly template: Cluster,
    private readonly settings: RedisSettings,
    private readonly owner: TopologyOwner,
  ) {}

  /** Resolves once the slots are known, or no node has told us in time. Rejects if the configuration is wrong. */
  async open(): Promise<void> {
    const firstResult = this.discover().then((error) => error ?? this.findCertificateError());
    const misconfiguration = await within(BOOT_WAIT_MS, firstResult).catch(() => undefined);
    if (misconfiguration) throw bootError(misconfiguration, this.sharedOptions);
  }

  ownerOf(slot: number): string | undefined {
    return this.owners[slot];
  }

  masters(): Set<string> {
    return new Set(this.owners.filter((owner) => owner !== undefined));
  }

  /** A node has answered MOVED. Other slots have probably moved too, so we also start a discovery. */
  noteMove(slot: number, address: string): void {
    this.owners[slot] = address;
    this.refresh();
  }

  /** Starts a discovery, now or after the one that is running. */
  refresh(): void {
    if (this.state === 'idle') void this.discover();
    else if (this.state === 'busy') this.state = 'wanted again';
  }

  /** The address to dial for one that a node announced. */
  addressToDial(announced: string): string {
    const mapped = mappedAddress(this.template.options.natMap, announced);
    return mapped ? addressText(mapped) : announced;
  }

  optionsFor(address: string): RedisOptions {
    return { ...this.sharedOptions, ...this.seeds.get(address), ...parseAddress(address) };
  }

  close(): void {
    this.state = 'closed';
    this.client?.disconnect();
  }

  /** A node that the user has not listed gets the password and the TLS settings of the first one that is listed. */
  private get sharedOptions(): RedisOptions {
    const [firstSeed] = this.seeds.values();
    return { ...firstSeed, ...this.template.options.redisOptions };
  }

  private get knowsNodes(): boolean {
    return this.knownNodes.length > 0;
  }

  /** Runs one discovery. If that fails because of a wrong setting, it resolves with that error. */
  private async discover(): Promise<Error | undefined> {
    this.state = 'busy';
    const nodeErrors: Error[] = [];
    const slotsRead = this.readSlots((error) => nodeErrors.push(error));
    const failure = await within(LONGEST_DISCOVERY_MS, slotsRead).catch(toError);
    this.client?.disconnect();

    const hasFailed = failure !== undefined;
    // The seeds may be gone, and so may all the nodes that we know. So after a failure we ask the other set.
    if (!this.knowsNodes) this.asksSeeds = true;
    else if (hasFailed) this.asksSeeds = !this.asksSeeds;
    else this.asksSeeds = false;

    setTimeout(() => this.endPause(hasFailed), LONGEST_RETRY_MS).unref();
    if (!hasFailed) return undefined;

    const misconfiguration = nodeErrors.find(isMisconfiguration);
    this.problem = safeMessage(misconfiguration ?? nodeErrors[0] ?? failure, this.sharedOptions);
    return misconfiguration;
  }

  private endPause(hasFailed: boolean): void {
    if (this.state === 'closed') return;
    const needsAnother = hasFailed || this.state === 'wanted again' || !this.knowsNodes || this.owner.isInDoubt();
    this.state = 'idle';
    if (needsAnother) this.refresh();
  }

  private async readSlots(onNodeError: (error: Error) => void): Promise<undefined> {
    const credentials = await this.settings.credentials?.();
    if (this.state === 'closed') return;

    const client = this.createClient();
    this.client = client;
    // `connect` rejects with the same errors.
    client.on('error', () => {});
    client.on('node error', onNodeError);
    client.on('+node', ({ options }: Redis) => {
      // The nodes that ioredis adds before it knows any slot are those that it was given.
      const isSeed = this.asksSeeds && client.slots.length === 0;
      if (isSeed) this.seeds.set(addressText(options), { ...options });
      // We set the credentials here, because a password in a node's address would win over one in `redisOptions`.
      Object.assign(options, credentials);
    });
    await client.connect();

    // For each slot, ioredis lists the master and then its replicas.
    const owners = Array.from(client.slots, (addresses) => addresses?.[0]);
    const hasChanged = owners.join() !== this.owners.join();
    this.owners = owners;
    this.knownNodes = [...new Set(client.slots.flat())];
    if (hasChanged) this.owner.onChange();
  }

  private createClient(): Cluster {
    // With an empty list, `duplicate` uses the nodes of the template.
    const nodes = this.asksSeeds ? [] : this.knownNodes.map((address) => this.optionsFor(address));
    return this.template.duplicate(nodes, {
      lazyConnect: true,
      enableReadyCheck: false,
      shardedSubscribers: false,
      slotsRefreshTimeout: Math.max(TIMEOUTS_PER_NODE * this.settings.timeoutMs, LONGEST_RETRY_MS),
      clusterRetryStrategy: () => null,
      // A newer server would log CLIENT SETINFO as a command that the ACL denies.
      redisOptions: { ...this.template.options.redisOptions, disconnectTimeout: 0, disableClientInfo: true },
    });
  }

  /** ioredis does not say why it could not connect to a node, so we try the seeds that use TLS ourselves. */
  private async findCertificateError(): Promise<Error | undefined> {
    if (this.knowsNodes) return undefined;

    const errors: Error[] = [];
    const tryToConnect = async (options: RedisOptions): Promise<void> => {
      const connection = new Connection(options, NO_PREFIX, BOOT_WAIT_MS);
      await connection.open().catch((error: Error) => errors.push(error));
      connection.end();
    };
    const seeds = [...this.seeds.keys()].map((address) => this.optionsFor(address));
    await Promise.all(seeds.filter(({ tls }) => tls).map(tryToConnect));
    return errors.find(isCertificateError);
  }
}
