import { describe, expect, test } from '@jest/globals';
import { leakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import { charge } from '../support/charging.js';
import { admitted, atOnce, bothStores, inTurn, sharedRedis, startService } from '../support/harness.js';

const redis = sharedRedis();
const ten = tokenBucket({ name: 'ten', capacity: 10, rate: 1 });

describe.each(bothStores(redis))('on %s', (_, store) => {
  async function start() {
    const clock = new ManualClock();
    return { clock, ...(await startService({ ...store(), clock })) };
  }

  test.each([
    [10, 0],
    [4, 6],
  ])('a cost of 10 that is refunded after %d s gives back %d', async (seconds, refund) => {
    const { app, limiter, clock } = await start();
    const slow = await charge(app, ten, 'k', 10);
    clock.advance(seconds * 1000);
    const burst = async () => admitted(await atOnce(11, () => limiter.consume(ten, 'k')));
    expect(await burst()).toBe(seconds);
    await slow!.refund();
    expect(await burst()).toBe(refund);
  });

  test.each([
    ['block', '1m', 11],
    ['adjust', 1, 10],
  ])("%s with the declared numbers keeps a plan's use", async (method, amount, left) => {
    const { limiter, clock } = await start();
    const declared = tokenBucket({ name: 'calls', capacity: 100_000, rate: 100_000, per: '30d' });
    const free = { ...declared, capacity: 1000, rate: 1000 };
    await limiter.consume(free, 'k', 1000);
    clock.advance(8 * 3_600_000);
    await limiter[method](declared, 'k', amount);
    clock.advance(60_000);
    expect((await limiter.peek(free, 'k')).remaining).toBe(left);
  });

  test('a charge drains sooner once a wait ahead of it is cancelled, and its refund knows that', async () => {
    const { app, limiter, clock } = await start();
    const limit = leakyBucket({ name: 'paced', capacity: 10, rate: 1 });
    const [, cancelled, slow] = await inTurn(3, (i) => charge(app, limit, 'k', [1, 5, 4][i]));
    await cancelled!.refund();
    expect((await limiter.peek(limit, 'k')).used).toBe(5);
    clock.advance(5000);
    await limiter.consume(limit, 'k', 10);
    await slow!.refund();
    expect((await limiter.peek(limit, 'k')).used).toBe(10);
  });

  test('peek answers for the cost that it is given, or that the limit has', async () => {
    const { limiter } = await start();
    const limit = { ...ten, capacity: 100 };
    await limiter.consume(limit, 'k', 30);
    const refusal = { allowed: false, remaining: 70, retryAfterMs: 10_000 };
    expect(await limiter.peek(limit, 'k', 80)).toMatchObject(refusal);
    expect(await limiter.peek({ ...limit, cost: 80 }, 'k')).toMatchObject(refusal);
    expect((await limiter.peek(limit, 'k', 70)).allowed).toBe(true);
  });
});

test('Redis remembers a refund for as long as a charge behind it could be refunded', async () => {
  const options = redis.options();
  const { app } = await startService(options);
  const limit = { ...ten, per: '1h' };
  const [large, , small] = await inTurn(3, (i) => charge(app, limit, 'k', [8, 1, 1][i]));
  await large!.refund();
  await small!.refund();
  const [log] = await redis.server.admin.keys(`${options.prefix}:*:r`);
  // Without the log, the charge in the middle would seem to wait behind 8 tokens, and to be whole for 8 hours.
  expect(await redis.server.admin.pttl(log)).toBeGreaterThan(9 * 3_600_000);
});
