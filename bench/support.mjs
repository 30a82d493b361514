// npm run bench:support. Lists and resets a million callers, and says what that costs the process and Redis.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { quota, RateLimitModule, RateLimitService } from 'nestjs-buckets';
import { RedisServer } from '../test/support/redis-server.mjs';

const CALLERS = 1_000_000;
const AT_ONCE = 1000;
const HEAP_EVERY = 100_000;
const limit = quota({ name: 'calls', capacity: 1000, per: 'year', showKeys: true });

async function withLimiter(redis, work) {
  const module = RateLimitModule.forRoot({ redis: redis.url, definitions: [limit] });
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  await work(app.get(RateLimitService));
  await app.close();
}

function heapMegabytes() {
  globalThis.gc();
  return process.memoryUsage().heapUsed / 1e6;
}

/**
 * Prints how long the work took, and how long Redis spent on one script meanwhile. Redis measures that by the clock, so
 * its longest time includes any moment in which the machine ran something else.
 */
async function measure({ admin }, title, work) {
  await admin.config('SET', 'slowlog-log-slower-than', 1000, 'slowlog-max-len', 100_000);
  await admin.slowlog('RESET');
  await admin.config('RESETSTAT');
  const start = performance.now();
  const details = await work();
  const seconds = (performance.now() - start) / 1000;

  const slowCommands = await admin.slowlog('GET', 100_000);
  const longestMicros = slowCommands.reduce((longest, [, , micros]) => Math.max(longest, micros), 1000);
  const percentiles = (await admin.info('latencystats')).matchAll(/usec_eval(?:sha)?:.*p99\.9=(?<micros>[\d.]+)/g);
  const usualMicros = Math.max(...[...percentiles].map(({ groups }) => Number(groups.micros)));
  console.log(
    `${title}: ${details}, in ${seconds.toFixed(1)} s. Redis was held for ${(usualMicros / 1000).toFixed(1)} ms ` +
      `at the 99.9th percentile, and ${(longestMicros / 1000).toFixed(1)} ms at most`,
  );
}

async function fill(limiter) {
  for (let first = 0; first < CALLERS; first += AT_ONCE) {
    await Promise.all(Array.from({ length: AT_ONCE }, (_, i) => limiter.consume(limit, `customer ${first + i}`)));
  }
}

async function list(limiter) {
  const heaps = [];
  let count = 0;
  for await (const { key } of limiter.callers(limit)) {
    if (!key) throw new Error('A caller has no key');
    if (count % HEAP_EVERY === 0) heaps.push(heapMegabytes());
    count++;
  }
  if (count < CALLERS) throw new Error(`Only ${count} callers were listed`);
  return `${count} callers, with a heap of ${Math.min(...heaps).toFixed(0)} to ${Math.max(...heaps).toFixed(0)} MB`;
}

const redis = await RedisServer.start();
try {
  await withLimiter(redis, fill);
  // In another app, which remembers none of them.
  await withLimiter(redis, async (limiter) => {
    await measure(redis, 'callers', () => list(limiter));
    await measure(redis, 'resetAll', async () => `${await limiter.resetAll(limit)} callers`);
  });
} finally {
  await redis.stop();
}
