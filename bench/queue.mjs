// npm run bench:queue: how much of a rate the queue uses, what a waiting call costs, and whether it has cliffs.
import 'reflect-metadata';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setImmediate as nextTurnOfTheLoop, setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import {
  concurrencyLimit,
  leakyBucket,
  ManualClock,
  RateLimitModule,
  RateLimitService,
  slidingWindow,
} from 'nestjs-buckets';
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
  // The queue looks at the new calls in small steps.
  await sleep(1000);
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

const full = slidingWindow({ name: 'full', capacity: 1, per: '1h' });
const slots = concurrencyLimit({ name: 'slots', capacity: 1 });
const other = slidingWindow({ name: 'other', capacity: 1000, per: '1h' });
const overrideMany = async (limiter, limit, optionsOf) => {
  for (let i = 0; i < 1000; i++) await limiter.override(limit, { per: `${3600 + i}s` }, optionsOf(i));
};
const makeRoom = (limiter) => limiter.override(full, { capacity: 1e9 });

/** Each call waits for `full`. A mix says how the calls differ, and how their waits end. */
const MIXES = {
  'one lane, served': { end: makeRoom },
  'a priority each, timed out': { optionsOf: (i) => ({ priority: i, maxWait: '4s' }), limit: slots },
  'a group each, aborted at once': { optionsOf: (i, signal) => ({ group: i, signal }), end: (_, stop) => stop.abort() },
  '100 groups, 7 priorities, blocked': {
    optionsOf: (i) => ({ group: i % 100, priority: i % 7, maxWait: '1h' }),
    limit: slots,
    end: (limiter) => limiter.block(slots, 'k', '2h'),
  },
  'a second limit with a key each, served': { secondOf: (i) => ({ limit: other, key: i }), end: makeRoom },
  '2,000 overrides, then served': {
    optionsOf: (i) => ({ group: i % 100, priority: i % 7 }),
    async end(limiter) {
      await overrideMany(limiter, other, (key) => ({ key }));
      await overrideMany(limiter, full, () => ({}));
      await makeRoom(limiter);
    },
  },
};

/** The CPU time for `size` calls to come, wait and end, and the longest time that the event loop stood. */
async function cliff({ limit = full, optionsOf, secondOf, end }, size) {
  const { app, limiter } = await start({});
  const stop = new AbortController();
  const first = { limit, key: 'k' };
  const holder = {};
  const held = limiter.run(first, () => new Promise((resolve) => (holder.resolve = resolve)));
  globalThis.gc();
  const delays = monitorEventLoopDelay({ resolution: 5 });
  delays.enable();
  const before = process.cpuUsage();
  let waiting = size;
  const onEnd = () => waiting--;
  for (let i = 0; i < size; i++) {
    const options = { maxWait: Infinity, ...optionsOf?.(i, stop.signal) };
    limiter.run(secondOf ? [first, secondOf(i)] : first, () => {}, options).then(onEnd, onEnd);
    if (i % 500 === 0) await nextTurnOfTheLoop();
  }
  await end?.(limiter, stop);
  while (waiting > 0) await sleep(10);
  const { user, system } = process.cpuUsage(before);
  delays.disable();
  holder.resolve();
  await held;
  await app.close();
  return { cpuMs: Math.round((user + system) / 1000), stoodMs: Math.round(delays.max / 1e6) };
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
  await cliff(MIXES['one lane, served'], 10_000);
  for (const [name, mix] of Object.entries(MIXES)) {
    const few = await cliff(mix, 10_000);
    const many = await cliff(mix, 100_000);
    console.log(`${name}: ${few.cpuMs} ms for 10,000, ${many.cpuMs} ms for 100,000; the loop stood ${many.stoodMs} ms`);
  }
} finally {
  await server.stop();
}
