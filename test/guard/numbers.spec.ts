// A caller's numbers where two options meet, worked out by hand. test/property/options.spec.ts looks for more.
import { describe, expect, test } from '@jest/globals';
import { leakyBucket, ManualClock, Priority, quota, RateLimit, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { route } from '../support/app-parts.js';
import { admitted, atOnce, bothStores, sharedRedis, startApp } from '../support/harness.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const MINUTE = 60_000;
const DAY = 86_400_000;

describe.each(bothStores(redis))('on %s', (_, store) => {
  /** The limit is on a route, and every request has the key 'k'. */
  async function start(declared, ...decorators) {
    const clock = new ManualClock('2026-01-01T00:00:00Z');
    const limit = { ...declared, key: () => 'k' };
    const parts = route(RateLimit(limit.name), ...decorators);
    return { clock, ...(await startApp({ ...store(), clock, definitions: [limit] }, parts)) };
  }

  test('a route that costs more than a scaled capacity is slower, and not refused for good', async () => {
    const { limiter, request, clock } = await start(tokenBucket({ name: 'n', capacity: 40, rate: 10, cost: 5 }));
    await limiter.override('n', { scale: 0.1 });
    expect((await request('/')).status).toBe(200);
    expect(await request('/')).toMatchObject({ status: 429, headers: { 'retry-after': '5' } });
    clock.advance(5000);
    expect((await request('/')).status).toBe(200);
    expect(await limiter.peek('n', 'other', 40)).toMatchObject({ allowed: true, capacity: 4 });
    expect(await limiter.peek('n', 'other', 41)).toMatchObject({ reason: 'too-costly', retryAfterMs: Infinity });
  });

  test.each<any>([
    [tokenBucket({ name: 'n', capacity: 40, rate: 10 }), 5000],
    [leakyBucket({ name: 'n', capacity: 40, rate: 10 }), 5000],
    [slidingWindow({ name: 'n', capacity: 40, per: '4s' }), 4000],
  ])('calls that wait, and cost more than a scaled capacity, go one by one', async (limit, gapMs) => {
    const { limiter, clock, app } = await start(limit);
    const startedAt = clock.now();
    const pass = timeKeeper(clock, app);
    await limiter.override('n', { scale: 0.1 });
    await limiter.acquire('n', 'k', { cost: 5 });
    const turns = atOnce(2, () => limiter.acquire('n', 'k', { cost: 5 }).then(() => clock.now() - startedAt));
    await pass(2 * gapMs);
    expect(await turns).toEqual([gapMs, 2 * gapMs]);
  });

  test("a scale for everyone multiplies a key's override, whichever came first", async () => {
    const { limiter, request } = await start(slidingWindow({ name: 'n', capacity: 100, per: '1m', reserved: 20 }));
    await limiter.override('n', { capacity: 300 }, { key: 'k' });
    await limiter.override('n', { scale: 0.5 });
    await limiter.override('n', { capacity: 300 }, { key: 'later' });
    expect((await request('/')).headers['ratelimit-policy']).toBe('"n";q=150;w=60');
    expect(await limiter.peek('n', 'later')).toMatchObject({ capacity: 150, remaining: 120 });
    await limiter.override('n', { scale: 0.57 });
    expect((await limiter.peek('n', 'other')).capacity).toBe(57);
  });

  test("a key's new override replaces its earlier one, unless only the new one is temporary", async () => {
    const { limiter } = await start(slidingWindow({ name: 'n', capacity: 100, per: '1m' }));
    async function capacityAfter(first, second) {
      await limiter.clearOverride('n', { key: 'k' });
      await limiter.override('n', { capacity: 300 }, { key: 'k', ...first });
      await limiter.override('n', { scale: 0.5 }, { key: 'k', ...second });
      return (await limiter.peek('n', 'k')).capacity;
    }
    const temporary = { for: '1m' };
    expect(await capacityAfter({}, {})).toBe(50);
    expect(await capacityAfter(temporary, temporary)).toBe(50);
    expect(await capacityAfter(temporary, {})).toBe(50);
    expect(await capacityAfter({}, temporary)).toBe(150);
  });

  test('a scale of 0 refuses as too costly, and says when it ends', async () => {
    const { limiter } = await start(slidingWindow({ name: 'n', capacity: 100, per: '1m' }));
    await limiter.override('n', { scale: 0 }, { for: '5s' });
    expect(await limiter.consume('n', 'k')).toMatchObject({ reason: 'too-costly', retryAfterMs: 5000 });
  });

  test.each([0.5, 0])('a scale of %d turns none of a soft quota into overage', async (scale) => {
    const { limiter } = await start(quota({ name: 'n', capacity: 1000, per: 'month', soft: true }));
    await limiter.override('n', { scale });
    expect(await limiter.consume('n', 'k', 1000)).toMatchObject({ allowed: true, used: 1000, capacity: 1000 });
  });

  describe.each([{ scale: 0.5 }, { capacity: 0 }])('under %j for 30 minutes, a yearly quota', (numbers) => {
    async function startAfter(used) {
      const app = await start(quota({ name: 'n', capacity: 1000, per: 'year', blockFor: '1d' }));
      await app.limiter.consume('n', 'k', used);
      await app.limiter.override('n', numbers, { for: '30m' });
      return app;
    }

    test('tells a caller with room to come back when that ends', async () => {
      const { request, clock } = await startAfter(600);
      expect((await request('/')).headers).toMatchObject({ 'retry-after': '1800', ratelimit: '"n";r=0;t=1800' });
      clock.advance(30 * MINUTE - 1);
      expect((await request('/')).headers['retry-after']).toBe('1');
      clock.advance(1);
      expect((await request('/')).status).toBe(200);
    });

    test('tells a caller who has used it up to come back next year', async () => {
      const { limiter } = await startAfter(1000);
      expect((await limiter.peek('n', 'k')).retryAfterMs).toBe(365 * DAY);
    });
  });

  test.each([
    [10, 8],
    [3, 2],
    [1, 1],
    [200, 160],
  ])('with 20 of 100 reserved, a plan of %d has room for %d', async (capacity, room) => {
    const limit = quota({ name: 'n', capacity: 100, reserved: 20, per: 'day', plan: () => ({ capacity }) });
    const { limiter, request } = await start(limit);
    expect((await request('/')).headers.ratelimit).toContain(`;r=${room - 1};`);
    expect(admitted(await atOnce(200, () => limiter.consume({ ...limit, capacity }, 'k')))).toBe(room - 1);
  });

  test('the share of the reserve shuts out no cost that the declared numbers let in', async () => {
    const { limiter } = await start(quota({ name: 'n', capacity: 100, reserved: 20, per: 'day' }));
    expect((await limiter.consume('n', 'k', 81)).reason).toBe('too-costly');
    await limiter.override('n', { capacity: 5 });
    expect((await limiter.consume('n', 'k', 5)).allowed).toBe(true);
  });

  test('a soft quota is soft again when an override lifts a plan of 0, and keeps nothing back', async () => {
    const planByKey = () => ({ capacity: 0 });
    const { limiter } = await start(quota({ name: 'n', capacity: 10, reserved: 5, per: 'day', soft: true, planByKey }));
    expect((await limiter.peek('n', 'k')).allowed).toBe(false);
    await limiter.override('n', { capacity: 4 }, { key: 'k' });
    expect(await limiter.peek('n', 'k', 50)).toMatchObject({ allowed: true, remaining: 4 });
  });

  test('an override of 0 shuts out a caller who pays for every call', async () => {
    const planByKey = () => ({ capacity: 0, soft: true });
    const { limiter } = await start(quota({ name: 'n', capacity: 10, per: 'day', planByKey }));
    await limiter.override('n', { capacity: 0 }, { key: 'k' });
    expect([(await limiter.peek('n', 'k')).allowed, (await limiter.peek('n', 'other')).allowed]).toEqual([false, true]);
  });

  test('an override of the capacity keeps the rate of a plan that has no limit', async () => {
    const planByKey = () => ({ capacity: Infinity, rate: 50 });
    const { limiter } = await start(tokenBucket({ name: 'n', capacity: 10, rate: 1, planByKey }));
    await limiter.override('n', { capacity: 100 });
    expect((await limiter.consume('n', 'k', 100)).resetAfterMs).toBe(2000);
  });

  test('the service takes a plan that is smaller than `immediate`, as the guard does', async () => {
    const plan = { capacity: 2, rate: 1 };
    const limit = leakyBucket({ name: 'n', capacity: 10, rate: 1, immediate: 4, plan: () => plan });
    const { limiter, request } = await start(limit);
    await request('/');
    expect(await limiter.consume({ ...limit, ...plan }, 'k')).toMatchObject({ remaining: 0, delayMs: 0 });
  });

  test('under `count`, a request with priority starts its block too', async () => {
    const options = { capacity: 10, per: '1m', reserved: 7, cost: 4, count: 'successes', blockFor: '1h' } as const;
    const { statuses, request } = await start(slidingWindow({ name: 'n', ...options }), Priority(1));
    await statuses(2, '/');
    expect((await request('/')).headers['retry-after']).toBe('3600');
  });
});

test.each([{ blockFor: '1h' }, { reserved: 2 }])(
  'a soft quota with %j stops the boot, unless it has a plan',
  (more) => {
    const options = { name: 'n', capacity: 10, per: 'day', soft: true, ...more };
    expect(() => quota(options)).toThrow(new RegExp(`"${Object.keys(more)}" is .*"soft" quota never refuses`));
    expect(quota({ ...options, plan: () => ({ soft: false }) }).name).toBe('n');
  },
);

test('the service rejects a reserve that is as large as the capacity', async () => {
  const { limiter } = await startApp({});
  const limit = tokenBucket({ name: 'n', capacity: 10, rate: 1 });
  await expect(limiter.consume({ ...limit, reserved: 10 }, 'k')).rejects.toThrow(/"reserved" is 10.*"capacity"/);
});
