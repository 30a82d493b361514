// npm run bench:queue: how much of a rate the queue uses, and what a waiting call costs in time and memory.
import 'reflect-metadata';
import { setImmediate as nextTurnOfTheLoop, setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { leakyBucket, ManualClock, RateLimitModule, RateLimitService } from 'nestjs-buckets';
import { RedisServer } from '../test/support/redis-server.mjs';
import { whenCalm } from './calm.mjs';
import { startDelay } from './delay.mjs';

const [ROUND_TRIP_MS, WARM_UP_MS, MEASURE_MS] = [5, 1000, 3000];

async function start(options) {
  const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
  return { app, limiter: app.get(RateLimitService) };
}

/** Offers `overload` times the rate. With more than twice, each call gives up after half a second. */
async function shareOfRate(redis, rate, overload) {
  const { app, limiter } = await start({ redis, prefix: String(Math.random()) });
  const limit = leakyBucket({ name: 'rate', capacity: 1, rate });
  const startedAt = performance.now();
  const isMeasured = (ms = performance.now() - startedAt) => ms >= WARM_UP_MS && ms < WARM_UP_MS + MEASURE_MS;
  let [offered, served] = [0, 0];
  for (let ms = 0; ms < WARM_UP_MS + MEASURE_MS; await sleep(1), ms = performance.now() - startedAt) {
    // The calls of one millisecond share a signal, or making signals would be the bound.
    const signal = overload > 2 ? AbortSignal.timeout(500) : undefined;
    for (; offered < (ms * rate * overload) / 1000; offered++) {
      limiter.acquire(limit, 'k', { signal }).then(
        () => (served += Number(isMeasured())),
        () => {},
      );
    }
  }
  await app.close();
  return served / ((rate * MEASURE_MS) / 1000);
}

/** The microseconds to add, cancel and serve one call while `size` wait, and the bytes that each takes. */
async function costs(size) {
  const clock = new ManualClock();
  const { app, limiter } = await start({ clock });
  const limit = leakyBucket({ name: 'long', capacity: 1, rate: 1 });
  const add = (i, signal) => limiter.acquire(limit, 'k', { maxWait: Infinity, group: i % 100, signal }).catch(() => {});
  const heap = () => (globalThis.gc(), process.memoryUsage().heapUsed);
  const timed = async (count, step) => {
    const startedAt = performance.now();
    for (let i = 0; i < count; i++) await (step(i), nextTurnOfTheLoop());
    return (((performance.now() - startedAt) * 1000) / count).toFixed(0);
  };
  const [before, count] = [heap(), 900];
  for (let i = 0; i < size - count; i++) add(i);
  await nextTurnOfTheLoop();
  const bytes = Math.round((heap() - before) / (size - count));
  const controllers = Array.from({ length: count }, () => new AbortController());
  const reason = new Error('cancelled');
  const times = [
    `add ${await timed(count, (i) => add(i, controllers[i].signal))}`,
    `cancel ${await timed(count, (i) => controllers[i].abort(reason))}`,
    `serve ${await timed(count, () => clock.advance(1000))}`,
  ];
  await app.close();
  return `${times.join(' µs, ')} µs, ${bytes} bytes each`;
}

const server = await RedisServer.start();
try {
  const redis = `redis://127.0.0.1:${await startDelay(server.port, ROUND_TRIP_MS)}`;
  for (const rate of [10, 200, 2000]) {
    for (const overload of [2, 10]) {
      const share = await whenCalm(() => shareOfRate(redis, rate, overload));
      console.log(`${rate} a second, ${overload} times that offered: ${(100 * share).toFixed(1)}% of the rate used`);
    }
  }
  // The first run is the warm-up.
  await costs(10_000);
  for (const size of [2000, 100_000]) console.log(`${size} waiting: ${await costs(size)}`);
} finally {
  await server.stop();
}
