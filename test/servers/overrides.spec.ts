import { describe, expect, test } from '@jest/globals';
import { Cluster } from 'ioredis';
import { concurrencyLimit, leakyBucket, ManualClock, quota, tokenBucket } from 'nestjs-buckets';
import {
  admitted,
  atOnce,
  bothStores,
  cleanUp,
  ourLogs,
  ownRedis,
  sharedRedis,
  startService,
} from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startCluster } from '../support/redis-server.mjs';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const definitions = [
  tokenBucket({ name: 'search', capacity: 2, rate: 1, per: '1d' }),
  leakyBucket({ name: 'paced', capacity: 2, rate: 1 }),
  quota({ name: 'exports', capacity: 2, per: 'day' }),
  concurrencyLimit({ name: 'slots', capacity: 2 }),
];
const capacityOf = async (limiter, key = 'k', name = 'search') => (await limiter.peek(name, key)).capacity;

describe.each(bothStores(redis))('on %s', (_, store) => {
  async function start() {
    const clock = new ManualClock(0);
    return { clock, ...(await startService({ ...store(), clock, definitions })) };
  }

  test.each(['search', 'paced', 'exports'])('an override of %s is in force at once, until cleared', async (name) => {
    const { limiter } = await start();
    const burst = async () => admitted(await atOnce(9, () => limiter.consume(name, 'k')));
    expect(await burst()).toBe(2);
    await limiter.override(name, { capacity: '5' });
    expect(await burst()).toBe(3);
    await limiter.clearOverride(name);
    expect(await limiter.peek(name, 'k')).toMatchObject({ allowed: false, capacity: 2, used: 5 });
  });

  test('an override of a concurrency limit changes how many run at once', async () => {
    const { limiter, app, clock } = await start();
    await limiter.override('slots', { capacity: 4 });
    const pass = timeKeeper(clock, app);
    let running = 0;
    for (let i = 0; i < 6; i++) {
      limiter.run({ limit: 'slots', key: 'k' }, () => new Promise(() => running++)).catch(() => {});
    }
    await pass();
    expect(running).toBe(4);
  });

  test("a key's override comes before the limit's, which comes before a plan's numbers", async () => {
    const { limiter } = await start();
    await limiter.override('search', { capacity: 10, rate: 10, per: '1 Minute' });
    await limiter.override('search', { capacity: 20 }, { key: 'vip' });
    const onPlan: any = { ...definitions[0], capacity: 5 };
    expect([await capacityOf(limiter, 'vip', onPlan), await capacityOf(limiter, 'other', onPlan)]).toEqual([20, 10]);
    expect((await limiter.consume('search', 'vip', 10)).resetAfterMs).toBe(60_000);
    const [setAt, { id }] = [expect.any(Date), (await limiter.inspect('vip'))[0]];
    expect(limiter.overrides()).toEqual([
      { name: 'search', capacity: 10, rate: 10, per: '1m', setAt },
      { name: 'search', capacity: 20, setAt, id, keyDigest: expect.stringMatching(/^[\w-]{16}$/) },
    ]);
  });

  test('it ends when its time has passed', async () => {
    const { limiter, clock } = await start();
    await limiter.override('search', { capacity: 9 }, { for: '1h' });
    clock.advance(3_599_999);
    expect([await capacityOf(limiter), limiter.overrides()[0].expiresAt]).toEqual([9, new Date(3_600_000)]);
    clock.advance(1);
    expect([await capacityOf(limiter), limiter.overrides()]).toEqual([2, []]);
  });

  test('one that ends lies over the permanent one, which returns afterwards', async () => {
    const { limiter, clock } = await start();
    await limiter.override('search', { capacity: 300 }, { key: 'k' });
    await limiter.override('search', { capacity: 400 }, { key: 'k', for: '1h' });
    expect(await capacityOf(limiter)).toBe(400);
    clock.advance(7_200_000);
    expect(await capacityOf(limiter)).toBe(300);
    await limiter.override('search', { capacity: 400 }, { key: 'k', for: '1h' });
    await limiter.override('search', { capacity: 500 }, { key: 'k' });
    expect(await capacityOf(limiter)).toBe(500);
    await limiter.override('search', { capacity: 400 }, { key: 'k', for: '1h' });
    const clear = () => limiter.clearOverride('search', { key: 'k' });
    expect([await clear(), await capacityOf(limiter), await clear()]).toEqual([true, 2, false]);
  });

  test('only an override for that key lifts a plan of 0', async () => {
    const { limiter } = await start();
    const unpaid: any = { ...definitions[0], capacity: 0 };
    await limiter.override('search', { capacity: 50 });
    await limiter.override('search', { capacity: 5 }, { key: 'forgiven' });
    expect([await capacityOf(limiter, 'k', unpaid), await capacityOf(limiter, 'forgiven', unpaid)]).toEqual([0, 5]);
  });

  test.each(['search', 'paced', 'exports'])(
    'for %s, 0 refuses everything and Infinity admits everything',
    async (name) => {
      const { limiter } = await start();
      await limiter.override(name, { capacity: 0 });
      await limiter.override(name, { capacity: Infinity }, { key: 'vip' });
      expect(await limiter.consume(name, 'k', 0)).toMatchObject({ allowed: false, retryAfterMs: Infinity });
      expect(admitted(await atOnce(50, () => limiter.consume(name, 'vip', 1e6)))).toBe(50);
      expect(limiter.overrides().map(({ capacity }) => capacity)).toEqual([0, Infinity]);
    },
  );

  test('calls that are waiting follow it', async () => {
    const { limiter, app, clock } = await start();
    const pass = timeKeeper(clock, app);
    const times: number[] = [];
    for (let i = 0; i < 5; i++) void limiter.acquire('paced', 'k').then(() => times.push(clock.now()));
    await pass(500);
    await limiter.override('paced', { rate: 10 });
    await pass(2000);
    expect(times).toHaveLength(5);
    expect(times[4] - times[3]).toBe(100);
  });

  test.each([
    ['search', { capacity: -1 }, {}, /override of rate limit "search": "capacity" is -1/],
    ['search', { capacity: 5, rate: 0 }, {}, /"rate" is 0/],
    ['search', { capacity: 0, rate: 'fast' }, {}, /"rate" is 'fast'/],
    ['search', { capcity: 5 }, {}, /"capcity" is not an option/],
    ['search', {}, {}, /has no numbers/],
    ['search', { capacity: 5 }, { for: 60 }, /bare number/],
    ['search', { capacity: 5 }, { key: undefined }, /the key must be/],
    ['exports', { capacity: 5, rate: 1 }, {}, /"rate" is not an option/],
    ['exports', { timeZone: 'Berlin' }, {}, /"timeZone"/],
    ['serach', { capacity: 5 }, {}, /no limit is named "serach"\. The nearest names are: search/],
  ])('%s with %j and %j is rejected', async (name, numbers, options, message) => {
    const { limiter } = await start();
    await expect(limiter.override(name, numbers as any, options as any)).rejects.toThrow(message);
    expect(limiter.overrides()).toEqual([]);
  });

  test('there is room for 10,000, and for more once some have ended', async () => {
    const { limiter, clock } = await start();
    await atOnce(10_000, (key) => limiter.override('search', { capacity: 3 }, { key, ...(key < 5 && { for: '1s' }) }));
    await expect(limiter.override('search', { capacity: 3 })).rejects.toThrow('10000 overrides already');
    await limiter.override('search', { capacity: 4 }, { key: 77 });
    clock.advance(1000);
    await limiter.override('search', { capacity: 3 });
    expect(limiter.overrides()).toHaveLength(9996);
  });
});

describe('in Redis', () => {
  test('two processes set overrides at once, each learns of the other, and a new one boots with both', async () => {
    const options = { ...redis.options(), definitions };
    const [a, b] = [(await startService(options)).limiter, (await startService(options)).limiter];
    await Promise.all([
      a.override('search', { capacity: 7 }),
      b.override('exports', { capacity: 8 }, { key: 'ada@example.com' }),
    ]);
    await until(() => a.overrides().length === 2 && b.overrides().length === 2, 5000);
    const { limiter } = await startService(options);
    expect([await capacityOf(limiter), await capacityOf(limiter, 'ada@example.com', 'exports')]).toEqual([7, 8]);
    expect(JSON.stringify(await redis.server.admin.hgetall(`${options.prefix}:{0}overrides`))).toMatch(
      /^(?!.*ada@).*exports/,
    );
    await limiter.clearOverride('search');
    await until(() => a.overrides().length === 1, 5000);
  });

  test('those that have ended are removed from Redis', async () => {
    const [options, clock] = [redis.options(), new ManualClock(0)];
    const { limiter } = await startService({ ...options, clock, definitions });
    await atOnce(5000, (key) => limiter.override('search', { capacity: 3 }, { key, ...(key > 0 && { for: '1h' }) }));
    clock.advance(3_600_000);
    await until(async () => (await redis.server.admin.hlen(`${options.prefix}:{0}overrides`)) === 1);
    expect(limiter.overrides()).toHaveLength(1);
  });

  test('with 10,000 in force, 100 more are refused after one search in pages, and cause no outage', async () => {
    const server = await ownRedis();
    const { limiter } = await startService({ redis: server.url, definitions });
    for (let from = 0; from < 10_000; from += 500) {
      await atOnce(500, (i) => limiter.override('search', { capacity: 3 }, { key: from + i }));
    }
    const monitor = await server.admin.monitor();
    cleanUp(() => monitor.disconnect());
    const scripts: string[] = [];
    monitor.on('monitor', (_, args) => scripts.push(args.join(' ')));
    const count = (pattern) => scripts.filter((text) => pattern.test(text)).length;

    const tries = await atOnce(100, (i) =>
      limiter.override('search', { capacity: 3 }, { key: `more ${i}` }).catch(String),
    );
    expect(new Set(tries)).toEqual(new Set([expect.stringMatching(/^RangeError: There are 10000 overrides/)]));
    await until(() => count(/^HLEN/) === 200);
    expect([count(/^HGETALL/), limiter.status]).toEqual([0, 'up']);
    // A search has about 20 pages. The tries may reach Redis in a few groups.
    expect(count(/"action":"expire"/)).toBeGreaterThan(10);
    expect(count(/"action":"expire"/)).toBeLessThan(100);
  });

  test('an override adds no call to a decision', async () => {
    const { limiter } = await startService({ ...redis.options(), definitions });
    await limiter.override('search', { capacity: 1000 });
    await redis.server.admin.config('RESETSTAT');
    for (let i = 0; i < 100; i++) await limiter.consume('search', 'k');
    expect((await redis.server.scriptStats()).calls).toBeLessThan(105);
  });

  test('overrides hold through an outage, cannot change in it, and come back to a Redis that lost them', async () => {
    const server = await ownRedis();
    const { limiter } = await startService({ redis: server.url, definitions });
    await limiter.override('search', { capacity: 7 });
    await server.kill();
    await until(() => limiter.status === 'degraded');
    await expect(limiter.override('search', { capacity: 9 })).rejects.toMatchObject({ status: 503 });
    expect(admitted(await atOnce(9, () => limiter.consume('search', 'k')))).toBe(7);
    await server.launch();
    await until(() => server.admin.exists('rl:{0}overrides'));
    expect([
      await capacityOf(limiter),
      await capacityOf((await startService({ redis: server.url, definitions })).limiter),
    ]).toEqual([7, 7]);
  });

  test('the documented ACL is enough, and without it the error says what is missing', async () => {
    const server = await ownRedis();
    const released = '~rl:* +eval +evalsha +time +mget +psetex +del'.split(' ');
    await server.admin.acl('SETUSER', 'app', 'on', '>secret', ...released);
    const options = { redis: server.url.replace('//', '//app:secret@'), definitions };
    const { limiter } = await startService(options);
    await expect(limiter.override('search', { capacity: 7 })).rejects.toThrow(/ACL must allow .*HSET/);
    await server.admin.acl('SETUSER', 'app', ...'+set +hset +hdel +hlen +hexists +hscan'.split(' '));
    await limiter.override('search', { capacity: 7 });
    expect([await capacityOf((await startService(options)).limiter), limiter.status, ourLogs()]).toEqual([7, 'up', []]);
  });

  test('a damaged override is ignored and logged', async () => {
    const options = { ...redis.options(), definitions };
    await (await startService(options)).limiter.override('search', { capacity: 7 });
    const key = `${options.prefix}:{0}overrides`;
    await redis.server.admin.hset(key, (await redis.server.admin.hkeys(key))[0], '0 {');
    const { limiter } = await startService(options);
    expect([await capacityOf(limiter), limiter.overrides()]).toEqual([2, []]);
    expect(ourLogs()).toMatchObject([{ level: 'error', text: expect.stringContaining('is ignored') }]);
  });

  test('they work on a Cluster', async () => {
    const nodes = await startCluster();
    cleanUp(() => Promise.all(nodes.map((node) => node.stop())));
    const start = () =>
      startService({
        redis: new Cluster([{ host: '127.0.0.1', port: nodes[0].port }], { lazyConnect: true }),
        definitions,
      });
    const [a, b] = [(await start()).limiter, (await start()).limiter];
    await atOnce(30, (key) => a.override('search', { capacity: 100 + key }, { key }));
    await until(() => b.overrides().length === 30, 5000);
    expect(await atOnce(30, (key) => capacityOf(b, key as any))).toEqual(
      Array.from({ length: 30 }, (_, key) => 100 + key),
    );
  });
});
