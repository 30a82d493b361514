import { describe, expect, jest, test } from '@jest/globals';
import { UseGuards } from '@nestjs/common';
import { concurrencyLimit, leakyBucket, ManualClock, quota, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { systemClock } from '../../lib/core/clock.js';
import { Limiter } from '../../lib/limiter/limiter.js';
import { Presence } from '../../lib/store/redis/presence.js';
import { Accounts, MAX_ACCOUNTS } from '../../lib/store/tolerance/accounts.js';
import { AuthGuard, route } from '../support/app-parts.js';
import {
  admitted,
  atOnce,
  cleanUp,
  inTurn,
  recordEvents,
  sharedRedis,
  startApp,
  startService,
} from '../support/harness.js';
import { until } from '../support/net.mjs';
import { importRecipes } from '../support/recipes.js';
import { bucket, countExactTakes, KINDS, TOLERANT } from '../support/tolerance.js';

const redis = sharedRedis();

/** Without a `clock`, tabs stay open for a few milliseconds. Under a manual one, each is sent at once. */
async function start(more = {}) {
  const options = { ...redis.options(), instances: 1, timeout: '20s', ...more };
  const { app, limiter } = await startService(options);
  const store: any = app.get(Limiter).engine.backend.store;
  return {
    app,
    limiter,
    store,
    another: async () => (await startService(options)).limiter,
    use: (count, limit: any = bucket, cost = 1) => inTurn(count, () => limiter.consume(limit, 'a', cost)),
    used: async (limit: any = bucket) => (await limiter.peek(limit, 'a')).used,
    /** Charges as the guard does. The limit must have been used before. */
    reserve(limit, cost) {
      const core = app.get(Limiter);
      const { rule } = core.registry.lastUsed(limit.name)!;
      return core.reserve([{ rule, id: core.idOf(rule, 'a')!, key: 'a', cost, priority: 0 }]);
    },
  };
}

async function startManual(more = {}, time = '2026-03-01T12:00:00Z') {
  const clock = new ManualClock(time);
  return { clock, ...(await start({ clock, ...more })) };
}

const upTo = (last) => Array.from({ length: last }, (_, i) => i + 1);

describe.each(KINDS)('a $kind limit', (limit) => {
  test('admits a lone caller the capacity, counts each call once, and rarely waits for Redis', async () => {
    const { limiter, use, used } = await start();
    const exactTakes = countExactTakes();
    const events = recordEvents(limiter, 'decision');
    const decisions = await use(1002, limit);

    expect(decisions.filter(({ allowed }) => allowed).map(({ used }) => used)).toEqual(upTo(1000));
    expect(events.filter(({ charged }) => charged)).toHaveLength(1000);
    expect(exactTakes()).toBeLessThan(100);
    expect(await used(limit)).toBe(1000);
  });

  test('shows the last call to peek, inspect and callers, and reset forgets it', async () => {
    const { limiter, use, used } = await start({ definitions: [limit] });
    await use(5, limit);
    expect(await used(limit)).toBe(5);
    await use(5, limit);
    expect(await limiter.inspect('a')).toMatchObject([{ used: 10 }]);
    await use(5, limit);
    expect((await limiter.callers(limit).next()).value).toMatchObject({ used: 15 });
    await use(5, limit);
    await limiter.reset(limit, 'a');
    expect((await use(5, limit)).map(({ used }) => used)).toEqual(upTo(5));
    await limiter.resetAll(limit);
    expect(await used(limit)).toBe(0);
  });

  test('settles, refunds and observes a charge that Redis has not got yet', async () => {
    const { use, used, reserve } = await start();
    await use(1, limit);
    const [lowered, raised, refunded, observed] = await inTurn(4, () => reserve(limit, 10));

    await Promise.all([lowered.charges[0].toUsage().settle(4), raised.charges[0].toUsage().settle(15)]);
    await refunded.cancel();
    expect(await used(limit)).toBe(1 + 4 + 15 + 10);
    await use(5, limit);
    await observed.charges[0].toUsage().observe({ remaining: 500 });
    expect((await use(1, limit))[0].used).toBe(501);
  });

  test('loses no charge at app.close()', async () => {
    const { app, use, another } = await start();
    await use(50, limit);
    await app.close();
    expect((await (await another()).peek(limit, 'a')).used).toBe(50);
  });

  test('loses no settle that has begun before app.close()', async () => {
    const { app, use, reserve, another } = await start();
    await use(1, limit);
    const { charges } = await reserve(limit, 10);
    void charges[0].toUsage().settle(25);
    await app.close();
    expect((await (await another()).peek(limit, 'a')).used).toBe(26);
  });

  test('is exact in memory', async () => {
    const { limiter } = await startService();
    expect(admitted(await atOnce(1100, () => limiter.consume(limit, 'a')))).toBe(1000);
  });
});

describe('several limits on one request', () => {
  const consumeBoth = (limiter, other) => limiter.consumeAll([bucket, other].map((limit) => ({ limit, key: 'a' })));

  test.each([0, 0.5])('are charged all or nothing, if the other has a tolerance of %p', async (tolerance) => {
    const { limiter, use, used } = await start();
    const small = tokenBucket({ ...bucket, name: 'small', capacity: 20, tolerance });
    await use(5);
    expect(admitted(await inTurn(30, () => consumeBoth(limiter, small)))).toBe(20);
    expect([await used(), await used(small)]).toEqual([25, 20]);
  });

  test.each([
    [0, 20],
    [0.5, 2],
  ])('wait for Redis unless all have a tolerance', async (tolerance, expected) => {
    const { limiter } = await startManual();
    const exactTakes = countExactTakes();
    await inTurn(10, () => consumeBoth(limiter, tokenBucket({ ...bucket, name: 'other', tolerance })));
    expect(exactTakes()).toBe(expected);
  });
});

describe("a caller's numbers", () => {
  test("the tolerance is a share of the plan's capacity", async () => {
    const { use } = await startManual();
    const limit = tokenBucket({ ...bucket, planByKey: () => ({ capacity: 20, rate: 1 }) });
    const exactTakes = countExactTakes();
    await use(4, limit);
    expect(exactTakes()).toBe(2);
  });

  test("a payment gives the bucket the caller's new rate", async () => {
    const { clock, use, used } = await startManual();
    await use(1, tokenBucket({ ...TOLERANT, rate: 100 }), 50);
    const slower = tokenBucket({ ...TOLERANT, rate: 1 });
    await use(10, slower);
    clock.advance(10_000);
    expect(await used(slower)).toBe(50);
  });

  test.each([
    [{ capacity: 20 }, 10],
    [{ scale: 0.03 }, 20],
    [{ scale: 0 }, 0],
    [{ capacity: Infinity }, 40],
  ])('an override of %p holds from the next call', async (numbers, expected) => {
    const { limiter, use } = await start();
    await use(10);
    await limiter.override(bucket, numbers);
    expect(admitted(await use(40))).toBe(expected);
  });

  test('reserved tokens stay for a priority', async () => {
    const { limiter, use } = await start();
    const limit = tokenBucket({ ...bucket, capacity: 100, reserved: 20 });
    expect(admitted(await use(100, limit))).toBe(80);
    expect((await limiter.acquire(limit, 'a', { priority: 1, cost: 20, maxWait: '0s' })).used).toBe(100);
  });
});

describe('blocks', () => {
  test('one from this process holds at once, and the calls before it count', async () => {
    const { limiter, use } = await start();
    await use(5);
    await limiter.block(bucket, 'a', '1h');
    expect(await use(1)).toMatchObject([{ reason: 'blocked', used: 5 }]);
    await limiter.unblock(bucket, 'a');
    expect(await use(1)).toMatchObject([{ allowed: true, used: 6 }]);
  });

  test('one from another process holds after the next payment, which still counts', async () => {
    const { use, store, another } = await startManual();
    await use(1);
    await (await another()).block(bucket, 'a', '1h');
    expect(admitted(await use(1))).toBe(1);
    await store.payAll();
    expect(await use(1)).toMatchObject([{ reason: 'blocked', used: 2 }]);
  });

  test('one from another process holds for a caller who returns after 3 s', async () => {
    const { clock, use, another } = await startManual();
    await use(1);
    await (await another()).block(bucket, 'a', '1h');
    clock.advance(3000);
    expect(await use(1)).toMatchObject([{ reason: 'blocked' }]);
  });

  test('blockFor starts in Redis, and grows', async () => {
    const { clock, use, another } = await startManual();
    const limit = tokenBucket({ ...TOLERANT, capacity: 50, rate: 50, blockFor: ['1m', '10m'] });
    expect(admitted(await use(51, limit))).toBe(50);
    clock.advance(60_000);
    expect(admitted(await use(51, limit))).toBe(50);
    expect(await (await another()).peek(limit, 'a')).toMatchObject({ reason: 'blocked', retryAfterMs: 600_000 });
  });
});

test('another process sees the charges a moment later, with no further call', async () => {
  const { use, another } = await start();
  const other = await another();
  await use(5);
  await until(async () => (await other.peek(bucket, 'a')).used === 5);
});

test.each([
  ['settle', (reservation) => reservation.charges[0].toUsage().settle(4), 5],
  ['refund', (reservation) => reservation.cancel(), 1],
])('a %s does not wait for the timer that sends its charge', async (_, correct, expected) => {
  const { store, use, used, reserve } = await start();
  jest.spyOn(store.payer, 'sendSoon').mockImplementation(() => {});
  await use(1);
  const reservation = await reserve(bucket, 10);
  expect(reservation.charges[0].outcome.receipt).toBeDefined();

  let isCorrected = false;
  void correct(reservation).then(() => (isCorrected = true));
  await until(() => isCorrected);
  expect(await used()).toBe(expected);
});

test('a process that is new admits nothing to a caller who has used everything', async () => {
  const { use, another } = await start();
  await use(1, bucket, 1000);
  const other = await another();
  expect(admitted(await atOnce(50, () => other.consume(bucket, 'a')))).toBe(0);
});

test.each(KINDS)('acquire and run are exact on a $kind limit, and count the calls before them', async (limit) => {
  const { limiter, use } = await startManual();
  await use(5, limit);
  const exactTakes = countExactTakes();
  expect((await limiter.acquire(limit, 'a')).used).toBe(6);
  expect(await limiter.run({ limit, key: 'a' }, ([usage]) => usage.decision.used)).toBe(7);
  expect(exactTakes()).toBe(2);
});

test('a leaky bucket is exact for a caller whose plan holds requests', async () => {
  const { use } = await startManual();
  const planByKey = () => ({ capacity: 1000, rate: 1 });
  const exactTakes = countExactTakes();
  await use(5, leakyBucket({ ...TOLERANT, capacity: 10, immediate: 10, rate: 1, planByKey }));
  expect(exactTakes()).toBe(5);
});

test('a dry run reports what it would refuse', async () => {
  const { limiter, use } = await start();
  const events = recordEvents(limiter, 'decision');
  expect(admitted(await use(60, tokenBucket({ ...bucket, capacity: 50, dryRun: true })))).toBe(60);
  expect(admitted(events)).toBe(50);
});

describe('a quota', () => {
  const daily = quota({ ...TOLERANT, capacity: 100, per: 'day' });

  test('that is soft counts past its capacity, without waiting', async () => {
    const { use, used } = await startManual();
    const soft = quota({ ...daily, soft: true });
    const exactTakes = countExactTakes();
    await use(1, soft, 150);
    expect((await use(5, soft)).at(-1)).toMatchObject({ allowed: true, used: 155 });
    expect([exactTakes(), await used(soft)]).toEqual([1, 155]);
  });

  test('is exact just before its period ends, and starts the next one empty', async () => {
    const { clock, use, used } = await startManual({}, '2026-03-01T23:59:59.950Z');
    const exactTakes = countExactTakes();
    await use(5, daily);
    expect(exactTakes()).toBe(5);
    clock.advance(50);
    expect((await use(2, daily)).map(({ used }) => used)).toEqual([1, 2]);
    expect(await used(daily)).toBe(2);
  });
});

describe('a process that is frozen between requests', () => {
  /** Moves only the process's clock, so Redis still has all use from before. */
  function freezeFor(ms) {
    const now = jest.spyOn(systemClock, 'now').mockImplementation(() => performance.now() + ms);
    cleanUp(() => now.mockRestore());
  }

  test('pays first, and asks Redis about the next request', async () => {
    const { use } = await start();
    await use(5);
    freezeFor(60_000);
    const exactTakes = countExactTakes();
    expect(await use(1)).toMatchObject([{ used: 6 }]);
    expect(exactTakes()).toBe(1);
  });

  test("does not charge a quota's next period", async () => {
    const { use, used, store } = await start();
    await use(5, KINDS[2]);
    const [account] = store.accounts.byId.values();
    const unsent = account.openTab?.tokens ?? 0;
    freezeFor(400 * 86_400_000);
    await store.payAll();
    jest.restoreAllMocks();
    expect(await used(KINDS[2])).toBe(5 - unsent);
  });
});

test('a loop of calls lets the event loop run', async () => {
  const { limiter } = await start();
  const limit = tokenBucket({ ...bucket, capacity: 1e12 });
  await limiter.consume(limit, 'a');
  const exactTakes = countExactTakes();
  let hasRun = false;
  let calls = 1;
  setTimeout(() => (hasRun = true), 1);
  await atOnce(8, async () => {
    for (; !hasRun; calls++) await limiter.consume(limit, 'a');
  });
  expect(exactTakes()).toBeLessThan(calls / 2);
  expect((await limiter.peek(limit, 'a')).used).toBe(calls);
});

test('a flood of keys opens only so many accounts, and they go again', () => {
  const clock = new ManualClock();
  const accounts = new Accounts(clock);
  for (let i = 0; i < MAX_ACCOUNTS + 100; i++) accounts.open({ limit: 'api', caller: `caller ${i}` });
  expect(accounts.size).toBe(MAX_ACCOUNTS);
  clock.advance(3000);
  expect(accounts.size).toBe(0);
});

test('a process uses a share only while the processes have counted each other', () => {
  const now = jest.spyOn(performance, 'now');
  cleanUp(() => now.mockRestore());
  const at = (ms, presence, processes?) => {
    now.mockReturnValue(ms);
    if (processes) presence.noteReport({ processes, wasEmptied: false, isIdle: false });
    return presence.isCounted;
  };
  const [first, second] = [new Presence(), new Presence()];
  expect([at(0, first), at(0, first, 1), at(3000, first, 2), at(7000, first)]).toEqual([false, true, true, false]);
  expect([at(0, second, 2), at(3000, second, 2), at(4000, second)]).toEqual([false, false, true]);
  expect(at(120_000, second, 2)).toBe(false);
});

test.each([
  [true, true, 25_000, true],
  [true, true, 60_000, false],
  [true, false, 25_000, false],
  [false, true, 25_000, false],
])('after reports with isIdle %p and %p, %p ms apart, a share may be used: %p', (wasIdle, isIdle, gapMs, expected) => {
  const now = jest.spyOn(performance, 'now').mockReturnValue(0);
  cleanUp(() => now.mockRestore());
  const presence = new Presence();
  presence.noteReport({ processes: 2, wasEmptied: false, isIdle: wasIdle });
  now.mockReturnValue(gapMs);
  presence.noteReport({ processes: 2, wasEmptied: false, isIdle });
  expect(presence.isCounted).toBe(expected);
});

describe.each(['express', 'fastify'])('on %s', (platform) => {
  const startRoute = (...decorators) =>
    startApp({ ...redis.options(), instances: 1 }, { platform, ...route(...decorators) });

  test('the headers count each request once', async () => {
    const { request } = await startRoute(TokenBucket({ ...bucket, capacity: 20, tolerance: 0.5 }));
    const headers = await inTurn(21, async () => (await request('/')).headers);
    const remaining = headers.map(({ ratelimit }) => Number(/r=(\d+)/.exec(ratelimit)![1]));
    expect(remaining).toEqual([...upTo(19).reverse(), 0, 0]);
    expect(headers.filter((each) => each['retry-after'])).toHaveLength(1);
  });

  test('a charge before the guards is refunded when a later limit refuses', async () => {
    const later = TokenBucket({ name: 'later', capacity: 2, rate: 1, per: '1d', key: (req) => req.user.id });
    const { statuses, limiter } = await startRoute(TokenBucket(bucket), UseGuards(AuthGuard), later);
    expect(await statuses(4, '/', { user: 'ann' })).toEqual([200, 200, 429, 429]);
    await until(async () => (await limiter.peek('api', '127.0.0.1')).used === 2);
  });

  test('a deposit is kept only for a wrong password', async () => {
    const limit = TokenBucket({ ...bucket, capacity: 5, tolerance: 1, key: (req) => req.user?.id ?? 'anyone' });
    const { statuses } = await startRoute(limit, UseGuards(AuthGuard));
    const password = { authorization: 'Basic YTpi' };
    expect(await statuses(3, '/', { ...password, user: 'ann' })).toEqual([200, 200, 200]);
    expect(await statuses(6, '/', password)).toEqual([401, 401, 401, 401, 401, 429]);
  });
});

test('the example in the docs', async () => {
  const { api } = await importRecipes('choosing.md');
  const { clock, another } = await startManual({ instances: 4 });
  const limiters = await atOnce(4, another);
  const exactTakes = countExactTakes();
  for (const limiter of limiters) await inTurn(1 + 25, () => limiter.consume(api, 'a'));
  expect(exactTakes()).toBe(4);

  const burst = await atOnce(1200, (i) => limiters[i % 4].consume(api, 'a'));
  expect(104 + admitted(burst)).toBeGreaterThanOrEqual(1000);
  expect(104 + admitted(burst)).toBeLessThanOrEqual(1100);
  await Promise.all(limiters.map((limiter) => limiter.peek(api, 'a')));
  clock.advance(11_000);
  expect((await limiters[0].peek(api, 'a')).used).toBe(0);
});

describe('the option', () => {
  test('may be text, and limits() shows it', async () => {
    const { limiter } = await start({ definitions: [tokenBucket({ ...bucket, tolerance: ' 0.1 ' })] });
    expect(limiter.limits()).toMatchObject([{ tolerance: 0.1 }]);
  });

  test.each([10, '10%', -0.1, 1.01, '', null, true, NaN])('%p gets a message', (tolerance: any) => {
    expect(() => tokenBucket({ ...bucket, tolerance })).toThrow(/"tolerance" is .* from 0 to 1, such as 0.1 for 10%/);
  });

  test('is refused where a limit must stay exact', () => {
    expect(() => concurrencyLimit(TOLERANT as any)).toThrow(/"tolerance" is 0.1. Slots are always exact/);
    expect(() => leakyBucket({ ...TOLERANT, rate: 1 })).toThrow(/"tolerance" is 0.1. This bucket holds requests/);
    expect(() => tokenBucket({ ...bucket, count: 'failures' })).toThrow(/"tolerance" is 0.1. A limit with "count"/);
    expect(() => tokenBucket({ ...bucket, count: 'failures', tolerance: '0' })).not.toThrow();
    expect(() => leakyBucket({ ...TOLERANT, rate: 1, immediate: 1000 })).not.toThrow();
  });
});
