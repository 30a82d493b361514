import { describe, expect, test } from '@jest/globals';
import { leakyBucket, ManualClock, RateLimitException, tokenBucket } from 'nestjs-buckets';
import { atOnce, bothStores, settled, sharedRedis, startService } from '../support/harness.js';

const redis = sharedRedis();
const paced = leakyBucket({ name: 'paced', capacity: 2, rate: 5 });

describe.each(bothStores(redis))('acquire on %s', (_, store) => {
  async function start() {
    const clock = new ManualClock(0);
    const { app, limiter } = await startService({ ...store(), clock });
    const turns: [unknown, number][] = [];
    const book = (job, options = {}, limit = paced) =>
      limiter.acquire(limit, 'k', options).then(() => turns.push([job, clock.now()]));
    // Calls are answered in order, so after this one every booking has been made.
    const booked = () => limiter.peek(paced, 'k').then(settled);
    const pass = async (ms) => {
      await booked();
      for (let left = ms; left > 0; left -= 50) await settled().then(() => clock.advance(50));
      await settled();
    };
    return { app, limiter, turns, book, booked, pass };
  }

  test('serves turns in order at the rate, however full the bucket', async () => {
    const { turns, book, pass } = await start();
    for (const job of 'abcde') void book(job);
    await pass(1000);
    expect(turns).toEqual([...'abcde'].map((job, i) => [job, i * 200]));
  });

  test('lets a token bucket burst first, and waits for the whole cost', async () => {
    const { turns, book, pass } = await start();
    const limit = tokenBucket({ name: 'bursty', capacity: 3, rate: 10 });
    [1, 2, 3, 1].forEach((cost, job) => book(job, { cost }, limit));
    await pass(500);
    expect(turns.map(([, time]) => time)).toEqual([0, 0, 300, 400]);
  });

  test('rejects, uncharged, a turn beyond maxWait, a cost that never fits, and a blocked key', async () => {
    const { limiter, turns, book, pass } = await start();
    void book('a');
    const error = await book('late', { maxWait: '150 ms' }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(RateLimitException);
    expect([error.getStatus(), error.retryAfter, error.decision.retryAfterMs]).toEqual([429, 1, 50]);
    await expect(book('huge', { cost: 3 })).rejects.toMatchObject({ decision: { reason: 'too-costly' } });
    await expect(book('typo', { maxWait: 200 })).rejects.toThrow('bare number');
    void book('b', { maxWait: '200ms' });
    await pass(200);
    expect(turns).toEqual([
      ['a', 0],
      ['b', 200],
    ]);
    await limiter.block(paced, 'k', '1h');
    await expect(book('blocked')).rejects.toMatchObject({ decision: { reason: 'blocked' } });
  });

  test('waits 30 s at most by default', async () => {
    const { limiter } = await start();
    await limiter.adjust(paced, 'k', 151);
    await expect(limiter.acquire(paced, 'k')).rejects.toMatchObject({ decision: { retryAfterMs: 200 } });
  });

  test('an aborted wait rejects at once, and lets nobody exceed the rate', async () => {
    const { turns, book, booked, pass } = await start();
    const controller = new AbortController();
    void book('a');
    const aborted = book('b', { signal: controller.signal });
    void book('c');
    await booked();
    controller.abort(new Error('enough'));
    await expect(aborted).rejects.toThrow('enough');
    await expect(book('never booked', { signal: controller.signal })).rejects.toThrow('enough');
    void book('d');
    await pass(600);
    expect(turns).toEqual([
      ['a', 0],
      ['c', 400],
      ['d', 600],
    ]);
  });

  test('closing the app rejects the waits with 503', async () => {
    const { app, book, booked } = await start();
    await book('a');
    const waiting = book('b').catch((error) => error.getStatus());
    await booked();
    await app.close();
    expect(await waiting).toBe(503);
  });

  test('keeps its order on the real clock, with turns closer than replies are punctual', async () => {
    const { limiter } = await startService(store());
    const order: number[] = [];
    await atOnce(3000, (i) => limiter.acquire({ ...paced, rate: 10_000 }, 'k').then(() => order.push(i)));
    expect(order).toEqual([...order.keys()]);
  });
});

test('each acquire is one call to Redis, however long it waits', async () => {
  const { limiter } = await startService(redis.options());
  await redis.server.admin.config('RESETSTAT');
  for (let i = 0; i < 4; i++) await limiter.acquire({ ...paced, rate: 20 }, 'k');
  expect((await redis.server.scriptStats()).calls).toBe(4);
});
