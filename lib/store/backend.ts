import type { Cluster, Redis } from 'ioredis';
import type { ModuleSettings } from '../config/module-options.js';
import type { Callers } from '../core/callers.js';
import type { Directory } from './directory.js';
import { LeaseKeeperStore } from './lease-keeper.store.js';
import { MemoryDirectory } from './memory/memory-directory.js';
import { MemoryStore } from './memory/memory.store.js';
import { FallbackStore } from './outage/fallback.store.js';
import { Notices } from './outage/notices.js';
import { ClusterStore } from './redis/cluster.store.js';
import { RedisContext } from './redis/context.js';
import { OverrideStorage } from './redis/override-storage.js';
import { RedisDirectory } from './redis/redis-directory.js';
import { ShownKeyStorage } from './redis/shown-key-storage.js';
import { ShownKeys } from './redis/shown-keys.js';
import { SingleStore } from './redis/single.store.js';
import { StatsStorage } from './redis/stats-storage.js';
import { RefusalCacheStore } from './refusal-cache.store.js';
import type { RemoteListener } from './remote-store.js';
import { SplitStore } from './split.store.js';
import type { Store } from './store.js';
import { TolerantStore } from './tolerance/tolerant.store.js';

export type BackendListener = Pick<RemoteListener, 'onHealth' | 'onOverrides' | 'onIdle' | 'onProblem' | 'onRoundTrip'>;

/** The stores that the settings call for, stacked on each other. Nothing connects until `open`. */
export interface Backend {
  /** The outermost store. */
  readonly store: Store;
  /** Stands for this process, as the owner of its leases and of its claims. */
  readonly ownerId: number;
  /** The innermost store, if that is in this process. */
  readonly memory?: MemoryStore;
  readonly directory: Directory;
  // These three are how processes share things, so only Redis has them.
  readonly overrides?: OverrideStorage;
  readonly notices?: Notices;
  readonly stats?: StatsStorage;
  /** The store's time, in milliseconds since 1970. */
  now(): number;
  /** Rejects only for a mistake in the configuration. */
  open(): Promise<void>;
  /** Ends any idle time. Resolves after the next `onOverrides`, or at once if Redis is known to be down. */
  wake(): Promise<void>;
  close(): Promise<void>;
}

export function createBackend(settings: ModuleSettings, callers: Callers, listener: BackendListener): Backend {
  return settings.redis ? inRedis(settings.redis, settings, listener) : inMemory(settings, callers);
}

function inMemory({ clock }: ModuleSettings, callers: Callers): Backend {
  const memory = new MemoryStore(clock);
  const leases = new LeaseKeeperStore(memory, clock);
  return {
    store: leases,
    ownerId: leases.lease,
    memory,
    directory: new MemoryDirectory(memory, callers),
    now: () => clock.now() + clock.epochOffset(clock.now()),
    open: async () => {},
    wake: async () => {},
    async close() {
      await leases.close();
      memory.clear();
    },
  };
}

/** An operation passes the tolerant store, the refusal cache, the split store, the lease keeper and the fallback. */
function inRedis(client: Redis | Cluster, settings: ModuleSettings, listener: BackendListener): Backend {
  const { clock } = settings;
  // We apply the client's own key prefix ourselves, because a Cluster slot depends on the whole key.
  const prefix = `${client.options.keyPrefix ?? ''}${settings.prefix}:`;

  // Redis reports to the stores above it. They are all made below, before anything connects.
  const remoteListener: RemoteListener = {
    ...listener,
    onHealth(outageCause) {
      // In a Cluster, one master may be back while another is still down.
      if (!outageCause || client.isCluster) void fallback.catchUp.sendAll();
      if (!outageCause) leases.renewAll();
      listener.onHealth(outageCause);
    },
    onAnswer(outcomes, now) {
      fallback.record(outcomes, now);
      refusals.record(outcomes);
      tolerant.record(outcomes);
      shownKeys.record(outcomes, now);
    },
    onDataLost(loss) {
      fallback.recovery.begin(loss);
      shownKeys.forgetAll();
    },
    onDataCleared(isAffected) {
      void fallback.lastSeen.forget(isAffected);
      shownKeys.forgetAll();
    },
    onOverrides(version, dataWasLost) {
      listener.onOverrides(version, dataWasLost);
      void notices.follow(version);
    },
  };

  const context = new RedisContext({ ...settings, prefix }, remoteListener);
  const redis = client.isCluster
    ? new ClusterStore(client as Cluster, context)
    : new SingleStore((client as Redis).options, context);
  const fallback = new FallbackStore(redis, clock, settings.onOutage);
  const leases = new LeaseKeeperStore(fallback, clock);
  const split = new SplitStore(
    leases,
    (id) => redis.groupOf(id),
    (outcomes) => refusals.record(outcomes),
  );
  const refusals: RefusalCacheStore = new RefusalCacheStore(split, clock);
  const tolerant = new TolerantStore(refusals, redis, clock);
  const shownKeys = new ShownKeys(new ShownKeyStorage(redis, clock), fallback.lastSeen, listener.onProblem);
  const notices = new Notices(new OverrideStorage(redis, 'notices'), fallback.lastSeen, fallback, redis);

  return {
    store: tolerant,
    ownerId: leases.lease,
    directory: new RedisDirectory(redis, prefix, shownKeys, () => tolerant.payAll()),
    overrides: new OverrideStorage(redis, 'overrides'),
    notices,
    stats: new StatsStorage(redis),
    now: () => redis.now(),
    open: () => redis.open(),
    wake: () => redis.wake(),
    async close() {
      await tolerant.close();
      await leases.close();
      await fallback.catchUp.sendAll();
      await shownKeys.close();
      await redis.close();
      fallback.clear();
    },
  };
}
