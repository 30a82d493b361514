import { describe, expect, test } from '@jest/globals';
import { ManualClock, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { atOnce, bothStores, inTurn, nextRecovery, ownRedis, sharedRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';

const redis = sharedRedis();
const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const blockFor = ['1m', '10m', '1h'];
const bucket = tokenBucket({ name: 'login', capacity: 1, rate: 1, per: '30s', blockFor });

/** Uses the limit up, and gives the minutes of the block that follows. Then it lets that block pass. */
async function earnBlock(limiter, clock, limit: any = bucket) {
  await limiter.consume(limit, 'ann');
  const { retryAfterMs } = await limiter.consume(limit, 'ann');
  clock.advance(retryAfterMs);
  return retryAfterMs / MINUTE;
}

describe.each(bothStores(redis))('in %s', (_, store) => {
  async function start() {
    const clock = new ManualClock('2026-01-01T00:00:00Z');
    const { limiter } = await startService({ ...store(), clock });
    return { limiter, clock, next: (limit?) => earnBlock(limiter, clock, limit) };
  }

  test.each([
    bucket,
    slidingWindow({ name: 'login', capacity: 1, per: '30s', blockFor }),
    quota({ name: 'login', capacity: 1, per: 'minute', blockFor: ' 1 Minute, 10m,1h' }),
  ])('each block of a $kind takes the next step, and the last repeats', async (limit) => {
    const { next } = await start();
    expect(await inTurn(5, () => next(limit))).toEqual([1, 10, 60, 60, 60]);
  });

  test('tries during a block, and a block by hand, take no step', async () => {
    const { limiter, clock, next } = await start();
    const decisions = await atOnce(50, () => limiter.consume(bucket, 'ann'));
    expect(new Set(decisions.map(({ retryAfterMs }) => retryAfterMs))).toEqual(new Set([0, MINUTE]));
    await limiter.block(bucket, 'ann', '2m');
    clock.advance(2 * MINUTE);
    expect(await next()).toBe(10);
  });

  test('the list starts again a day after the last block has ended, and no sooner', async () => {
    const { clock, next } = await start();
    await next();
    clock.advance(DAY - 1);
    expect(await next()).toBe(10);
    clock.advance(DAY);
    expect(await next()).toBe(1);
  });

  test('the list starts again after a reset, which says that it forgot something', async () => {
    const { limiter, next } = await start();
    await inTurn(2, () => next());
    expect([await limiter.reset(bucket, 'ann'), await limiter.reset(bucket, 'ann')]).toEqual([true, false]);
    expect(await next()).toBe(1);
  });
});

test('processes share the steps, also when they refuse at the same moment', async () => {
  const clock = new ManualClock();
  const options = { ...redis.options(), clock };
  const apps = await atOnce(2, () => startService(options));
  const minutes = await inTurn(3, async () => {
    const decisions = await atOnce(20, (i) => apps[i % 2].limiter.consume(bucket, 'ann'));
    const waits = [...new Set(decisions.filter(({ allowed }) => !allowed).map(({ retryAfterMs }) => retryAfterMs))];
    clock.advance(waits[0]);
    return waits.map((ms) => ms / MINUTE);
  });
  expect(minutes).toEqual([[1], [10], [60]]);
});

test('an outage goes on with the next step, and Redis learns of its blocks', async () => {
  const server = await ownRedis();
  const clock = new ManualClock();
  const options = { redis: server.url, clock, instances: 1 };
  const limit = { ...bucket, blockFor: ['1m', '2m', '3m', '4m', '5m'] };
  const { limiter } = await startService(options);
  expect(await earnBlock(limiter, clock, limit)).toBe(1);

  await server.admin.save();
  await server.kill();
  await until(() => limiter.status === 'degraded');
  expect(await inTurn(2, () => earnBlock(limiter, clock, limit))).toEqual([2, 3]);
  clock.advance(10 * MINUTE);

  await Promise.all([nextRecovery(limiter), server.launch()]);
  await limiter.peek(limit, 'ann');
  const other = await startService(options);
  expect(await earnBlock(other.limiter, clock, limit)).toBe(4);
});

test('the history is stored as its count and the end of the last block', async () => {
  const clock = new ManualClock(1000);
  const options = { ...redis.options(), clock };
  const { limiter } = await startService(options);
  await inTurn(2, () => earnBlock(limiter, clock));
  const [key] = await redis.server.admin.keys(`${options.prefix}:*:b`);
  const numbers = Buffer.from(Float64Array.of(2, 1000 + 11 * MINUTE).buffer);
  expect(await redis.server.admin.getBuffer(key)).toEqual(Buffer.concat([Buffer.of(0xb4), numbers]));
});

test.each([
  [[], 'from 1 to 20 durations'],
  [Array(21).fill('1m'), 'from 1 to 20 durations'],
  [['1m', '0s'], 'above 0'],
  [['1m', 600], 'A bare number has no unit'],
  [['1m', undefined], 'Give one number and a unit'],
  ['1,5m', 'A bare number has no unit'],
])('blockFor: %j is rejected', (steps: any, message) => {
  expect(() => tokenBucket({ ...bucket, blockFor: steps })).toThrow(message);
});
