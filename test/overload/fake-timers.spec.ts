import { afterEach, expect, jest, test } from '@jest/globals';
import { quota, tokenBucket } from 'nestjs-buckets';
import { startService } from '../support/harness.js';

const DAY_MS = 86_400_000;
const NOON = Date.parse('2031-05-05T12:00:00Z');

afterEach(() => void jest.useRealTimers());

test.each([
  [quota({ name: 'daily', capacity: 1, per: 'day' }), DAY_MS / 2],
  [tokenBucket({ name: 'daily', capacity: 1, rate: 1, per: '1d' }), DAY_MS],
])("time follows Jest's fake timers, also after real time was read (%#)", async (limit, resetAfterMs) => {
  const { limiter } = await startService();
  await limiter.consume(limit, 'earlier');
  jest.useFakeTimers({ now: NOON });
  expect(await limiter.consume(limit, 'k')).toMatchObject({ allowed: true, resetAfterMs });
  expect((await limiter.consume(limit, 'k')).allowed).toBe(false);
  jest.setSystemTime(NOON + DAY_MS);
  expect((await limiter.consume(limit, 'k')).allowed).toBe(true);
  jest.advanceTimersByTime(DAY_MS);
  expect((await limiter.consume(limit, 'k')).allowed).toBe(true);
  jest.useRealTimers();
});
