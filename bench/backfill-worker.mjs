import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import Bottleneck from 'bottleneck';
import { Redis } from 'ioredis';
import { leakyBucket, RateLimitModule, RateLimitService, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { PROVIDER } from './backfill.mjs';

const { pacer, port, url } = JSON.parse(process.argv[2]);
const per = `${PROVIDER.windowMs}ms`;
const rate = 0.98 * PROVIDER.calls;

async function ours(limit) {
  const module = RateLimitModule.forRoot({ redis: { host: '127.0.0.1', port } });
  const limiter = (await NestFactory.createApplicationContext(module, { logger: false })).get(RateLimitService);
  return (work, isUrgent) => limiter.run({ limit, key: 'k' }, work, { maxWait: Infinity, priority: Number(isUrgent) });
}

const PACERS = {
  bucketsWindow: () =>
    ours(slidingWindow({ name: 'provider', capacity: PROVIDER.calls, per: `${PROVIDER.windowMs + 100}ms` })),
  bucketsEven: () => ours(leakyBucket({ name: 'provider', capacity: 1, rate, per })),
  // The capacity is part of what one window can get, so it comes off the rate.
  bucketsReserved: () => ours(tokenBucket({ name: 'provider', capacity: 31, reserved: 30, rate: rate - 30, per })),
  async bottleneck() {
    const connection = new Bottleneck.IORedisConnection({ client: new Redis(port, '127.0.0.1') });
    const limiter = new Bottleneck({ id: 'provider', connection, minTime: PROVIDER.windowMs / rate });
    await limiter.ready();
    return (work, isUrgent) => limiter.schedule({ priority: isUrgent ? 0 : 5 }, work);
  },
};

const schedule = await PACERS[pacer]();
const call = async () => (await fetch(url, { method: 'POST' })).arrayBuffer();

/** Each backfill has 20 calls under way, as a pool of workers would. The urgent calls all start at once. */
process.on('message', async ({ calls, isUrgent }) => {
  const startedAt = performance.now();
  const work = async () => {
    while (calls-- > 0) await schedule(call, isUrgent);
  };
  await Promise.all(Array.from({ length: isUrgent ? calls : 20 }, work));
  process.send(performance.now() - startedAt);
});
process.on('disconnect', () => process.exit());
// The first fetch loads its code, which is slow.
await fetch(url);
process.send('ready');
