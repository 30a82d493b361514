import type { Cluster, RedisOptions } from 'ioredis';
import { bootError, describe, isMistake } from './errors.js';
import { BOOT_PATIENCE_MS, RETRY_EVERY_MS } from './link.js';

/** Which master serves each slot. ioredis finds that out; it carries none of our charges. */
export class Topology {
  /** Why no node could be asked, as long as none has answered. */
  problem = 'no Cluster node answered';
  private readonly cluster: Cluster;
  private owners: (string | undefined)[] = [];

  constructor(template: Cluster, timeoutMs: number, onChange: () => void) {
    this.cluster = template.duplicate([], {
      lazyConnect: true,
      enableReadyCheck: false,
      shardedSubscribers: false,
      slotsRefreshTimeout: Math.max(timeoutMs, RETRY_EVERY_MS),
      clusterRetryStrategy: () => RETRY_EVERY_MS,
      redisOptions: { ...template.options.redisOptions, disconnectTimeout: 0 },
    });
    this.cluster.on('error', () => {});
    let lastMap = '';
    this.cluster.on('refresh', () => {
      this.owners = Array.from(this.cluster.slots, (nodes) => nodes?.[0]);
      // It is refreshed twice a second while a master is down, mostly to no news.
      const map = this.owners.join();
      if (map !== lastMap) onChange();
      lastMap = map;
    });
  }

  /** Resolves once the slots are known, or no node tells; rejects if the configuration is wrong. */
  open(): Promise<void> {
    return new Promise((resolve, reject) => {
      const deadline = setTimeout(resolve, BOOT_PATIENCE_MS);
      this.cluster.on('node error', (error: Error) => {
        this.problem = describe(error, this.cluster.options.redisOptions ?? {});
        if (isMistake(error)) reject(bootError(this.problem));
      });
      const done = (): void => resolve(clearTimeout(deadline));
      this.cluster.connect().then(done, done);
    });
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
    if (this.cluster.status === 'ready') this.cluster.refreshSlotsCache();
  }

  /** The address to dial for one that a node announced. */
  translate(announced: string): string {
    const { natMap } = this.cluster.options;
    const mapped = typeof natMap === 'function' ? natMap(announced) : natMap?.[announced];
    return mapped ? `${mapped.host}:${mapped.port}` : announced;
  }

  optionsFor(address: string): RedisOptions {
    const colon = address.lastIndexOf(':');
    return {
      ...this.cluster.options.redisOptions,
      host: address.slice(0, colon),
      port: Number(address.slice(colon + 1)),
    };
  }

  close(): void {
    this.cluster.disconnect();
  }
}
