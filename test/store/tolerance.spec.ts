import { describe, expect, test } from '@jest/globals';
import { concurrencyLimit, leakyBucket, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { admitted, inTurn, sharedRedis, startService } from '../support/harness.js';

const redis = sharedRedis();
const common = { name: 'api', capacity: 1000, tolerance: 0.1 };
const bucket = tokenBucket({ ...common, rate: 1, per: '1d' });
const KINDS = [bucket, slidingWindow({ ...common, per: '1d' }), quota({ ...common, per: 'year' })];

describe.each(KINDS)('a $kind limit', (limit) => {
  test('admits a lone caller the capacity, counts each call once, and rarely asks Redis', async () => {
    const { limiter } = await startService(redis.options());
    await redis.server.admin.config('RESETSTAT');
    const decisions = await inTurn(1010, () => limiter.consume(limit, 'a'));

    expect(admitted(decisions)).toBe(1000);
    expect(decisions.slice(0, 1000).map(({ used }) => used)).toEqual(Array.from({ length: 1000 }, (_, i) => i + 1));
    expect((await redis.server.scriptStats()).calls).toBeLessThan(500);
    expect((await limiter.peek(limit, 'a')).used).toBe(1000);
  });
});

describe('the option', () => {
  test.each([10, '10%', -0.1, 1.01, '', null, true, NaN])('%p gets a message', (tolerance: any) => {
    expect(() => tokenBucket({ ...bucket, tolerance })).toThrow(/"tolerance" is .* from 0 to 1, such as 0.1 for 10%/);
  });

  test('is refused where a limit must stay exact', () => {
    expect(() => concurrencyLimit(common as any)).toThrow(/"tolerance" is 0.1. Slots are always exact/);
    expect(() => leakyBucket({ ...common, rate: 1 })).toThrow(/"tolerance" is 0.1. This bucket holds requests/);
    expect(() => tokenBucket({ ...bucket, count: 'failures' })).toThrow(/"tolerance" is 0.1. A limit with "count"/);
    expect(() => tokenBucket({ ...bucket, count: 'failures', tolerance: '0' })).not.toThrow();
    expect(() => leakyBucket({ ...common, rate: 1, immediate: 1000 })).not.toThrow();
  });
});
