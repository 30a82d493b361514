import { describe, expect, test } from '@jest/globals';
import { Cluster } from 'ioredis';
import { tokenBucket } from 'nestjs-buckets';
import { ownCluster } from '../support/deployments.js';
import { admitted, atOnce, inTurn, ownRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { bucket, countExactTakes, KINDS } from '../support/tolerance.js';

const use = (limiter, count, limit: any = bucket) => inTurn(count, () => limiter.consume(limit, 'a'));
const reaches = (limiter, status) => until(() => limiter.status === status);

describe.each([
  ['local', true],
  ['allow', true],
  ['deny', false],
])("with onOutage: '%s'", (onOutage, allowed) => {
  test('the policy decides once the outage is known, and the calls before it are charged afterwards', async () => {
    const server = await ownRedis();
    const { limiter } = await startService({ redis: server.url, instances: 1, onOutage });
    await use(limiter, 1);
    // Redis rejects every write from here on.
    await server.admin.config('SET', 'min-replicas-to-write', 1);
    const before = await use(limiter, 20);
    await reaches(limiter, 'degraded');
    const during = await use(limiter, 1);
    expect(during).toMatchObject([{ allowed, degraded: true }]);

    await server.admin.config('SET', 'min-replicas-to-write', 0);
    await reaches(limiter, 'up');
    const counted = [...before, ...during].filter(({ degraded }) => !degraded || onOutage === 'local');
    expect((await limiter.peek(bucket, 'a')).used).toBe(1 + counted.length);
  });
});

test('a payment that Redis applies late counts once', async () => {
  const server = await ownRedis();
  const { limiter } = await startService({ redis: server.url, instances: 1 });
  await use(limiter, 1);
  server.freeze();
  expect(admitted(await use(limiter, 20))).toBe(20);
  await reaches(limiter, 'degraded');
  server.thaw();
  await reaches(limiter, 'up');
  await until(async () => (await limiter.peek(bucket, 'a')).used === 21);
});

test('a restore brings back what was paid, and adds what was not', async () => {
  const server = await ownRedis();
  const { limiter } = await startService({ redis: server.url, instances: 1 });
  for (const limit of KINDS) {
    await use(limiter, 30, limit);
    await limiter.peek(limit, 'a');
  }
  await server.kill();
  for (const limit of KINDS) await use(limiter, 5, limit);
  await reaches(limiter, 'degraded');
  await server.launch();
  await reaches(limiter, 'up');
  for (const limit of KINDS) expect((await limiter.peek(limit, 'a')).used).toBe(35);
});

test('a process that joins is exact until the others have counted it, and then follows their overrides', async () => {
  const server = await ownRedis();
  const options = { redis: server.url, timeout: '20s' };
  const first = (await startService(options)).limiter;
  const second = (await startService(options)).limiter;
  const exactTakes = countExactTakes();
  await use(second, 5);
  expect(exactTakes()).toBe(5);

  const roomy = tokenBucket({ ...bucket, name: 'roomy', capacity: 1e6 });
  await until(async () => {
    const before = exactTakes();
    await use(second, 1, roomy);
    return exactTakes() === before;
  }, 20_000);
  await use(first, 1);
  const burst = await atOnce(2000, (i) => [first, second][i % 2].consume(bucket, 'a'));
  expect(6 + admitted(burst)).toBeLessThanOrEqual(1100);

  await first.override(roomy, { capacity: 0 });
  await until(async () => !(await second.consume(roomy, 'a')).allowed);
});

test('a Cluster gets every charge once, and lists across slots are all or nothing', async () => {
  const [{ host, port }] = await ownCluster();
  const start = () => {
    const redis = new Cluster([{ host, port }], { lazyConnect: true });
    return startService({ redis, instances: 1, timeout: '20s' });
  };
  const { app, limiter } = await start();
  const shared = tokenBucket({ ...bucket, name: 'shared', capacity: 500 });
  const exactTakes = countExactTakes();
  const decisions = await inTurn(520, (i) =>
    limiter.consumeAll([
      { limit: bucket, key: i % 20 },
      { limit: shared, key: 'everyone' },
    ]),
  );
  expect(admitted(decisions)).toBe(500);
  expect(exactTakes()).toBeLessThan(300);
  await app.close();

  const other = (await start()).limiter;
  expect(await atOnce(20, async (key) => (await other.peek(bucket, key)).used)).toEqual(Array(20).fill(25));
});
