import { afterAll, afterEach, beforeAll, describe, expect, jest, test } from '@jest/globals';
import { randomUUID } from 'node:crypto';
import { Cluster } from 'ioredis';
import { concurrencyLimit, ManualClock, quota, tokenBucket } from 'nestjs-buckets';
import {
  admitted,
  atOnce,
  bothStores,
  cleanUp,
  inTurn,
  ownRedis,
  sharedRedis,
  startService,
} from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startCluster } from '../support/redis-server.mjs';
import { gate } from '../support/slots.js';
import { startProxy } from '../support/tcp-proxy.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const [HOUR, DAY] = [3_600_000, 86_400_000];
const NOON = Date.parse('2026-03-28T12:00:00Z');
const calls = quota({ name: 'calls', capacity: 10, per: 'day' });
const slots = concurrencyLimit({ name: 'slots', capacity: 2 });
const AT_ONCE = { maxWait: '0s' } as const;

/** Takes a slot. The function that it resolves to ends the work. */
async function occupy(limiter, entries: any = { limit: slots, key: 'k' }) {
  const work = gate();
  let running;
  await new Promise<void>((resolve, reject) => {
    running = limiter.run(entries, () => (resolve(), work.pass()), AT_ONCE);
    running.catch(reject);
  });
  return () => (work.open(), running);
}
const usedOf = async (limiter, limit, key = 'k') => (await limiter.peek(limit, key)).used;

let nodes;
beforeAll(async () => void (nodes = await startCluster()));
afterAll(() => Promise.all(nodes.map((node) => node.stop())));
afterEach(() => void jest.restoreAllMocks());
const cluster = () => ({
  redis: new Cluster([{ host: '127.0.0.1', port: nodes[0].port }], { lazyConnect: true }),
  prefix: randomUUID(),
});

describe.each([...bothStores(redis), ['a Cluster', cluster] as const])('in %s', (_, store) => {
  async function start() {
    const clock = new ManualClock(NOON);
    const { app, limiter } = await startService({ ...store(), clock });
    return { limiter, clock, pass: timeKeeper(clock, app) };
  }

  test('a quota admits its capacity in each period, up to the last millisecond of a day of 23 hours', async () => {
    const { limiter, clock } = await start();
    const berlin = { ...calls, timeZone: 'Europe/Berlin' };
    const burst = async () => admitted(await atOnce(15, () => limiter.consume(berlin, 'k')));
    expect(await burst()).toBe(10);
    clock.advance(11 * HOUR - 1);
    const refusal = { allowed: false, used: 10, remaining: 0, retryAfterMs: 1, resetAfterMs: 1 };
    expect(await limiter.consume(berlin, 'k')).toMatchObject(refusal);
    clock.advance(1);
    expect(await limiter.peek(berlin, 'k')).toMatchObject({ used: 0, resetAfterMs: 23 * HOUR });
    expect(await burst()).toBe(10);
    clock.advance(23 * HOUR - 1);
    expect(await burst()).toBe(0);
    // Neither does a clock that steps back into the day before bring more.
    clock.advance(-DAY);
    expect(await burst()).toBe(0);
  });

  test('a new plan keeps what was used, and the end of the running period', async () => {
    const { limiter, clock } = await start();
    await limiter.consume(calls, 'k', 10);
    const moved = { ...calls, capacity: 12, timeZone: 'Asia/Tokyo' };
    clock.advance(4 * HOUR);
    expect(await limiter.consume(moved, 'k')).toMatchObject({ used: 11, remaining: 1, resetAfterMs: 8 * HOUR });
    expect(await limiter.consume({ ...calls, capacity: 5 }, 'k')).toMatchObject({ allowed: false, used: 11 });
    expect(await limiter.consume({ ...calls, capacity: Infinity }, 'k', 9)).toMatchObject({ allowed: true, used: 20 });
    clock.advance(8 * HOUR);
    expect(await limiter.consume(moved, 'k')).toMatchObject({ used: 1, resetAfterMs: 15 * HOUR });
  });

  test('a correction that comes without the plan does not decide when the period ends', async () => {
    const { limiter, clock } = await start();
    const monthly = quota({ name: 'monthly', capacity: 20, per: 'month' });
    const onPlan = { ...monthly, anchor: '2026-01-15' };
    const burst = async () => admitted(await atOnce(30, () => limiter.consume(onPlan, 'k')));
    for (const key of ['k', 'idle']) expect((await limiter.adjust(monthly, key, 1)).resetAfterMs).toBe(3.5 * DAY);
    expect(await burst()).toBe(19);
    clock.advance(17 * DAY);
    expect([await burst(), await usedOf(limiter, onPlan, 'idle')]).toEqual([0, 1]);
    clock.advance(DAY / 2);
    expect([await burst(), await usedOf(limiter, onPlan, 'idle')]).toEqual([20, 0]);
  });

  test('after a monthly quota becomes a daily one, what was used counts until the day ends', async () => {
    const { limiter, clock } = await start();
    await limiter.consume({ ...calls, per: 'month' }, 'k', 10);
    expect(await limiter.consume(calls, 'k')).toMatchObject({ allowed: false, retryAfterMs: 12 * HOUR });
    clock.advance(12 * HOUR);
    expect(await limiter.consume(calls, 'k')).toMatchObject({ used: 1, resetAfterMs: DAY });
  });

  test.each([1, 100, 1e6])('a budget of %d dollars counts costs of 0.0000014 exactly', async (capacity) => {
    const { limiter } = await start();
    const budget = { ...calls, capacity };
    await limiter.consume(budget, 'k', capacity - 0.00014);
    expect(admitted(await atOnce(150, () => limiter.consume(budget, 'k', 0.0000014)))).toBe(100);
  });

  test.each([0, 9])('a cost settled to %d belongs to the period of its charge', async (cost) => {
    const { limiter, clock } = await start();
    await limiter.run({ limit: calls, key: 'k', cost: 4 }, async ([usage]) => {
      expect((await usage.settle(6)).used).toBe(6);
      clock.advance(12 * HOUR);
      await limiter.consume(calls, 'k', 3);
      await usage.settle(cost);
    });
    expect(await usedOf(limiter, calls)).toBe(3);
  });

  test('a quota can be adjusted, overridden and reset, and a debt ends with its period', async () => {
    const { limiter, clock } = await start();
    expect(await limiter.adjust(calls, 'k', 25)).toMatchObject({ used: 25, retryAfterMs: 12 * HOUR });
    await limiter.override(calls, { capacity: 30 }, { key: 'k' });
    expect(await limiter.consume(calls, 'k')).toMatchObject({ allowed: true, remaining: 4 });
    expect(await limiter.consume(calls, 'k', 31)).toMatchObject({ reason: 'too-costly', retryAfterMs: Infinity });
    clock.advance(12 * HOUR);
    expect((await limiter.consume(calls, 'k')).used).toBe(1);
    expect([await limiter.reset(calls, 'k'), await limiter.reset(calls, 'k')]).toEqual([true, false]);
  });

  test('acquire waits for the next period if that is near, and is refused at once if not', async () => {
    const { limiter, pass } = await start();
    const minutely = quota({ name: 'minutely', capacity: 1, per: 'minute' });
    await limiter.acquire(minutely, 'k');
    await expect(limiter.acquire(minutely, 'k')).rejects.toMatchObject({ retryAfter: 60 });
    const waiting = limiter.acquire(minutely, 'k', { maxWait: '2m' });
    await pass(60_000, 5000);
    expect(await waiting).toMatchObject({ used: 1, delayMs: 60_000 });
  });

  test('run never has more than capacity at once, and frees the slot after a result or a throw', async () => {
    const { limiter } = await start();
    let [running, most] = [0, 0];
    const work = async (i) => {
      most = Math.max(most, ++running);
      await until(() => most > 1);
      await limiter.peek(slots, 'k');
      running--;
      if (i % 2) throw new Error('failed');
    };
    const results = await atOnce(20, (i) => limiter.run({ limit: slots, key: 'k' }, () => work(i)).catch(String));
    expect([most, results.filter(Boolean)]).toEqual([2, Array(10).fill('Error: failed')]);
    expect(await usedOf(limiter, slots)).toBe(0);
  });

  test('a holder keeps its slot for a minute, and gets it back after a reset', async () => {
    const { limiter, pass } = await start();
    const end = await occupy(limiter, { limit: slots, key: 'k', cost: 2 });
    await inTurn(6, async () => (await pass(10_000, 2000), expect(await usedOf(limiter, slots)).toBe(2)));
    expect(await limiter.reset(slots, 'k')).toBe(true);
    await pass(4000, 4000);
    expect(await limiter.peek(slots, 'k')).toMatchObject({ allowed: false, retryAfterMs: 1000 });
    await end();
    await pass(4000, 4000);
    expect(await usedOf(limiter, slots)).toBe(0);
  });

  test.each(['calls', 'slots', 'bucket'])('run charges nothing when "%s" refuses', async (name) => {
    const { limiter } = await start();
    const bucket = tokenBucket({ name: 'bucket', capacity: 2, rate: 1, per: '1d' });
    // Different keys, so that a Cluster has them in different slots.
    const entries = [calls, slots, bucket].map((limit) => ({ limit, key: limit.name, cost: 2 }));
    const full = entries.find(({ key }) => key === name)!;
    const end = await occupy(limiter, { ...full, cost: full.limit.capacity });
    const levels = async () => String(await Promise.all(entries.map(({ limit, key }) => usedOf(limiter, limit, key))));
    const before = await levels();
    await expect(limiter.run(entries, () => {}, AT_ONCE)).rejects.toMatchObject({ decision: { name } });
    await until(async () => (await levels()) === before, 2000);
    await end();
  });

  test('a concurrency limit can be blocked and overridden', async () => {
    const { limiter, clock } = await start();
    const end = await occupy(limiter);
    await limiter.block(slots, 'k', '3s');
    await end();
    await expect(occupy(limiter)).rejects.toMatchObject({ decision: { reason: 'blocked', used: 0 } });
    clock.advance(3000);
    await limiter.override(slots, { capacity: 3 });
    const ends = await inTurn(3, () => occupy(limiter));
    await expect(occupy(limiter)).rejects.toMatchObject({ retryAfter: 1 });
    await Promise.all(ends.map((each) => each()));
  });
});

test('what cannot release a slot names run', async () => {
  const { limiter }: any = await startService();
  const attempts = [
    limiter.consume(slots, 'k'),
    limiter.acquire(slots, 'k'),
    limiter.adjust(slots, 'k', 1),
    limiter.consumeAll([{ limit: slots, key: 'k' }]),
  ];
  for (const attempt of attempts) await expect(attempt).rejects.toThrow(new RegExp('"slots".*Use run'));
});

test.each([-30, 30])(
  "with the process's clock %d hours off, a period ends by Redis's, and so does its key",
  async (hours) => {
    const realNow = Date.now;
    jest.spyOn(Date, 'now').mockImplementation(() => realNow() + hours * HOUR);
    // The process reads the system's clock only every 100 ms.
    const since = performance.now();
    await until(() => performance.now() - since > 110);
    const options = redis.options();
    const { limiter } = await startService(options);
    const hourly = quota({ name: 'hourly', capacity: 1, per: 'hour', anchor: new Date(realNow() - HOUR / 2) });
    const { resetAfterMs } = await limiter.consume(hourly, 'k');
    const [key] = await redis.server.callerKeys(options.prefix);
    for (const ms of [resetAfterMs, await redis.server.admin.pttl(key)]) expect(Math.round(ms / 60_000)).toBe(30);
    expect((await limiter.consume(hourly, 'k')).allowed).toBe(false);
  },
);

test('a key with 5,000 holders is one lease in Redis, and one call renews it', async () => {
  const [options, clock, work] = [redis.options(), new ManualClock(NOON), gate()];
  const { app, limiter } = await startService({ ...options, clock });
  const sockets = { ...slots, capacity: 5000 };
  const all = atOnce(5000, () => limiter.run({ limit: sockets, key: 'k' }, work.pass));
  await work.reached(5000);
  const [key] = await redis.server.callerKeys(options.prefix);
  await redis.server.admin.config('RESETSTAT');
  await timeKeeper(clock, app)(20_000, 4000);
  expect([await usedOf(limiter, sockets), await redis.server.admin.strlen(key)]).toEqual([5000, 46]);
  expect((await redis.server.scriptStats()).calls).toBeLessThan(10);
  work.open();
  await all;
  expect(await redis.server.callerKeys(options.prefix)).toEqual([]);
});

test('fractions of slots leave nothing over', async () => {
  const options = redis.options();
  const { limiter } = await startService(options);
  const ends = await inTurn(4, (i) => occupy(limiter, { limit: slots, key: 'k', cost: [0.1, 0.2, 2 / 3, 0.7][i] }));
  for (const end of ends) await end();
  expect(await redis.server.callerKeys(options.prefix)).toEqual([]);
});

describe('two processes', () => {
  async function start() {
    const [options, clocks] = [redis.options(), [new ManualClock(NOON), new ManualClock(NOON)]];
    const [a, b] = await inTurn(2, (i) => startService({ ...options, clock: clocks[i] }));
    return { a, b, clock: clocks[1] };
  }

  test.each([0, HOUR])(
    'the slots of one that is silent end in 14 s, also if the clock steps back %d ms',
    async (ms) => {
      const { a, b, clock } = await start();
      await occupy(a.limiter);
      clock.advance(-ms);
      expect(await usedOf(b.limiter, slots)).toBe(1);
      clock.advance(13_999);
      expect(await usedOf(b.limiter, slots)).toBe(1);
      clock.advance(1);
      expect(await usedOf(b.limiter, slots)).toBe(0);
    },
  );

  test('one that closes waits for a slot that it is still asking for, and frees it when the work ends', async () => {
    const { a, b } = await start();
    await redis.server.admin.call('CLIENT', 'PAUSE', 100);
    const asking = occupy(a.limiter);
    await new Promise(setImmediate);
    const closed = a.app.close();
    const end = await asking;
    expect(await usedOf(b.limiter, slots)).toBe(1);
    await Promise.all([end(), closed]);
    expect(await usedOf(b.limiter, slots)).toBe(0);
  });
});

describe('in an outage', () => {
  async function start(options = {}, server = redis.server) {
    const proxy = await startProxy(server.port);
    cleanUp(proxy.close);
    const [prefix, clock] = [randomUUID(), new ManualClock(NOON)];
    const { app, limiter } = await startService({
      redis: proxy.url,
      prefix,
      clock,
      timeout: '100ms',
      instances: 1,
      ...options,
    });
    const other = (await startService({ redis: server.url, prefix, clock })).limiter;
    const fail = async () => {
      proxy.losesRequests = true;
      await until(async () => (await limiter.peek(calls, 'probe'), limiter.status === 'degraded'));
    };
    const recover = async () => {
      proxy.losesRequests = proxy.losesReplies = false;
      proxy.cut();
      await until(async () => !(await limiter.peek(calls, 'probe')).degraded);
    };
    const inRedis = (limit, count) => until(async () => (await usedOf(other, limit)) === count, 2000);
    return { app, proxy, limiter, other, clock, fail, recover, inRedis };
  }

  test('a quota goes on from what was used, and Redis learns the rest, unless its period is over', async () => {
    const { limiter, other, clock, fail, recover, inRedis } = await start();
    const hourly = quota({ name: 'hourly', capacity: 10, per: 'hour' });
    for (const limit of [calls, hourly]) await limiter.consume(limit, 'k', 4);
    await fail();
    for (const limit of [calls, hourly]) expect(admitted(await atOnce(9, () => limiter.consume(limit, 'k')))).toBe(6);
    clock.advance(HOUR);
    expect(await limiter.consume(hourly, 'k', 2)).toMatchObject({ used: 2, degraded: true, resetAfterMs: HOUR });
    await recover();
    await inRedis(calls, 10);
    expect(await usedOf(other, hourly)).toBe(2);
  });

  test('slots still count, and Redis learns of those that were taken and freed meanwhile', async () => {
    const { limiter, fail, recover, inRedis } = await start();
    const endFirst = await occupy(limiter);
    await fail();
    const endSecond = await occupy(limiter);
    await expect(occupy(limiter)).rejects.toMatchObject({ decision: { reason: 'exhausted', degraded: true } });
    await endFirst();
    await recover();
    await inRedis(slots, 1);
    await endSecond();
    await inRedis(slots, 0);
    // The next outage does not remember them.
    await fail();
    expect(await usedOf(limiter, slots)).toBe(0);
  });

  test('a slot that is taken while the lease is renewed is counted once', async () => {
    const { limiter, clock, inRedis } = await start();
    await occupy(limiter);
    const second = occupy(limiter);
    clock.advance(4000);
    const end = await second;
    await inRedis(slots, 2);
    await end();
    await inRedis(slots, 1);
  });

  test('each process follows its share', async () => {
    const { limiter, fail } = await start({ instances: 2 });
    await fail();
    expect(admitted(await atOnce(9, () => limiter.consume(calls, 'k')))).toBe(5);
    await occupy(limiter);
    await expect(occupy(limiter)).rejects.toMatchObject({ retryAfter: 1 });
  });

  test('a slot that was taken in Redis is free as soon as its work ends', async () => {
    const { limiter, fail } = await start();
    const entry = { limit: slots, key: 'k', cost: 2 };
    await limiter.run(entry, fail);
    expect(await limiter.peek(slots, 'k', 2)).toMatchObject({ allowed: true, degraded: true, used: 0 });
    expect(await limiter.run(entry, () => 'ran', { maxWait: '0s' })).toBe('ran');
  });

  test.each(['local', 'allow', 'deny'])('with onOutage: %s, a slot whose reply was lost is freed', async (onOutage) => {
    const { limiter, proxy, recover, inRedis, clock } = await start({ onOutage });
    proxy.losesReplies = true;
    const running = limiter.run({ limit: slots, key: 'k' }, () => 'ran').catch(() => 'refused');
    await inRedis(slots, 1);
    proxy.losesRequests = true;
    expect(await running).toBe(onOutage === 'deny' ? 'refused' : 'ran');
    await recover();
    clock.advance(4000);
    await inRedis(slots, 0);
  });

  test('a Redis that restarts empty gets back the use of a quota, and the slots that are held', async () => {
    const server = await ownRedis();
    const { limiter, inRedis } = await start({}, server);
    await limiter.consume(calls, 'k', 7);
    await occupy(limiter);
    await server.kill();
    await until(() => limiter.status === 'degraded');
    await server.launch();
    await until(() => limiter.status === 'up');
    await inRedis(calls, 7);
    await inRedis(slots, 1);
  });
});
