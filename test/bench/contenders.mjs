// Each library with its default settings, as a function that makes one decision and as a Nest app.
import 'reflect-metadata';
import { hash } from 'node:crypto';
import { once } from 'node:events';
import { Controller, Get, Module } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Cluster, Redis } from 'ioredis';
import { RateLimitModule, RateLimitService, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { RateLimiterRedis, RateLimiterRes } from 'rate-limiter-flexible';

// These two are CommonJS that requires Nest, which must have finished loading first.
const { ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
const { ThrottlerStorageRedisService } = await import('@nest-lab/throttler-storage-redis');

const HOUR_MS = 3_600_000;
/** The refill is slow, so that our keys stay in Redis for the whole run, as the peers' do. */
const numbers = (capacity) => ({ capacity, rate: 1, per: '1h' });

async function connect({ port, cluster, db }) {
  const client = cluster ? new Cluster([{ host: '127.0.0.1', port }]) : new Redis(port, '127.0.0.1', { db });
  await once(client, 'ready');
  return client;
}

function exitOnOutage(limiter) {
  setInterval(() => limiter.status === 'up' || process.exit(1), 20);
}

/** `decide` makes the call; `allowed` reads its result or its rejection. */
export const DECIDERS = {
  async buckets(work) {
    const module = RateLimitModule.forRoot({ redis: await connect(work) });
    const limiter = (await NestFactory.createApplicationContext(module, { logger: false })).get(RateLimitService);
    const limit = tokenBucket({ name: 'bench', ...numbers(work.capacity) });
    return {
      decide: (key) => limiter.consume(limit, key),
      allowed(decision) {
        if (decision instanceof Error || decision.degraded) throw new Error('A decision failed or was degraded');
        return decision.allowed;
      },
    };
  },
  async flexible(work) {
    const limiter = new RateLimiterRedis({ storeClient: await connect(work), points: work.capacity, duration: 3600 });
    return {
      decide: (key) => limiter.consume(key),
      allowed(result) {
        if (!(result instanceof RateLimiterRes)) throw result;
        return result.consumedPoints <= work.capacity;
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

const APPS = {
  none: async () => ({}),
  buckets: async (work) => ({
    imports: [RateLimitModule.forRoot({ redis: await connect(work) })],
    decorators: [TokenBucket(numbers(work.capacity))],
  }),
  async throttler(work) {
    const storage = new ThrottlerStorageRedisService(await connect(work));
    return {
      imports: [ThrottlerModule.forRoot({ throttlers: [{ limit: work.capacity, ttl: HOUR_MS }], storage })],
      providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
    };
  },
};

export async function serve(name, work) {
  const { decorators = [], ...metadata } = await APPS[name](work);
  class Hello {
    hello() {
      return { hello: 'world' };
    }
  }
  Reflect.decorate(
    [Get(), ...decorators],
    Hello.prototype,
    'hello',
    Object.getOwnPropertyDescriptor(Hello.prototype, 'hello'),
  );
  Controller()(Hello);
  class App {}
  Module({ ...metadata, controllers: [Hello] })(App);
  const app = await NestFactory.create(App, new FastifyAdapter(), { logger: false });
  await app.listen(0, '127.0.0.1');
  if (name === 'buckets') exitOnOutage(app.get(RateLimitService));
  return app.getHttpServer().address().port;
}
