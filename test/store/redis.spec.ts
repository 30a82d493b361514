import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { Redis } from 'ioredis';
import { leakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import {
  admitted,
  atOnce,
  cleanUp,
  inTurn,
  ourLogs,
  settled,
  sharedRedis,
  stall,
  startService,
} from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startProcesses } from '../support/processes.js';

const redis = sharedRedis();
const daily = (capacity, name = 'daily') => tokenBucket({ name, capacity, rate: 1, per: '1d' });

async function start(more = {}) {
  const options = { ...redis.options(), ...more };
  const { app, limiter } = await startService(options);
  const { admin } = redis.server;
  await admin.config('RESETSTAT');
  const keys = () => redis.server.callerKeys(options.prefix);
  return { app, limiter, admin, options, keys, scriptCalls: async () => (await redis.server.scriptStats()).calls };
}

describe('across processes', () => {
  test('four that race with 2,000 calls admit exactly the capacity', async () => {
    const callInEach = await startProcesses(4, redis.options());
    const decisions = await callInEach(500, 'consume', daily(100), 'k');
    expect([decisions.length, admitted(decisions)]).toEqual([2000, 100]);
    expect(decisions.some(({ degraded }) => degraded)).toBe(false);
  });

  test('10 jobs from two, paced at 5 a second, get turns 200 ms apart', async () => {
    const callInEach = await startProcesses(2, redis.options());
    const sentAt = Date.now();
    const turns = await callInEach(5, 'acquire', leakyBucket({ name: 'paced', capacity: 1, rate: 5 }), 'k');
    const times = turns.map(({ at }) => at - sentAt).sort((a, b) => a - b);
    times.forEach((time, i) => {
      expect(time).toBeGreaterThanOrEqual(i * 200 - 1);
      expect(time - times[0]).toBeLessThan(i * 200 + 150);
    });
  });
});

describe("on Redis's clock", () => {
  test('a drained bucket has exactly one token after 1.1 s: its key has not expired early', async () => {
    const { limiter } = await start();
    const limit = tokenBucket({ name: 'real', capacity: 10, rate: 1 });
    await limiter.consume(limit, 'k', 10);
    await sleep(1100);
    expect(admitted(await atOnce(10, () => limiter.consume(limit, 'k')))).toBe(1);
  });

  test('a caller who waits retryAfterMs is admitted, whether Redis or the process refused', async () => {
    const { limiter } = await start();
    const limit = tokenBucket({ name: 'real', capacity: 1, rate: 1, per: '30ms' });
    for (let round = 0; round < 20; round++) {
      const { retryAfterMs } = (await inTurn(2 + (round % 2), () => limiter.consume(limit, round))).at(-1)!;
      for (const due = performance.now() + retryAfterMs; performance.now() < due;);
      expect((await limiter.consume(limit, round)).allowed).toBe(true);
    }
  });

  test('a key lives as long as its bucket or its block, and then the memory comes back', async () => {
    const { limiter, admin, keys } = await start();
    await limiter.consume(daily(5), 'k', 2);
    const [key] = await keys();
    expect((await admin.pttl(key)) / 86_400_000).toBeCloseTo(2, 3);
    await limiter.block(daily(5), 'k', '3d');
    expect((await admin.pttl(key)) / 86_400_000).toBeCloseTo(3, 3);
    await limiter.reset(daily(5), 'k');
    await atOnce(2000, (i) => limiter.consume(tokenBucket({ name: 'brief', capacity: 5, rate: 10 }), i));
    await until(async () => (await keys()).length === 0);
  });
});

test('keys do not expire under a manual clock that stands still', async () => {
  const { limiter, admin, keys } = await start({ clock: new ManualClock() });
  const limit = tokenBucket({ name: 'brief', capacity: 1, rate: 1000 });
  await limiter.consume(limit, 'k');
  // On Redis's own clock, this key would live for about 100 ms.
  expect(await admin.pttl((await keys())[0])).toBeGreaterThan(3_600_000);
});

describe('the stored format', () => {
  // Released buckets must stay readable: these bytes may never change without a migration.
  const KEY = 'rl:{2UGIyF6THP2Nf1fE}aN5As_X9E';
  const PLAIN = 'b10000000000001040000000c585317a42fca9f1d24d62503f';
  const BLOCKED = 'b20000000000001040000000c585317a42fca9f1d24d62503f00000000004ced40';
  const limit = tokenBucket({ name: 'sms', capacity: 10, rate: 1 });
  const startAtFixedTime = () => start({ prefix: 'rl', clock: new ManualClock(1_800_000_000_000) });

  test('is written as documented, one key for a bucket', async () => {
    const { limiter, admin, keys } = await startAtFixedTime();
    await limiter.consume(limit, 'ada@example.com', 4);
    expect(await keys()).toEqual([KEY]);
    expect((await admin.getBuffer(KEY)).toString('hex')).toBe(PLAIN);
    await limiter.block(limit, 'ada@example.com', '1m');
    expect((await admin.getBuffer(KEY)).toString('hex')).toBe(BLOCKED);
  });

  test.each([
    [PLAIN, { allowed: true, remaining: 6 }],
    [BLOCKED, { reason: 'blocked', retryAfterMs: 60_000 }],
  ])('reads %s', async (value, expected) => {
    const { limiter, admin } = await startAtFixedTime();
    await admin.set(KEY, Buffer.from(value, 'hex'));
    expect(await limiter.peek(limit, 'ada@example.com')).toMatchObject(expected);
  });

  test("holds no caller's text, and lets none steer the hash tag", async () => {
    const { limiter, keys } = await start();
    for (const key of ['sk_live_secret', '}{tag}', 'x'.repeat(5000)]) await limiter.consume(daily(1, '{name}'), key);
    const shape = expect.stringMatching(/^[\w-]+:\{[\w-]{16}\}[\w-]{9}$/);
    expect(await keys()).toEqual([shape, shape, shape]);
  });

  const withDouble = (offset, value) => {
    const bytes = Buffer.from(BLOCKED, 'hex');
    bytes.writeDoubleLE(value, offset);
    return bytes;
  };
  test.each([
    ['a list', ['rpush', 'x']],
    ['text', ['set', 'x']],
    ['text of our length', ['set', 'x'.repeat(25)]],
    ['a level of NaN', ['set', withDouble(1, NaN)]],
    ['a negative level', ['set', withDouble(1, -1e9)]],
    ['a time of NaN', ['set', withDouble(9, NaN)]],
    ['a rate of 0', ['set', withDouble(17, 0)]],
    ['an endless block', ['set', withDouble(25, Infinity)]],
  ])('takes %s at a key for a new bucket, and serves the rest of the batch', async (_, [command, value]: any) => {
    const { limiter, admin, keys } = await start();
    await limiter.consume(daily(2), 'damaged');
    const [key] = await keys();
    await admin.multi().del(key)[command](key, value).exec();
    const decisions = await atOnce(9, (i) => limiter.consume(daily(2), ['before', 'damaged', 'after'][i % 3]));
    expect(decisions.map(({ remaining }) => remaining)).toEqual([1, 1, 1, 0, 0, 0, 0, 0, 0]);
    expect([admitted(decisions), limiter.status]).toEqual([6, 'up']);
  });
});

test('SCRIPT FLUSH between calls gives normal answers, charged once', async () => {
  const { limiter, admin } = await start();
  await limiter.consume(daily(1000), 'k');
  await admin.script('FLUSH');
  await atOnce(199, () => limiter.consume(daily(1000), 'k'));
  expect(await limiter.peek(daily(1000), 'k')).toMatchObject({ remaining: 800, degraded: false });
  expect(ourLogs()).toEqual([]);
});

test('a prefix outside ASCII is stored as UTF-8', async () => {
  const { limiter, keys } = await start({ prefix: 'größe-制限' });
  expect(admitted(await atOnce(3, () => limiter.consume(daily(2), 'k')))).toBe(2);
  expect(await keys()).toEqual([expect.stringMatching(/^größe-制限:\{.{16}\}.{9}$/)]);
});

test("a user's client lends its address and key prefix, and is left as it was", async () => {
  const client = new Redis(redis.server.url, { keyPrefix: 'app:', db: 3, enableAutoPipelining: true });
  cleanUp(() => client.disconnect());
  const before = { ...client.options };
  const { app, limiter } = await start({ redis: client, prefix: 'own' });
  await limiter.consume(daily(1), 'k');
  await app.close();
  expect(await client.keys('*')).toEqual(Array(3).fill(expect.stringMatching(/^app:own:/)));
  expect(client.options).toEqual(before);
});

describe('batching', () => {
  test('concurrent calls share script calls, and are decided in arrival order', async () => {
    const { limiter, scriptCalls } = await start();
    const decisions = await atOnce(641, () => limiter.consume(daily(1000), 'k'));
    expect(decisions.map(({ remaining }) => remaining)).toEqual(decisions.map((_, i) => 999 - i));
    // Batches double in size, up to 96.
    expect(await scriptCalls()).toBeLessThanOrEqual(8 + Math.ceil(640 / 96));
  });

  test('a batch reads the clock once, and writes each key once', async () => {
    const { limiter, admin, scriptCalls } = await start();
    await atOnce(61, (i) => limiter.consume(daily(1000), i % 3));
    const calls = await scriptCalls();
    expect(calls).toBeLessThan(10);
    const stats = await admin.info('commandstats');
    expect(stats).toContain(`cmdstat_time:calls=${calls},`);
    expect(Number(/cmdstat_psetex:calls=(\d+)/.exec(stats)![1])).toBeLessThanOrEqual(3 * calls);
  });

  test('a lone call is on its way before the event loop turns', async () => {
    const { limiter, admin, options } = await start({ clock: new ManualClock() });
    await limiter.peek(daily(1), 'k');
    await settled();
    const lone = limiter.consume(daily(1), 'k');
    stall(100);
    // A plain client writes at once, so it would overtake a call that was put off.
    expect(await admin.keys(`${options.prefix}:{????????????????}*`)).toHaveLength(1);
    expect((await lone).allowed).toBe(true);
  });
});

describe('the refusal cache', () => {
  const limit = tokenBucket({ name: 'cached', capacity: 10, rate: 1 });

  async function refused(cached = limit, cost = 1) {
    const clock = new ManualClock();
    const started = await start({ clock });
    await started.limiter.consume(cached, 'k', 11 - cost);
    await started.admin.config('RESETSTAT');
    await started.limiter.consume(cached, 'k', cost);
    return { ...started, clock };
  }

  test('refuses in the process, with numbers that keep up, for less than 100 ms', async () => {
    const { limiter, clock, scriptCalls } = await refused();
    clock.advance(99);
    for (const decision of await atOnce(500, () => limiter.consume(limit, 'k'))) {
      expect(decision).toMatchObject({ reason: 'exhausted', retryAfterMs: 901, resetAfterMs: 9901 });
    }
    clock.advance(1);
    await limiter.consume(limit, 'k');
    // The first refusal, and this one.
    expect(await scriptCalls()).toBe(2);
  });

  test('does not starve the event loop when a caller retries at once', async () => {
    const { limiter } = await refused();
    const order: string[] = [];
    setImmediate(() => order.push('turn'));
    await limiter.consume(limit, 'k').then(() => order.push('refused'));
    expect(order).toEqual(['turn', 'refused']);
  });

  test('lets go in real time too, when a manual clock stands still', async () => {
    const { limiter, admin } = await refused();
    await admin.flushall();
    await sleep(110);
    expect((await limiter.consume(limit, 'k')).allowed).toBe(true);
  });

  test('never refuses past the retry time', async () => {
    const quick = { ...limit, rate: 50 };
    const { limiter, clock } = await refused(quick);
    clock.advance(20);
    expect((await limiter.consume(quick, 'k')).allowed).toBe(true);
  });

  test('admits a smaller cost that fits, and then tells the new level', async () => {
    const { limiter } = await refused(limit, 5);
    expect((await limiter.consume(limit, 'k', 3)).allowed).toBe(true);
    expect(await limiter.consume(limit, 'k', 5)).toMatchObject({ allowed: false, remaining: 1 });
  });

  test.each([
    ['a larger plan', async () => {}, { ...limit, capacity: 11 }],
    ['a reset', (limiter) => limiter.reset(limit, 'k'), limit],
    ['a refund', (limiter) => limiter.adjust(limit, 'k', -1), limit],
    [
      'a reset that follows a refusal on its way',
      (limiter) => Promise.all([limiter.consume({ ...limit, rate: 2 }, 'k'), limiter.reset(limit, 'k')]),
      limit,
    ],
  ])('gives way to %s', async (_, change, next) => {
    const { limiter } = await refused();
    await change(limiter);
    expect((await limiter.consume(next, 'k')).allowed).toBe(true);
  });

  test('leaves it to Redis to start a block', async () => {
    const { limiter, clock } = await refused();
    await limiter.consume({ ...limit, blockFor: '1m' }, 'k');
    clock.advance(5000);
    expect((await limiter.consume(limit, 'k')).reason).toBe('blocked');
  });
});
