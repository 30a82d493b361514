// Deadlines, priorities, groups and overrides in the queue. waiting.spec.ts has the pacing itself.
import { describe, expect, jest, test } from '@jest/globals';
import { concurrencyLimit, leakyBucket, ManualClock, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { Limiter } from '../../lib/limiter/limiter.js';
import { atOnce, bothStores, cleanUp, inTurn, settled, sharedRedis, startService } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';
import { gate } from '../support/slots.js';
import { every, startWaiters as start } from '../support/waiting.js';

const redis = sharedRedis();
const ten = leakyBucket({ name: 'ten', capacity: 1, rate: 10 });
const perTenant = leakyBucket({ name: 'tenant', capacity: 1, rate: 2 });
const slots = concurrencyLimit({ name: 'one', capacity: 1 });
const forever = { maxWait: Infinity };

/** `AbortSignal.timeout` on the manual clock. */
function timeout(clock, ms) {
  const controller = new AbortController();
  clock.schedule(ms, () => controller.abort());
  return controller.signal;
}

describe.each(bothStores(redis))('on %s', (_, store) => {
  test('after 200 calls have each timed out, the next waits one turn at most', async () => {
    const { clock, left, book, pass } = await start(store());
    for (let job = 0; job < 200; job++) book(job, { signal: timeout(clock, 300 + job / 100) }, ten);
    await pass(310, 5);
    book('next', {}, ten);
    await pass(100, 5);
    expect(left).toEqual([0, 1, 2, 3, 'next'].map((job, i) => [job, i * 100]));
  });

  test("an urgent call gets the next turn, past 200 tenants that have the account's limit and their own", async () => {
    const { limiter, left, note, book, pass } = await start(store());
    for (let job = 0; job < 400; job++) {
      const entries = [
        { limit: ten, key: 'k' },
        { limit: perTenant, key: job % 200 },
      ];
      note(
        job,
        limiter.run(entries, () => {}, forever),
      );
    }
    await pass(250);
    book('urgent', { priority: 100 }, ten);
    await pass(150);
    expect(left).toEqual([0, 1, 2, 'urgent', 3].map((job, i) => [job, i * 100]));
  });

  test('an urgent call that its own limit holds up holds up nobody else', async () => {
    const { limiter, left, note, book, pass } = await start(store());
    const entries = [ten, perTenant].map((limit) => ({ limit, key: 'k' }));
    for (const job of 'AB')
      note(
        job,
        limiter.run(entries, () => {}, { priority: 1 }),
      );
    for (const job of 'abcde') book(job, {}, ten);
    await pass(600);
    expect(left).toEqual([...'AabcdBe'].map((job, i) => [job, i * 100]));
  });

  test('a call that needs two busy limits is not passed for ever', async () => {
    const { limiter, left, note, book, pass } = await start(store());
    const other = leakyBucket({ name: 'other', capacity: 1, rate: 10 });
    for (let job = 0; job < 30; job++) book(job, {}, ten);
    await pass(50);
    for (let job = 0; job < 30; job++) book(job, {}, other);
    await pass();
    const entries = [ten, other].map((limit) => ({ limit, key: 'k' }));
    note(
      'both',
      limiter.run(entries, () => {}, { priority: 1 }),
    );
    await pass(400, 10);
    expect(left.map(([job]) => job)).toContain('both');
  });

  test.each(['large', undefined])(
    'five calls of a small tenant alternate with 10,000 of the group %s',
    async (group) => {
      const { left, book, pass } = await start(store());
      for (let job = 0; job < 10_000; job++) book('large', { group, ...forever }, ten);
      await pass();
      for (let job = 0; job < 5; job++) book('small', { group: 'small' }, ten);
      await pass(1000);
      expect(left.slice(1).map(([job]) => job)).toEqual(Array(5).fill(['large', 'small']).flat());
    },
  );

  test('a take that is refused does not put the next group a turn behind', async () => {
    const { limiter, left, book, pass } = await start(store());
    await limiter.consume(ten, 'k');
    for (let job = 0; job < 5; job++) book('large', { group: 'large' }, ten);
    await pass();
    for (let job = 0; job < 2; job++) book('small', { group: 'small' }, ten);
    await pass(400);
    expect(left.map(([job]) => job)).toEqual(['large', 'small', 'large', 'small']);
  });

  test.each([
    tokenBucket({ name: 'bucket', capacity: 5, rate: 5 }),
    slidingWindow({ name: 'window', capacity: 5, per: '1s' }),
    quota({ name: 'quota', capacity: 5, per: 'day' }),
  ])('a call that finds room in a $name skips the queue, and calls that find none stay in order', async (limit) => {
    const { app, limiter, left, book, pass } = await start(store());
    const wait = jest.spyOn(app.get(Limiter).queue, 'wait');
    await book('alone', {}, limit);
    expect(wait).not.toHaveBeenCalled();

    await limiter.block(limit, 'k', '100ms');
    for (const job of 'abc') book(job, {}, limit);
    await pass(200);
    expect(left.map(([job]) => job)).toEqual(['alone', ...'abc']);
  });

  test('a call that waits behind a first try is not passed in its other limit', async () => {
    const { limiter, left, note, book, pass } = await start(store());
    const [roomy, scarce] = ['roomy', 'scarce'].map((name) => tokenBucket({ name, capacity: 2, rate: 10 }));
    await limiter.consume(scarce, 'k');
    const both = [roomy, scarce].map((limit) => ({ limit, key: 'k' }));
    book('first', {}, roomy);
    note(
      'urgent',
      limiter.run(both, () => {}, { priority: 5 }),
    );
    book('last', {}, scarce);
    await pass(200);
    expect(left).toEqual([
      ['first', 0],
      ['urgent', 0],
      ['last', 100],
    ]);
  });

  async function abortBeforeAnswer(limit) {
    const { app, limiter } = await start(store());
    const { engine } = app.get(Limiter);
    const apply = engine.apply.bind(engine);
    const slowStore = gate();
    engine.apply = (operations) => slowStore.pass().then(() => apply(operations));

    const controller = new AbortController();
    const waiting = limiter.acquire(limit, 'k', { signal: controller.signal });
    await settled();
    controller.abort(new Error('no longer wanted'));
    return { limiter, waiting, slowStore };
  }

  test('a signal ends a wait for a bucket before the store has answered', async () => {
    const { waiting, slowStore } = await abortBeforeAnswer(tokenBucket({ name: 'bucket', capacity: 5, rate: 5 }));
    await expect(waiting).rejects.toThrow('no longer wanted');
    slowStore.open();
  });

  test('a call that is aborted during its first try is rejected, and refunded', async () => {
    const limit = quota({ name: 'quota', capacity: 5, per: 'day' });
    const { limiter, waiting, slowStore } = await abortBeforeAnswer(limit);
    slowStore.open();
    await expect(waiting).rejects.toThrow('no longer wanted');
    expect((await limiter.peek(limit, 'k')).used).toBe(0);
  });

  test('a call that would be first in two lines stays in one of them', async () => {
    const { limiter, left, note, book, pass } = await start(store());
    const [x, y] = ['x', 'y'].map((name) => tokenBucket({ name, capacity: 10, rate: 10 }));
    const own = leakyBucket({ name: 'own', capacity: 1, rate: 2 });
    for (const limit of [x, y, own]) await limiter.consume(limit, 'k', limit.capacity);
    const entries = [x, y, own].map((limit) => ({ limit, key: 'k' }));
    note(
      'all',
      limiter.run(entries, () => {}),
    );
    await pass();
    for (const limit of [x, y]) book(limit.name, { cost: 10 }, limit);
    await pass(1200);
    expect(left.map(([job]) => job).sort()).toEqual(['all', 'x', 'y']);
  });

  test('an override reaches the waiters at once, and one of 0 rejects them', async () => {
    const { limiter, times, failed, book, pass } = await start(store());
    const slow = { ...ten, rate: 6, per: '1m' };
    for (const job of 'abcdef') book(job, forever, slow);
    await pass();
    await limiter.override(slow, { rate: 100, per: '1s' });
    await pass(40, 10);
    await limiter.override(slow, { capacity: 0 });
    await pass(100);
    expect([times(), failed]).toEqual([every(10, 5), [['f', expect.any(Number), 'too-costly']]]);
  });

  test('a call is rejected at its deadline, though urgent calls are next', async () => {
    const { failed, book, pass } = await start(store());
    await book('first', {}, ten);
    for (let job = 0; job < 30; job++) book(job, { priority: 1 }, ten);
    book('impatient', { maxWait: '150ms' }, ten);
    await pass(200);
    expect(failed).toEqual([['impatient', 150, 'exhausted']]);
  });

  test.each([
    ['window', slidingWindow({ name: 'w', capacity: 10, per: '2s' }), 2000],
    ['quota', quota({ name: 'q', capacity: 10, per: 'minute' }), 60_000],
  ])('of 200 calls on a %s, those that cannot be in time are rejected at once', async (_, limit, periodMs) => {
    const { times, failed, book, pass } = await start(store());
    for (let job = 0; job < 200; job++) book(job, { maxWait: `${2.5 * periodMs}ms` }, limit);
    await pass(3 * periodMs, periodMs / 4);
    expect(times()).toEqual([0, 1, 2].flatMap((period) => Array(10).fill(period * periodMs)));
    expect(failed).toEqual(every(1, 170, 30).map((job) => [job, 0, 'exhausted']));
  });

  test.each([
    [{ scale: 0 }, ten],
    [{ capacity: 0 }, slidingWindow({ name: 'w', capacity: 5, per: '100ms' })],
    [{ scale: 0 }, concurrencyLimit({ name: 's', capacity: 1 })],
  ])('a pause of 2 s with %j rejects only the calls that cannot wait that long (%#)', async (numbers, limit) => {
    const { limiter, clock, left, failed, note, pass } = await start(store());
    const work = () => new Promise<void>((resolve) => clock.schedule(50, resolve));
    const call = (job, options) => note(job, limiter.run({ limit, key: 'k' }, work, options));
    for (let job = 0; job < 20; job++) call(job, forever);
    call('impatient', { maxWait: '2049ms' });
    await pass(50);
    await limiter.override(limit, numbers, { for: '2s' });
    call('new', { maxWait: '10s' });
    await pass(1950, 650);
    const servedBefore = left.length;
    await pass(2200);
    expect([servedBefore <= 5, left.length, failed]).toEqual([true, 21, [['impatient', 50, 'exhausted']]]);
  });

  test('maxWait and a signal end the wait for a plan that hangs', async () => {
    const { clock, failed, book, pass } = await start(store());
    const limit = { ...ten, planByKey: () => new Promise(() => {}) };
    book('aborted', { signal: timeout(clock, 100), ...forever }, limit);
    book('late', { maxWait: '200ms' }, limit);
    book('no wait', { maxWait: '0s' }, limit);
    await pass(1000, 100);
    expect(failed).toEqual([
      ['aborted', 100, expect.stringContaining('aborted')],
      ['late', 200, 'unavailable'],
      ['no wait', 1000, 'unavailable'],
    ]);
  });

  test("a slow plan keeps the call's place, and uses up its maxWait", async () => {
    const { clock, left, failed, book, pass } = await start(store());
    const after = (ms) => ({
      ...ten,
      planByKey: () => new Promise((resolve) => clock.schedule(ms, () => resolve(undefined))),
    });
    book('first', {}, ten);
    book('slow', {}, after(50));
    book('late', { maxWait: '90ms' }, after(50));
    for (const job of 'ab') book(job, {}, ten);
    await pass(300);
    expect([left.map(([job]) => job), failed]).toEqual([['first', 'slow', 'a', 'b'], [['late', 50, 'exhausted']]]);
  });

  test('a wait never starts a block', async () => {
    const { limiter, failed, book, pass } = await start(store());
    const limits = [{ ...ten, blockFor: '1h' }, quota({ name: 'q', capacity: 1, per: 'minute', blockFor: '1h' })];
    for (const limit of limits) await inTurn(2, (job) => book(job, { maxWait: '50ms' }, limit));
    await pass(60_000, 60_000);
    expect(failed.map(([, , reason]) => reason)).toEqual(['exhausted', 'exhausted']);
    expect(await atOnce(2, async (i) => (await limiter.peek(limits[i], 'k')).allowed)).toEqual([true, true]);
  });

  test('maxQueue bounds those who have to wait, and waiting counts them', async () => {
    const { limiter, left, failed, book, pass } = await start(store());
    const limit = tokenBucket({ name: 'short', capacity: 3, rate: 1, maxQueue: '2' });
    for (const job of 'abcdef') book(job, {}, limit);
    await pass();
    expect([left.length, limiter.waiting(limit, 'k'), failed]).toEqual([3, 2, [['f', 0, 'exhausted']]]);
    await expect(limiter.acquire(limit, 'k')).rejects.toMatchObject({
      message: expect.stringContaining('"maxQueue" is 2'),
      decision: { retryAfterMs: 3000 },
    });
    await pass(2000, 500);
    expect([left.length, limiter.waiting(limit, 'k')]).toEqual([5, 0]);
  });

  test('a rejected call is told of the urgent calls ahead of it', async () => {
    const { limiter, book, pass } = await start(store());
    const error = book('first', {}, ten)
      .then(() => limiter.acquire(ten, 'k', { maxWait: '200ms' }))
      .catch((e) => e);
    await pass();
    for (let job = 0; job < 20; job++) book(job, { priority: 1 }, ten);
    await pass(200);
    expect((await error).decision.retryAfterMs).toBe(1900);
  });

  test.each([
    [tokenBucket({ name: 'r', capacity: 5, rate: 1, per: '1d', reserved: 2 })],
    [quota({ name: 'r', capacity: 5, per: 'day', reserved: '2' })],
    [concurrencyLimit({ name: 'r', capacity: 5, reserved: 2 })],
  ])('what is reserved is only for a priority above 0 (%#)', async (limit) => {
    const [{ limiter }, work] = [await start(store()), gate()];
    const tryAll = async (priority) => {
      const before = work.arrived;
      let refused = 0;
      for (let i = 0; i < 4; i++)
        limiter.run({ limit, key: 'k' }, work.pass, { maxWait: '0s', priority }).catch(() => refused++);
      await until(() => work.arrived - before + refused === 4);
      return 4 - refused;
    };
    expect(await limiter.peek(limit, 'k')).toMatchObject({ capacity: 5, remaining: 3 });
    expect([await tryAll(0), await tryAll(1)]).toEqual([3, 2]);
    work.open();
  });

  test.each([
    [new Date(90_000), 90_000],
    ['Thu, 01 Jan 1970 00:01:30 GMT', 90_000],
    ['6m0s', 360_000],
    ['1m1.5s', 61_500],
    [new Date(-5), 0],
  ])('block takes %p', async (until, retryAfterMs) => {
    const { limiter } = await start(store());
    await limiter.block(ten, 'k', until);
    expect((await limiter.peek(ten, 'k')).retryAfterMs).toBe(retryAfterMs);
  });
});

test('of 100,000 calls that wait for a used-up quota, one asks Redis', async () => {
  const { book, pass } = await start(redis.options());
  const limit = quota({ name: 'q', capacity: 1, per: 'day' });
  for (let job = 0; job < 100_000; job++) book(job, forever, limit);
  await pass();
  await redis.server.admin.config('RESETSTAT');
  await pass(20_000, 1000);
  // The margin is for the process's reports to the registry.
  expect((await redis.server.scriptStats()).calls).toBeLessThanOrEqual(4 + 4);
});

test("when a quota's period ends, only as many ask as can fit", async () => {
  const { app, left, book, pass } = await start(redis.options());
  const limit = quota({ name: 'q', capacity: 30, per: 'minute' });
  for (let job = 0; job < 3000; job++) book(job, forever, limit);
  await pass(59_000, 59_000);
  const apply = jest.spyOn(app.get(Limiter).engine, 'apply');
  await pass(1000, 1000);
  expect([left.length, apply.mock.calls.length]).toEqual([60, 30]);
});

describe('while 3,000 calls wait, the event loop gets a turn for every thousand steps', () => {
  const limit = quota({ name: 'q', capacity: 1, per: 'day' });
  const controller = new AbortController();

  test.each([
    [
      'time out, each with a priority of its own',
      (i) => ({ priority: i, maxWait: '1s' }),
      ({ clock }) => clock.advance(1000),
    ],
    ['are aborted', (i) => ({ group: i, signal: controller.signal }), () => controller.abort()],
    ['are blocked', () => ({ maxWait: '1h' }), ({ limiter }) => limiter.block(slots, 'k', '2h')],
    ['get room', () => ({}), ({ limiter }) => limiter.override(slots, { capacity: 1e6 })],
  ])('when they %s', async (_, optionsOf, act) => {
    const started = await start({});
    const { limiter, left, failed, note, pass } = started;
    const work = gate();
    cleanUp(work.open);
    void limiter.run({ limit: slots, key: 'k' }, work.pass);
    for (let i = 0; i < 3000; i++)
      note(
        i,
        limiter.run({ limit: slots, key: 'k' }, () => {}, optionsOf(i)),
      );
    await pass();
    await act(started);
    let most = 0;
    for (let ended = 0; ended < 3000; ended = left.length + failed.length) {
      await settled();
      most = Math.max(most, left.length + failed.length - ended);
    }
    expect(most).toBeLessThanOrEqual(2000);
  });

  test('and overrides of another limit cause no step', async () => {
    const { app, limiter, book, pass } = await start({});
    for (let job = 0; job < 200; job++) book(job, forever, limit);
    await pass();
    const add = jest.spyOn(app.get(Limiter).queue.tasks, 'add');
    await inTurn(100, (key) => limiter.override(ten, { rate: 5 }, { key }));
    await limiter.override(ten, { rate: 5 });
    await limiter.override(limit, { capacity: 5 }, { key: 'another' });
    await pass();
    expect(add).not.toHaveBeenCalled();
  });
});

describe('three processes', () => {
  test('use the whole rate, and share it, though the calls of one keep timing out', async () => {
    const { limiters, clock, left, times, note, pass } = await start(redis.options(), 3);
    for (let i = 0; i < 1000; i++)
      note(0, limiters[0].acquire(ten, 'k', { signal: timeout(clock, 5 * i), ...forever }));
    for (const process of [1, 2]) for (let i = 0; i < 50; i++) note(process, limiters[process].acquire(ten, 'k'));
    await pass(4000, 5);
    const shares = [0, 1, 2].map((process) => left.filter(([each]) => each === process).length);
    expect(times().length).toBe(41);
    expect(Math.min(...shares)).toBeGreaterThanOrEqual(13);
  });

  test('use the whole rate when each is offered five times as much, with deadlines', async () => {
    const { limiters, clock, left, note, pass } = await start(redis.options(), 3);
    for (let ms = 0; ms < 6000; ms += 20) {
      for (const limiter of limiters) note(0, limiter.acquire(ten, 'k', { signal: timeout(clock, 2000) }));
      await pass(20, 10);
    }
    expect(left.length).toBe(61);
  });

  test('hear of a reset in another within 5 s', async () => {
    const { limiters, left, book, pass } = await start(redis.options(), 3);
    const limit = quota({ name: 'q', capacity: 1, per: 'day' });
    for (const job of 'ab') book(job, forever, limit);
    await pass();
    await limiters[1].reset(limit, 'k');
    await pass(5000, 1000);
    expect(left).toEqual([
      ['a', 0],
      ['b', 5000],
    ]);
  });
});

test("in an outage under 'allow', nobody waits", async () => {
  const { times, book, pass } = await start({ redis: `redis://127.0.0.1:${await freePort()}`, onOutage: 'allow' });
  for (let job = 0; job < 20; job++) book(job, { maxWait: '1s' }, ten);
  await pass();
  expect(times()).toEqual(Array(20).fill(0));
});

test('two processes take turns for a slot that is stacked with a bucket', async () => {
  const { limiters, left, note, clock, pass } = await start(redis.options(), 2);
  const limits = [
    tokenBucket({ name: 'roomy', capacity: 99, rate: 99 }),
    concurrencyLimit({ name: 'slot', capacity: 1 }),
  ];
  const entries = limits.map((limit) => ({ limit, key: 'k' }));
  const work = () => new Promise<void>((resolve) => clock.schedule(200, resolve));
  for (let i = 0; i < 8; i++) note(i % 2, limiters[i % 2].run(entries, work));
  await pass(2400, 10);
  expect(left.map(([process]) => process).join('')).toMatch(/^.((01){3}|(10){3}).$/);
});

test('closing waits for the work that holds slots, and frees none early', async () => {
  const options = { ...redis.options(), clock: new ManualClock() };
  const [closing, other] = await atOnce(2, () => startService(options));
  const [limit, work] = [concurrencyLimit({ name: 'slots', capacity: 6 }), gate()];
  const calls = atOnce(6, () => closing.limiter.run({ limit, key: 'k' }, work.pass));
  await work.reached(6);
  let isClosed = false;
  const closed = closing.app.close().then(() => (isClosed = true));
  const used = async () => (await other.limiter.peek(limit, 'k')).used;
  await inTurn(20, () => settled().then(used));
  expect([await used(), isClosed]).toEqual([6, false]);
  work.open();
  await Promise.all([calls, closed]);
  expect(await used()).toBe(0);
});
