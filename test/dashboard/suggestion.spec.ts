import { expect, test } from '@jest/globals';
import { ManualClock, quota, tokenBucket } from 'nestjs-buckets';
import { lastingScales, suggestionFor } from '../../lib/dashboard/page/suggestion.js';
import { startDashboard } from '../support/dashboard.js';

const bucket = { name: 'api', capacity: 10, rate: 1, per: '1h' };
const planByKey = () => ({ capacity: 100, rate: 50, per: '1m' });
const LIMITS = {
  'a bucket': tokenBucket(bucket),
  'a bucket with plans': tokenBucket({ ...bucket, planByKey }),
  'a soft quota': quota({ name: 'api', capacity: 10, per: 'day', soft: true, planByKey: () => ({ capacity: 100 }) }),
};
const EARLIER = {
  nothing: [],
  'a half for everyone': [{ scale: 0.5 }, { for: '1h' }],
  'their lasting percentage': [{ scale: 3 }, { key: 'ann' }],
  'their temporary percentage': [{ scale: 3 }, { key: 'ann', for: '1h' }],
  'their lasting number': [{ capacity: 500 }, { key: 'ann' }],
  'their temporary number': [{ capacity: 500 }, { key: 'ann', for: '1h' }],
};
const cases = Object.keys(LIMITS).flatMap((limit) => Object.keys(EARLIER).map((earlier) => [limit, earlier]));

test.each(cases)('the form doubles %s, after %s', async (limit, earlier) => {
  const { limiter, call } = await startDashboard({
    options: { definitions: [LIMITS[limit]], clock: new ManualClock() },
  });
  if (earlier !== 'nothing') await limiter.override('api', EARLIER[earlier][0], EARLIER[earlier][1]);
  const [before] = await call('inspect', { key: 'ann' });

  const { mode, percent, capacity, rate, per } = suggestionFor(before);
  const numbers = mode === 'percent' ? { scale: percent / 100 } : { capacity, ...(rate && { rate, per }) };
  await call('override', { name: 'api', key: 'ann', numbers, for: '1d' });
  expect(await call('inspect', { key: 'ann' })).toMatchObject([{ capacity: 2 * before.capacity }]);
});

test('the declared numbers are not offered for a customer whose plan is not known', async () => {
  const definitions = [tokenBucket({ ...bucket, plan: () => undefined })];
  const { limiter, call } = await startDashboard({ options: { definitions } });
  await limiter.override('api', { scale: 0.5 });
  const [finding] = await call('inspect', { key: 'ann' });
  expect(suggestionFor(finding)).toEqual({ mode: 'percent', percent: 200, per: '1h' });
  expect(lastingScales(finding)).toMatchObject([{ scale: 0.5 }]);
});
