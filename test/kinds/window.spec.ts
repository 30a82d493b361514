import { describe, expect, test } from '@jest/globals';
import { ManualClock, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { admitted, atOnce, bothStores, inTurn, ownRedis, sharedRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startWaiters } from '../support/waiting.js';

const redis = sharedRedis();
const window = slidingWindow({ name: 'window', capacity: 100, per: '1m' });

describe.each(bothStores(redis))('on %s', (_, store) => {
  async function start() {
    const clock = new ManualClock(0);
    const { limiter } = await startService({ ...store(), clock });
    const burst = async (count = 150, limit: any = window) =>
      admitted(await atOnce(count, () => limiter.consume(limit, 'k')));
    return { clock, limiter, burst };
  }

  test('no 60 seconds get more than 100, also around the turn of a minute', async () => {
    const { clock, limiter, burst } = await start();
    clock.advance(59_000);
    expect(await burst(40)).toBe(40);
    clock.advance(2000);
    expect(await burst()).toBe(60);
    expect(await limiter.consume(window, 'k')).toMatchObject({ used: 100, retryAfterMs: 58_000, resetAfterMs: 60_000 });
    expect((await limiter.consume(window, 'k', 41)).retryAfterMs).toBe(60_000);
    clock.advance(57_999);
    expect(await burst()).toBe(0);
    clock.advance(1);
    expect(await burst()).toBe(40);
  });

  test.each([60, 100])('a client just under %d a minute is never refused, and one more call is', async (capacity) => {
    const { clock, limiter } = await start();
    const limit = { ...window, capacity };
    const decisions = await inTurn(2.5 * capacity, () => {
      clock.advance(60_000 / capacity + 1);
      return limiter.consume(limit, 'k');
    });
    expect(admitted(decisions)).toBe(decisions.length);
    const retryAfterMs = 60_000 / capacity - (capacity - 1);
    expect(await limiter.consume(limit, 'k')).toMatchObject({ allowed: false, retryAfterMs });
  });

  test('refunded calls do not make a window less exact', async () => {
    const { clock, limiter } = await start();
    const limit = { ...window, capacity: 3 };
    await limiter.consume(limit, 'k');
    clock.advance(1);
    await limiter.consume(limit, 'k');
    await inTurn(110, () => {
      clock.advance(1);
      return limiter.run({ limit, key: 'k' }, ([usage]) => usage.settle(0));
    });
    expect((await limiter.peek(limit, 'k', 2)).retryAfterMs).toBe(60_000 - 111);
  });

  test('a settled cost replaces its own charge, and leaves the window with it', async () => {
    const { clock, limiter } = await start();
    await limiter.run({ limit: window, key: 'k', cost: 50 }, async ([usage]) => {
      clock.advance(30_000);
      await limiter.consume(window, 'k', 7);
      expect([(await usage.settle(0)).used, (await usage.settle(80)).used]).toEqual([7, 87]);
      clock.advance(30_000);
      expect([(await usage.settle(1)).used, (await usage.settle(90)).used]).toEqual([7, 7]);
    });
  });

  test('a correction by the declared numbers keeps the length of the plan', async () => {
    const { clock, limiter, burst } = await start();
    const hourly = { ...window, per: '1h' };
    await burst(100, hourly);
    clock.advance(600_000);
    await limiter.adjust(window, 'k', -10);
    expect(await burst(100, hourly)).toBe(10);
  });

  test('it stacks all or nothing, has a reserve, and can be blocked, overridden and reset', async () => {
    const { limiter, burst } = await start();
    const entries = [window, tokenBucket({ name: 'one', capacity: 1, rate: 1 })].map((limit) => ({ limit, key: 'k' }));
    expect(admitted(await atOnce(5, () => limiter.consumeAll(entries)))).toBe(1);
    expect(await burst(150, { ...window, reserved: 20 })).toBe(79);
    await limiter.override(window, { capacity: 90, per: '10s' });
    expect([await burst(), (await limiter.peek(window, 'k')).retryAfterMs]).toEqual([10, 10_000]);
    await limiter.block(window, 'k', '1h');
    expect([await limiter.reset(window, 'k'), await burst()]).toEqual([true, 90]);
  });

  test('waiting calls leave as charges do', async () => {
    const { book, pass, times } = await startWaiters(store());
    for (let job = 0; job < 8; job++) book(job, {}, slidingWindow({ name: 'three', capacity: 3, per: '1s' }));
    await pass(2500);
    expect(times()).toEqual([0, 0, 0, 1000, 1000, 1000, 2000, 2000]);
  });
});

test.each([100, 1000])('with a capacity of %d, a key stays under 2.5 kB, however busy it is', async (capacity) => {
  const options = redis.options();
  const clock = new ManualClock(0);
  const { limiter } = await startService({ ...options, clock });
  let longest = 0;
  for (const perMs of [1000, 3000, 10_000, 2000]) {
    for (let i = 0; i < 120; i++) {
      clock.advance(perMs / 113);
      await limiter.consume({ ...window, capacity, per: `${perMs}ms` }, 'k', 0.01);
      const [key] = await redis.server.callerKeys(options.prefix);
      longest = Math.max(longest, await redis.server.admin.strlen(key));
    }
  }
  expect(longest).toBeGreaterThan(1000);
  expect(longest).toBeLessThan(2500);
});

test('after a long outage and an empty restart, only recent use counts, and each charge leaves on time', async () => {
  const [server, clock] = [await ownRedis(), new ManualClock(0)];
  const { limiter } = await startService({ redis: server.url, clock });
  await server.kill();
  await until(() => limiter.status === 'degraded');
  await inTurn(20, () => (clock.advance(30_000), limiter.consume(window, 'busy', 20)));
  await server.launch();
  await until(() => limiter.status === 'up');
  expect(await limiter.peek(window, 'busy')).toMatchObject({ used: 40, degraded: false });

  await limiter.consume(window, 'k', 100);
  clock.advance(50_000);
  await server.kill();
  await server.launch();
  await until(async () => !(await limiter.peek(window, 'other')).degraded);
  expect(await limiter.peek(window, 'k')).toMatchObject({ used: 100, retryAfterMs: 10_000, degraded: false });
});
