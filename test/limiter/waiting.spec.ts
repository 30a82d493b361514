import { describe, expect, test } from '@jest/globals';
import { concurrencyLimit, leakyBucket, quota, RateLimitException, tokenBucket } from 'nestjs-buckets';
import { Limiter } from '../../lib/limiter/limiter.js';
import { atOnce, bothStores, inTurn, recordEvents, sharedRedis, startService } from '../support/harness.js';
import { freePort } from '../support/net.mjs';
import { every, paced, startWaiters as start } from '../support/waiting.js';

const redis = sharedRedis();
const tenASecond = leakyBucket({ name: 'ten', capacity: 1, rate: 10 });
const deadPort = await freePort();
const stores = [
  ...bothStores(redis),
  ['Redis in an outage', () => ({ redis: `redis://127.0.0.1:${deadPort}` })],
] as const;

describe.each(stores)('on %s', (_, store) => {
  test('turns come in order at the rate, however full the bucket', async () => {
    const { left, book, pass } = await start(store());
    for (const job of 'abcde') book(job);
    await pass(1000);
    expect(left).toEqual([...'abcde'].map((job, i) => [job, i * 200]));
  });

  test('a token bucket bursts first, and a call waits for its whole cost', async () => {
    const { times, book, pass } = await start(store());
    const limit = tokenBucket({ name: 'bursty', capacity: 3, rate: 10 });
    [1, 2, 3, 1].forEach((cost, job) => book(job, { cost }, limit));
    await pass(500);
    expect(times()).toEqual([0, 0, 300, 400]);
  });

  test('a turn beyond maxWait, or a cost that never fits, is rejected at once and uncharged', async () => {
    const { limiter, left, failed, book, pass } = await start(store());
    await book('a');
    const error = await limiter.acquire(paced, 'k', { maxWait: '150 ms' }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(RateLimitException);
    expect([error.getStatus(), error.retryAfter, error.decision.retryAfterMs]).toEqual([429, 1, 200]);
    expect(error.message).toBe('Cannot wait for rate limit "paced": its turn would not come within "maxWait".');
    expect(error.getResponse().message).toBe('Too Many Requests');
    await book('huge', { cost: 3 });
    await expect(limiter.acquire(paced, 'k', { maxWait: 200 as any })).rejects.toThrow('bare number');
    for (const job of 'bcde') book(job, { maxWait: '400ms' });
    await pass(1000);
    expect(left).toEqual([...'abc'].map((job, i) => [job, i * 200]));
    expect(failed).toEqual([
      ['huge', 0, 'too-costly'],
      ['d', 0, 'exhausted'],
      ['e', 0, 'exhausted'],
    ]);
  });

  test('with maxWait 0, all that fit go, and no others', async () => {
    const { left, failed, book, pass } = await start(store());
    for (let job = 0; job < 7; job++) book(job, { maxWait: '0s' }, tokenBucket({ name: 'five', capacity: 5, rate: 1 }));
    await pass();
    expect([left.length, failed.length]).toEqual([5, 2]);
  });

  test('the default maxWait is 30 s', async () => {
    const { failed, book, pass } = await start(store());
    for (let job = 0; job < 153; job++) book(job);
    await pass();
    expect(failed.map(([job]) => job)).toEqual([151, 152]);
  });

  test('a cancelled wait rejects with its reason, and those behind it move up', async () => {
    const { left, failed, book, pass } = await start(store());
    const controller = new AbortController();
    book('a');
    book('b', { signal: controller.signal });
    book('c');
    await pass();
    controller.abort(new Error('enough'));
    book('too late', { signal: controller.signal });
    book('d');
    await pass(600);
    expect(failed.map(([, , reason]) => reason)).toEqual(['enough', 'enough']);
    expect(left).toEqual([
      ['a', 0],
      ['c', 200],
      ['d', 400],
    ]);
  });

  test('after 100 waits are aborted, the next waits one turn', async () => {
    const { left, book, pass } = await start(store());
    const controller = new AbortController();
    for (let job = 0; job < 100; job++) book(job, { signal: controller.signal }, tenASecond);
    await pass();
    controller.abort();
    book('next', {}, tenASecond);
    await pass(200);
    expect(left).toEqual([
      [0, 0],
      ['next', 100],
    ]);
  });

  test('after a stall, calls still leave 100 ms apart', async () => {
    const { times, book, pass, clock } = await start(store());
    for (let job = 0; job < 6; job++) book(job, {}, tenASecond);
    await pass();
    clock.advance(1000);
    await pass(500, 10);
    expect(times()).toEqual([0, ...every(100, 5, 1000)]);
  });

  test("after a stall in a process's very first round trip, calls still leave 100 ms apart", async () => {
    const { times, book, pass, clock } = await start(store());
    for (let job = 0; job < 3; job++) book(job, {}, tenASecond);
    await Promise.resolve();
    clock.advance(1000);
    await pass(200, 10);
    expect(times()).toEqual(every(100, 3, 1000));
  });

  test('a call that finds room just before a stall does not leave on top of a whole burst', async () => {
    const { times, book, pass, clock } = await start(store());
    const burstOfTwo = tokenBucket({ name: 'two', capacity: 2, rate: 10 });
    for (let job = 0; job < 4; job++) book(job, {}, burstOfTwo);
    await Promise.resolve();
    clock.advance(1000);
    await pass(200, 10);
    expect(times()).toEqual([1000, 1000, 1100, 1200]);
  });

  test.each(['0s', '30s'])('a stall before the answer rejects no call that fits, with maxWait %s', async (maxWait) => {
    const { left, failed, book, pass, clock } = await start(store());
    const limit = tokenBucket({ name: 'daily', capacity: 10, rate: 1, per: '1d' });
    await book('first', {}, limit);
    for (const job of 'abc') book(job, { cost: 3, maxWait }, limit);
    // The take has been sent.
    await Promise.resolve();
    clock.advance(100);
    await pass();
    expect([left.map(([job]) => job), failed]).toEqual([['first', ...'abc'], []]);
  });

  test('a process that stalls again and again serves many calls between the stalls', async () => {
    const { book, pass, left } = await start(store());
    for (let job = 0; job < 500; job++) void book(job, {}, { ...paced, rate: 1000 });
    await pass(1000, 50);
    expect(left.length).toBeGreaterThanOrEqual(100);
    expect(left.map(([job]) => job)).toEqual([...left.keys()]);
  });

  test('after a stall at a high rate, no more than 20 ms of turns go together', async () => {
    const { times, book, pass, clock } = await start(store());
    for (let job = 0; job < 300; job++) book(job, {}, { ...tenASecond, rate: 1000 });
    await pass();
    clock.advance(1000);
    await pass(400, 10);
    expect(times()).toHaveLength(300);
    expect(times().filter((time) => time === 1000).length).toBeLessThanOrEqual(20);
  });

  test('a higher priority goes first, also past a turn that is booked', async () => {
    const { left, book, pass } = await start(store());
    for (const job of 'abc') book(job);
    book('low', { priority: -1 });
    book('d');
    await pass(50);
    book('high', { priority: '1' });
    book('highest', { priority: 2 });
    await pass(1200);
    expect(left).toEqual(['a', 'highest', 'high', 'b', 'c', 'd', 'low'].map((job, i) => [job, i * 200]));
  });

  test('under 1 call a second and 100 words at 10 a second, both hold', async () => {
    const { limiter, times, note, pass } = await start(store());
    const calls = leakyBucket({ name: 'calls', capacity: 1, rate: 1 });
    const words = tokenBucket({ name: 'words', capacity: 100, rate: 10 });
    for (const cost of [100, 50, 1, 1, 1, 60]) {
      note(
        cost,
        limiter.run(
          [
            { limit: calls, key: 'k' },
            { limit: words, key: 'k', cost },
          ],
          () => {},
        ),
      );
    }
    await pass(12_000, 100);
    expect(times()).toEqual([0, 5000, 6000, 7000, 8000, 11_300]);
  });

  test("one user's slow limit does not waste a shared one", async () => {
    const { limiter, left, note, pass } = await start(store());
    const perUser = leakyBucket({ name: 'user', capacity: 1, rate: 1 });
    for (let i = 0; i < 25; i++) {
      const user = Math.floor(i / 5);
      note(
        user,
        limiter.run(
          [
            { limit: perUser, key: user },
            { limit: tenASecond, key: 'all' },
          ],
          () => {},
        ),
      );
    }
    await pass(4500);
    expect(left).toEqual(every(1000, 5).flatMap((second) => every(100, 5, second).map((time, user) => [user, time])));
  });

  test('tokens that are settled back move the waiters up', async () => {
    const { limiter, left, note, pass } = await start(store());
    const entry = { limit: tokenBucket({ name: 'words', capacity: 100, rate: 10 }), key: 'k', cost: 100 };
    const usage = await limiter.run(entry, ([first]) => first);
    note(
      'next',
      limiter.run(entry, () => {}),
    );
    await pass(1000, 500);
    await usage.settle(30);
    await pass(3000, 500);
    expect(left).toEqual([['next', 3000]]);
  });

  test('run waits for a slot and a quota, and charges all or nothing', async () => {
    const { limiter, left, failed, note, pass } = await start(store());
    const slots = concurrencyLimit({ name: 'slots', capacity: 1 });
    const perMinute = quota({ name: 'quota', capacity: 2, per: 'minute' });
    const entries = [slots, perMinute].map((limit) => ({ limit, key: 'k' }));
    let finish;
    note(
      'long',
      limiter.run(entries, () => new Promise((resolve) => (finish = resolve))),
    );
    note(
      'impatient',
      limiter.run(entries, () => {}, { maxWait: '1s' }),
    );
    for (const job of ['second', 'third'])
      note(
        job,
        limiter.run(entries, () => {}, { maxWait: '2m' }),
      );
    await pass(2000, 500);
    expect([failed, (await limiter.peek(perMinute, 'k')).used]).toEqual([[['impatient', 1000, 'exhausted']], 1]);
    finish();
    await pass(60_000, 1000);
    expect(left).toEqual([
      ['long', 2000],
      ['second', 2000],
      ['third', 60_000],
    ]);
  });

  test('a wait reports one decision, with the time that it waited', async () => {
    const { limiter, book, pass } = await start(store());
    const events = recordEvents(limiter, 'decision');
    for (const job of 'ab') book(job);
    await pass(200);
    expect(events.map(({ allowed, delayMs }) => [allowed, delayMs])).toEqual([
      [true, 0],
      [true, 200],
    ]);
  });

  test('closing the app rejects the waits with 503', async () => {
    const { app, failed, book, pass } = await start(store());
    for (const job of 'abc') book(job);
    await pass();
    await app.close();
    expect(failed).toEqual([
      ['b', 0, 'unavailable'],
      ['c', 0, 'unavailable'],
    ]);
  });

  test('a full room rejects those that would have to wait', async () => {
    const { app, limiter, failed, left, book, note, pass } = await start(store());
    Object.assign(app.get(Limiter).queue, { maxWaiting: 2 });
    await book('a');
    for (const job of 'bcd') book(job);
    note('other key', limiter.acquire(paced, 'other'));
    await pass(400);
    expect([left.map(([job]) => job), failed]).toEqual([['a', 'other key', 'b', 'c'], [['d', 0, 'unavailable']]]);
  });
});

describe.each(bothStores(redis))('a block on %s', (_, store) => {
  test('stops the waiters, who go on at the rate when it ends', async () => {
    const { limiter, times, failed, book, pass } = await start(store());
    for (let job = 0; job < 20; job++) book(job, {}, tenASecond);
    book('impatient', { maxWait: '2900ms' }, tenASecond);
    await pass(150);
    await limiter.block(tenASecond, 'k', '3s');
    book('new', {}, tenASecond);
    await pass(5000);
    expect([times(), failed]).toEqual([[0, 100, ...every(100, 19, 3150)], [['impatient', 150, 'blocked']]]);
  });

  test("of '0s' does nothing, and a reset ends one early", async () => {
    const { limiter, left, book, pass } = await start(store());
    await limiter.block(paced, 'k', '0s');
    await book('a');
    await limiter.block(paced, 'k', '20s');
    book('b');
    await pass(1000);
    await limiter.reset(paced, 'k');
    await pass();
    expect(left).toEqual([
      ['a', 0],
      ['b', 1000],
    ]);
  });
});

test('a block on one limit does not make a line give back and book its other turns without end', async () => {
  const { limiter, left, note, pass } = await start(redis.options());
  const slots = concurrencyLimit({ name: 'slots', capacity: 1 });
  await limiter.block(slots, 'k', '1s');
  await redis.server.admin.config('RESETSTAT');
  const entries = [paced, slots].map((limit) => ({ limit, key: 'k' }));
  note(
    'a',
    limiter.run(entries, () => {}),
  );
  await pass(1000, 500);
  expect([left, (await redis.server.scriptStats()).calls < 15]).toEqual([[['a', 1000]], true]);
});

test('a slot that this process releases is taken at once, whatever calls are on their way to Redis', async () => {
  const { limiter } = await start(redis.options());
  const entry = { limit: concurrencyLimit({ name: 'slot', capacity: 1 }), key: 'k' };
  const order: string[] = [];
  const run = (job, work = () => {}) => limiter.run(entry, () => (order.push(job), work()));
  // The clock stands still, so a line that paused to ask again later would never go on.
  for (let ticks = 0; ticks < 12; ticks++) {
    let late;
    const work = async () => {
      void inTurn(ticks, () => {}).then(() => (late = run('f')));
    };
    await Promise.all([run('d', work), run('e')]);
    await late;
  }
  expect(order.join('')).toBe('def'.repeat(12));
}, 3000);

describe('a long queue', () => {
  test('tells a new call at once whether it can be in time, after cancellations and by its priority', async () => {
    const { failed, left, book, pass } = await start({});
    const controller = new AbortController();
    for (let job = 0; job < 50; job++) book(job, { signal: job % 5 === 4 ? controller.signal : undefined }, tenASecond);
    await pass();
    controller.abort();
    for (const [job, maxWait, priority] of [
      ['late', '3900ms', 0],
      ['in time', '4s', 0],
      ['urgent', '100ms', 1],
      ...[200, 300, 400, 500].map((ms) => [`urgent ${ms}`, `${ms}ms`, 1]),
      ['urgent but late', '500ms', 1],
    ] as any[]) {
      book(job, { maxWait, priority }, tenASecond);
      await pass();
    }
    expect(failed.filter(([job]) => typeof job === 'string')).toEqual([
      ['late', 0, 'exhausted'],
      ['urgent but late', 0, 'exhausted'],
    ]);
    await pass(5000);
    // The urgent calls took its place.
    expect([left.length, failed.at(-1)![0]]).toEqual([45, 'in time']);
  });
});

describe('two processes', () => {
  test("obey each other's blocks, in order", async () => {
    const { limiters, left, book, pass } = await start(redis.options(), 2);
    for (let job = 0; job < 20; job++) book(job, {}, tenASecond);
    await pass(150);
    await limiters[1].block(tenASecond, 'k', '3s');
    await pass(5000);
    expect(left).toEqual([0, 100, ...every(100, 18, 3150)].map((time, job) => [job, time]));
  });

  test('share the rate evenly, however many wait in each', async () => {
    const { limiters, left, times, note, pass } = await start(redis.options(), 2);
    for (let i = 0; i < 100; i++) note(0, limiters[0].acquire(paced, 'k'));
    await pass();
    for (let i = 0; i < 10; i++) note(1, limiters[1].acquire(paced, 'k'));
    await pass(4200);
    expect([left.filter(([process]) => process === 1).length, times()]).toEqual([10, every(200, 22)]);
  });

  test('do not let small costs starve a large one, also after a block', async () => {
    const { limiters, left, note, pass } = await start(redis.options(), 2);
    const limit = tokenBucket({ name: 'words', capacity: 20, rate: 20 });
    for (let i = 0; i < 200; i++) note('small', limiters[0].acquire(limit, 'k'));
    await pass(100);
    for (let i = 0; i < 2; i++) note('large', limiters[1].acquire(limit, 'k', { cost: 20 }));
    await pass(1500);
    await limiters[0].block(limit, 'k', '1s');
    await pass(6000);
    expect(left.filter(([job]) => job === 'small').length).toBeLessThan(200);
    expect(left.filter(([job]) => job === 'large')).toHaveLength(2);
  });

  test('take turns for a slot', async () => {
    const { limiters, left, note, clock, pass } = await start(redis.options(), 2);
    const entry = { limit: concurrencyLimit({ name: 'slot', capacity: 1 }), key: 'k' };
    const work = () => new Promise<void>((resolve) => clock.schedule(200, resolve));
    for (let i = 0; i < 8; i++) note(i % 2, limiters[i % 2].run(entry, work));
    await pass(2400, 10);
    // The first call finds the slot free, and the turns begin after it.
    expect(
      left
        .slice(1, -1)
        .map(([process]) => process)
        .join(''),
    ).toMatch(/^(01){3}$|^(10){3}$/);
  });
});

test('waiters do not poll: each costs one call to Redis', async () => {
  const { left, book, pass } = await start(redis.options());
  await redis.server.admin.config('RESETSTAT');
  for (const job of 'abcd') book(job, {}, { ...paced, rate: 0.2 });
  await pass(15_000, 100);
  const { calls } = await redis.server.scriptStats();
  // The margin is for the process's reports to the registry.
  expect([left.length, calls >= 4 && calls <= 8]).toEqual([4, true]);
});

test.each(bothStores(redis))('on %s and the real clock, 3,000 calls keep their order', async (_, store) => {
  const { limiter } = await startService(store());
  const order: number[] = [];
  await atOnce(3000, (i) => limiter.acquire({ ...paced, rate: 10_000 }, 'k').then(() => order.push(i)));
  expect(order).toEqual([...order.keys()]);
});
