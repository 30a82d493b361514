// Who gets the next turn: among processes, among groups, and in a full queue.
import { describe, expect, test } from '@jest/globals';
import { concurrencyLimit, leakyBucket, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { keepCalling, startDistant } from '../support/distant.js';
import { bothStores, sharedRedis } from '../support/harness.js';
import { gate } from '../support/slots.js';
import { startWaiters as start } from '../support/waiting.js';

const redis = sharedRedis();
const forever = { maxWait: Infinity };
const windowOf = (capacity, name = 'window') => slidingWindow({ name, capacity, per: '1s' });
const ten = leakyBucket({ name: 'ten', capacity: 1, rate: 10 });

describe('processes', () => {
  test.each([
    [0, 2000],
    [1, 1010],
  ])('a cost of 300 with priority %d passes a window that another keeps full with costs of 5', async (priority, by) => {
    const { limiters, clock, pass } = await startDistant(redis.options(), [2, 8]);
    const limit = windowOf(800);
    const stop = keepCalling(200, (signal) => limiters[0].acquire(limit, 'k', { cost: 5, signal, ...forever }));
    await pass(100);
    let servedAt = Infinity;
    void limiters[1].acquire(limit, 'k', { cost: 300, priority }).then(() => (servedAt = clock.now()));
    await pass(2000);
    await stop();
    expect(servedAt).toBeLessThanOrEqual(by + 20);
  });

  test.each([250, 50])(
    'with %d callers each share a window evenly, though one is 3 ms further off',
    async (callers) => {
      const { limiters, pass } = await startDistant(redis.options(), [1, 4]);
      const served = [0, 0];
      const stops = limiters.map((limiter, i) =>
        keepCalling(callers, (signal) => limiter.acquire(windowOf(100), 'k', { signal }).then(() => served[i]++)),
      );
      await pass(900);
      // Nobody had to wait for the first hundred.
      served.fill(0);
      await pass(4000);
      for (const stop of stops) await stop();
      expect(served[0] + served[1]).toBe(400);
      expect(Math.abs(served[0] - served[1])).toBeLessThanOrEqual(20);
    },
  );

  test.each([
    ['bucket', tokenBucket({ name: 'kind', capacity: 2, rate: 2 }), 1000],
    ['leaky bucket', leakyBucket({ name: 'kind', capacity: 2, rate: 2 }), 1000],
    ['window', windowOf(2), 1000],
    ['quota', quota({ name: 'kind', capacity: 2, per: 'minute' }), 60_000],
    ['concurrency limit', concurrencyLimit({ name: 'kind', capacity: 2 }), 1000],
  ])('of a %s serve the higher priority first, also in the one that is far off', async (_, limit, periodMs) => {
    const { limiters, sleep, pass } = await startDistant(redis.options(), [0, 20]);
    const order: string[] = [];
    const call = (process, job, priority) =>
      limiters[process].run({ limit, key: 'k' }, () => (order.push(job), sleep(1000)), { priority, ...forever });
    const calls = [...'aaaaaa'].map((job) => call(0, job, 1));
    await pass(100);
    const before = order.length;
    calls.push(...[...'BBBB'].map((job) => call(1, job, 2)));
    await pass(7 * periodMs);
    await Promise.all(calls);
    expect(order.slice(before, before + 4).join('')).toBe('BBBB');
  });

  test('that each need the same two limits, and nearly all of them, never wait for each other', async () => {
    const { limiters, pass } = await startDistant(redis.options(), [2, 6, 20]);
    const [x, y] = ['x', 'y'].map((name) => tokenBucket({ name, capacity: 20, rate: 100 }));
    const large = [x, y].map((limit) => ({ limit, key: 'k', cost: 15 }));
    const served = [0, 0, 0];
    const stops = [large, { limit: y, key: 'k' }, large].map((entries, i) =>
      keepCalling(5, (signal) => limiters[i].run(entries, () => served[i]++, { signal })),
    );
    await pass(3000);
    for (const stop of stops) await stop();
    expect(Math.min(served[0], served[2])).toBeGreaterThanOrEqual(5);
    expect(15 * served[0] + served[1] + 15 * served[2]).toBeGreaterThanOrEqual(0.97 * 300);
  });

  test('go on without one that has died, once its claim has ended', async () => {
    const { limiters, clock, network, pass } = await startDistant(redis.options(), [0, 0]);
    const times: number[] = [];
    const stops = [
      keepCalling(3, (signal) => limiters[0].acquire(ten, 'k', { signal }).then(() => times.push(clock.now()))),
      keepCalling(3, (signal) => limiters[1].acquire(ten, 'k', { signal, priority: 1 })),
    ];
    await pass(1000);
    network.roundTripsMs[1] = Infinity;
    await pass(1000);
    for (const stop of stops) await stop();
    const after = times.filter((time) => time > 100);
    expect([after[0] > 1000, after[0] <= 1500, after.length >= 5]).toEqual([true, true, true]);
  });
});

describe.each(bothStores(redis))('on %s', (_, store) => {
  test.each([1, 100])('groups of %d callers get about half each, though one has 40 times the cost', async (callers) => {
    const { limiter, pass } = await start(store());
    const limit = tokenBucket({ name: 'tokens', capacity: 40, rate: 200 });
    await limiter.consume(limit, 'k', 40);
    const tokens = { 1: 0, 40: 0 };
    const stops = [1, 40].map((cost) =>
      keepCalling(cost === 1 ? 100 : callers, (signal) =>
        limiter.acquire(limit, 'k', { cost, group: cost, signal, ...forever }).then(() => (tokens[cost] += cost)),
      ),
    );
    await pass(2000, 10);
    for (const stop of stops) await stop();
    expect(tokens[1] + tokens[40]).toBeGreaterThanOrEqual(360);
    expect(Math.abs(tokens[1] - tokens[40])).toBeLessThan(2 * 40);
  });

  test('a new group is not behind the others because urgent calls have been served', async () => {
    const { left, book, pass } = await start(store());
    for (let job = 0; job < 10; job++) book('urgent', { priority: 1 }, ten);
    for (let job = 0; job < 10; job++) book('old', { group: 'old' }, ten);
    await pass(850);
    book('new', { group: 'new' }, ten);
    await pass(250);
    expect(left.slice(10).map(([job]) => job)).toEqual(['old', 'new']);
  });

  test('a full queue gives up its newest call of the lowest priority for a higher one', async () => {
    const { left, failed, book, pass } = await start(store());
    const limit = { ...ten, maxQueue: 3 };
    const priorities = { first: 0, a: -1, b: -1, c: 0, urgent: 1, 'too low': -1, d: 0, equal: 0 };
    for (const [job, priority] of Object.entries(priorities)) await (book(job, { priority }, limit), pass());
    await pass(400);
    expect(left.map(([job]) => job)).toEqual(['first', 'urgent', 'c', 'd']);
    expect(failed).toEqual(['b', 'too low', 'a', 'equal'].map((job) => [job, 0, 'exhausted']));
  });

  test('a full queue does not hide a reserved slot, and loses no call for it', async () => {
    const { limiter, left, failed, note, pass } = await start(store());
    const entry = { limit: concurrencyLimit({ name: 'slots', capacity: 2, reserved: 1, maxQueue: 3 }), key: 'k' };
    const work = gate();
    for (const job of 'abcd') note(job, limiter.run(entry, work.pass));
    await pass();
    expect(await limiter.run(entry, () => 'ran', { priority: 1 })).toBe('ran');
    work.open();
    await pass();
    expect([left.length, failed]).toEqual([4, []]);
  });
});
