import type { Cluster, Redis } from 'ioredis';
import { MemoryStore } from './memory.store.js';
import { type OutageSettings, OutageStore } from './outage.store.js';
import { ClusterStore } from './redis/cluster.store.js';
import type { RedisSettings } from './redis/link.js';
import { RedisStore } from './redis/redis.store.js';
import { RefusalCacheStore } from './refusal-cache.store.js';
import { SplitStore } from './split.store.js';
import type { HealthListener, Store } from './store.js';

export interface StoreSettings extends OutageSettings, RedisSettings {
  readonly redis: Redis | Cluster | undefined;
}

/** Stacks the stores that the settings call for. Nothing connects until `open`. */
export function createStore(settings: StoreSettings, onHealth: HealthListener): Store {
  const { redis, clock } = settings;
  if (redis === undefined) return new MemoryStore(clock);

  // We apply the client's own key prefix, as slots are worked out from whole keys.
  const redisSettings = { ...settings, prefix: `${redis.options.keyPrefix ?? ''}${settings.prefix}:` };
  if (!redis.isCluster) {
    const server = new RedisStore((redis as Redis).options, redisSettings);
    return new RefusalCacheStore(new OutageStore(server, settings, onHealth), clock);
  }
  const cluster = new ClusterStore(redis as Cluster, redisSettings);
  return new RefusalCacheStore(new SplitStore(new OutageStore(cluster, settings, onHealth), cluster.slotOf), clock);
}
