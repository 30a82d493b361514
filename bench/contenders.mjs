// Each library, as a function that makes one decision and as a Nest app.
import 'reflect-metadata';
import { hash } from 'node:crypto';
import { once } from 'node:events';
import fastifyRateLimit from '@fastify/rate-limit';
import { Controller, Get, Module, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Cluster, Redis } from 'ioredis';
import {
  ConcurrencyLimit,
  concurrencyLimit,
  quota,
  RateLimitModule,
  RateLimitService,
  slidingWindow,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { RateLimiterMemory, RateLimiterRedis, RateLimiterRes } from 'rate-limiter-flexible';

// These two are CommonJS that requires Nest, which must have finished loading first.
const { ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
const { ThrottlerStorageRedisService } = await import('@nest-lab/throttler-storage-redis');

const HOUR_MS = 3_600_000;
/** The refill is slow, so that our keys stay in Redis for the whole run, as the peers' do. */
const numbers = (capacity) => ({ capacity, rate: 1, per: '1h' });

const LIMITS = {
  token: ({ capacity, limitOptions }) => tokenBucket({ name: 'bench', ...numbers(capacity), ...limitOptions }),
  window: ({ capacity, per }) => slidingWindow({ name: 'bench', capacity, per }),
  quota: ({ capacity }) => quota({ name: 'bench', capacity, per: 'month' }),
  concurrency: ({ capacity }) => concurrencyLimit({ name: 'bench', capacity }),
};

async function connect({ port, cluster, pipelined = false }) {
  const options = { enableAutoPipelining: pipelined };
  const client = cluster ? new Cluster([{ host: '127.0.0.1', port }], options) : new Redis(port, '127.0.0.1', options);
  await once(client, 'ready');
  return client;
}

async function ourModule(work) {
  const store = work.inMemory ? {} : { redis: await connect(work), prefix: work.prefix };
  return RateLimitModule.forRoot({ ...store, ...work.moduleOptions });
}

/** One override is for everyone, and the others are for the keys of the load. */
async function overrideEveryKey(limiter, limit, { capacity, keys }) {
  const larger = { capacity: 2 * capacity };
  await limiter.override(limit, larger);
  for (let i = 1; i < keys; i++) await limiter.override(limit, larger, { key: `user:${i}` });
}

/** An answer over HTTP does not say whether it was degraded. An outage lasts longer than this interval. */
function exitOnOutage(limiter) {
  setInterval(() => limiter.status === 'up' || process.exit(1), 50);
}

/** `decide` makes the call; `allowed` reads its result or its rejection. */
export const DECIDERS = {
  async buckets(work) {
    const app = await NestFactory.createApplicationContext(await ourModule(work), { logger: false });
    const limiter = app.get(RateLimitService);
    const limit = LIMITS[work.kind ?? 'token'](work);
    if (work.isOverridden) await overrideEveryKey(limiter, limit, work);
    const run = (key) => limiter.run({ limit, key }, ([usage]) => usage.decision);
    return {
      decide: work.kind === 'concurrency' ? run : (key) => limiter.consume(limit, key),
      allowed(decision) {
        if (decision instanceof Error || decision.degraded) throw new Error('A decision failed or was degraded');
        return decision.allowed;
      },
    };
  },
  none: async () => ({ decide: async (key) => ({ key }), allowed: () => true }),
  async flexible(work) {
    const options = {
      points: work.capacity,
      duration: 3600,
      ...(work.cached && { inMemoryBlockOnConsumed: work.capacity }),
    };
    const limiter = work.inMemory
      ? new RateLimiterMemory(options)
      : new RateLimiterRedis({ storeClient: await connect(work), ...options });
    return {
      decide: (key) => limiter.consume(key),
      allowed(result) {
        if (!(result instanceof RateLimiterRes)) throw result;
        // A refusal from its cache says that nothing was consumed.
        return result.consumedPoints > 0 && result.consumedPoints <= work.capacity;
      },
    };
  },
  async throttler(work) {
    const storage = new ThrottlerStorageRedisService(await connect(work));
    // Its guard hashes keys. That counts for its memory, but is not held against its speed.
    const stored = work.fill ? (key) => hash('sha256', key) : (key) => key;
    return {
      decide: (key) => storage.increment(stored(key), HOUR_MS, work.capacity, HOUR_MS, 'default'),
      allowed(result) {
        if (result instanceof Error) throw result;
        return !result.isBlocked;
      },
    };
  },
};

const namesOf = (work) => (work.stacked ? ['burst', 'hourly', 'daily'] : ['default']);
const userOf = (req) => req.user.id;

function decoratorsFor({ kind, capacity, stacked, limitOptions }) {
  if (kind === 'concurrency') return [ConcurrencyLimit({ capacity })];
  if (!stacked) return [TokenBucket({ ...numbers(capacity), ...limitOptions })];
  return namesOf({ stacked }).map((name) => TokenBucket({ name, ...numbers(capacity), key: userOf }));
}

const APPS = {
  none: async () => ({}),
  buckets: async (work) => ({
    imports: [await ourModule(work)],
    decorators: decoratorsFor(work),
  }),
  async throttler(work) {
    const storage = new ThrottlerStorageRedisService(await connect(work));
    const throttlers = namesOf(work).map((name) => ({ name, limit: work.capacity, ttl: HOUR_MS }));
    return {
      imports: [ThrottlerModule.forRoot({ throttlers, storage, ...(work.stacked && { getTracker: userOf }) })],
      decorators: [UseGuards(ThrottlerGuard)],
    };
  },
  async plugin(work) {
    const options = { redis: await connect(work), max: work.capacity, timeWindow: HOUR_MS };
    return { prepare: (app) => app.register(fastifyRateLimit, options) };
  },
};

let requests = 0;
const authGuard = {
  canActivate(context) {
    context.switchToHttp().getRequest().user = { id: `user:${requests++ % 1000}` };
    return true;
  },
};

export async function serve(name, work) {
  const { decorators = [], prepare, ...metadata } = await APPS[name](work);
  class Hello {
    hello() {
      return { hello: 'world' };
    }
  }
  Reflect.decorate(
    [Get(), ...decorators, ...(work.stacked ? [UseGuards(authGuard)] : [])],
    Hello.prototype,
    'hello',
    Object.getOwnPropertyDescriptor(Hello.prototype, 'hello'),
  );
  Controller()(Hello);
  class App {}
  Module({ ...metadata, controllers: [Hello] })(App);
  const app = await NestFactory.create(App, new FastifyAdapter(), { logger: false });
  await prepare?.(app);
  await app.listen(0, '127.0.0.1');
  if (name === 'buckets') exitOnOutage(app.get(RateLimitService));
  return app.getHttpServer().address().port;
}
