import { describe, expect, test } from '@jest/globals';
import { concurrencyLimit, ManualClock, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { atOnce, bothStores, ourLogs, ownRedis, sharedRedis, startService } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';
import { startWaiters as start } from '../support/waiting.js';

const redis = sharedRedis();
const deadPort = await freePort();
const window = slidingWindow({ name: 'provider', capacity: 100, per: '1m' });
const usageOf = (limiter, limit: any = window, cost = 1) => limiter.run({ limit, key: 'k', cost }, ([usage]) => usage);

describe.each([
  ...bothStores(redis),
  ['Redis in an outage', () => ({ redis: `redis://127.0.0.1:${deadPort}` })] as const,
])('on %s', (_, store) => {
  test.each([
    [window],
    [tokenBucket({ name: 'provider', capacity: 100, rate: 1 })],
    [quota({ name: 'provider', capacity: 100, per: 'day' })],
  ])('ten replies at once lower remaining once, and none raises it (%#)', async (limit) => {
    const { limiter } = await start(store());
    const usages: any[] = await atOnce(10, () => usageOf(limiter, limit));
    await Promise.all(usages.map((usage, i) => usage.observe({ remaining: String(40 + i) })));
    expect(await usages[0].observe({ remaining: 99 })).toMatchObject({ remaining: 40, used: 60 });
    expect((await limiter.peek(limit, 'k')).remaining).toBe(40);
  });

  test('once the app has closed, no call leaves', async () => {
    const { app, limiter } = await start(store());
    await usageOf(limiter, window, 100);
    await app.close();
    await expect(usageOf(limiter)).rejects.toMatchObject({ status: 503, message: expect.stringMatching(/closed/) });
  });

  test('it comes after a settle that is under way', async () => {
    const { limiter } = await start(store());
    const usage = await usageOf(limiter, window, 50);
    await Promise.all([usage.settle(60), usage.settle(10), usage.observe({ remaining: 70 })]);
    expect((await limiter.peek(window, 'k')).remaining).toBe(70);
  });

  test('retryAfter stops the waiters, also those for a slot', async () => {
    const { limiter, left, note, pass } = await start(store());
    const entry = { limit: concurrencyLimit({ name: 'slot', capacity: 1 }), key: 'k' };
    const calls = [([usage]) => usage.observe({ remaining: 0, retryAfter: 3 }), () => {}];
    for (const [job, work] of calls.entries()) note(job, limiter.run(entry, work as any));
    await pass(3000, 500);
    expect(left).toEqual([
      [0, 0],
      [1, 3000],
    ]);
  });
});

test.each([
  [30, 30_000],
  [' 1.5 ', 1500],
  ['6m0s', 360_000],
  ['20ms', 20],
  ['Thu, 01 Jan 1970 00:01:30 GMT', 90_000],
  [new Date(90_000), 90_000],
  ['1970-01-01T00:01:30.000Z', 90_000],
])('a retryAfter of %p blocks for %d ms', async (retryAfter, retryAfterMs) => {
  const { limiter } = await start({});
  const usage = await usageOf(limiter);
  expect(await usage.observe({ retryAfter, remaining: 'lots' })).toMatchObject({ reason: 'blocked', retryAfterMs });
});

test.each([1_800_000_030, '1800000030', 1_800_000_030_000])('a retryAfter of %p is a Unix time', async (retryAfter) => {
  const { limiter } = await startService({ clock: new ManualClock(1_800_000_000_000) });
  const usage = await usageOf(limiter);
  expect(await usage.observe({ retryAfter })).toMatchObject({ reason: 'blocked', retryAfterMs: 30_000 });
});

test('what is missing or unreadable changes nothing', async () => {
  const { limiter } = await start({});
  const usage = await usageOf(limiter);
  const values = [undefined, null, '', 'soon', '-1', -1, NaN, Infinity, '1e400', [5], {}, new Date(NaN), '5, 5', true];
  for (const value of values) await usage.observe({ remaining: value, retryAfter: value });
  for (const value of [undefined, null, 5]) await usage.observe(value);
  expect(await limiter.peek(window, 'k')).toMatchObject({ allowed: true, remaining: 99 });
  expect(ourLogs().filter(({ level }) => level !== 'log')).toEqual([]);
});

test("it goes by the caller's own capacity", async () => {
  const { limiter } = await start({});
  const usage = await usageOf(limiter);
  await limiter.override(window, { capacity: 500 });
  expect(await usage.observe({ remaining: 200 })).toMatchObject({ remaining: 200, used: 300 });
});

test('in an outage, it lowers the share of this process, and Redis learns of the block afterwards', async () => {
  const server = await ownRedis();
  const { limiters } = await start({ redis: server.url, instances: 2 }, 2);
  const allAre = (status) => until(() => limiters.every((limiter) => limiter.status === status));
  await server.kill();
  await allAre('degraded');
  const usage = await usageOf(limiters[0]);
  expect(await usage.observe({ remaining: 40 })).toMatchObject({ remaining: 20, degraded: true });
  await usage.observe({ retryAfter: 30 });
  await server.launch();
  await allAre('up');
  await limiters[0].peek(window, 'k');
  expect(await limiters[1].peek(window, 'k')).toMatchObject({ reason: 'blocked', retryAfterMs: 30_000 });
});
