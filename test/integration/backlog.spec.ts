import { expect, test } from '@jest/globals';
import { tokenBucket } from 'nestjs-buckets';
import { take } from '../../lib/bucket/charge.js';
import { systemClock } from '../../lib/bucket/clock.js';
import { readDefinedLimit } from '../../lib/limit.js';
import { RedisStore } from '../../lib/store/redis/redis.store.js';
import { cleanUp, ownRedis } from '../support/harness.js';
import { until } from '../support/net.mjs';

test('at most about 512 charges are in flight, and a million waiting behind them is an outage', async () => {
  const { host, port } = await ownRedis();
  const store = new RedisStore({ host, port }, { prefix: 'rl:', timeoutMs: 300, clock: systemClock });
  cleanUp(() => store.close());
  await store.open();
  const { rule } = readDefinedLimit('test', tokenBucket({ name: 'any', capacity: 1, rate: 1 }));
  const charges = [take(rule, 'id', 1)];
  const answers = { fromRedis: 0, unsent: 0 };
  const done = (result) => (Array.isArray(result) ? answers.fromRedis++ : (answers.unsent += Number(!result.inDoubt)));

  for (let i = 0; i < 1_001_000; i++) store.apply(charges, done);
  expect(store.reaches()).toBe(false);
  await until(() => store.reaches());
  expect(answers).toEqual({ fromRedis: 513, unsent: 1_001_000 - 513 });
});
