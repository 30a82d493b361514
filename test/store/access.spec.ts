import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { Cluster } from 'ioredis';
import { leakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import { AUTH_EVERY_MS } from '../../lib/store/redis/heartbeat.js';
import { addressOf, RELEASED_ACL, RELEASED_CLUSTER_ACL } from '../support/deployments.js';
import { startFleet } from '../support/fleet.js';
import { admitted, atOnce, inTurn, ourLogs, ownRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startCluster } from '../support/redis-server.mjs';

const limit = tokenBucket({ name: 'ten', capacity: 10, rate: 1, per: '1d' });
const inEach = (servers, action) => Promise.all(servers.map(({ admin }) => action(admin)));

async function expectRedisDecides(limiter) {
  const decisions = await atOnce(30, () => limiter.consume(limit, Math.random()));
  expect(decisions.filter(({ degraded }) => degraded)).toEqual([]);
}

async function expectReleasedAclIsEnough(servers, rules, redis) {
  await inEach(servers, (admin) => admin.acl('SETUSER', 'limiter', 'on', '>secret', ...rules));
  const { apps, limiters, spread, allAre } = await startFleet(2, () => ({ redis: redis() }));
  const [limiter] = limiters;
  const paced = leakyBucket({ name: 'paced', capacity: 5, rate: 1000 });
  await atOnce(12, async (key) => {
    await limiter.run({ limit, key, cost: 6 }, ([usage]) => usage.settle(2));
    await limiter.adjust(limit, key, -1);
    await limiter.acquire(paced, key);
    const list = [0, 1].map((i) => ({ limit, key: i ? `other ${key}` : key, cost: 10 }));
    expect((await limiter.consumeAll(list)).allowed).toBe(false);
    await limiter.block(limit, `banned ${key}`, '1h');
    await limiter.consume(limit, `reset ${key}`);
    expect(await limiter.reset(limit, `reset ${key}`)).toBe(true);
  });
  expect(ourLogs()).toEqual([]);

  // An outage from which Redis comes back empty.
  await inEach(servers, (admin) => admin.multi().acl('SETUSER', 'limiter', 'off').flushall().exec());
  await inEach(servers, (admin) => admin.client('KILL', 'USER', 'limiter'));
  await allAre('degraded');
  expect(await spread(20, limit, 'shared')).toBe(10);
  await inEach(servers, (admin) => admin.acl('SETUSER', 'limiter', 'on'));
  await allAre('up');
  await limiters[1].peek(limit, 'shared');
  expect((await limiter.peek(limit, 'shared')).remaining).toBe(0);
  expect(await atOnce(12, async (key) => (await limiter.peek(limit, key)).remaining)).toEqual(Array(12).fill(9));
  expect(admitted(await atOnce(12, (key) => limiter.peek(limit, `banned ${key}`)))).toBe(0);
  await Promise.all(apps.map((app) => app.close()));

  // Any answer to these will do, so they need no permission.
  const denied = (await inEach(servers, (admin) => admin.acl('LOG', 100))).flat().map((entry: any) => entry[7]);
  expect(denied.filter((command) => !/^(ping|auth|hello|client\|setname)$/i.test(command))).toEqual([]);
}

test('the released ACL is enough for refunds, the process count and an outage', async () => {
  const server = await ownRedis();
  await expectReleasedAclIsEnough([server], RELEASED_ACL, () => server.url.replace('//', '//limiter:secret@'));
});

describe('on a Cluster', () => {
  let nodes;
  beforeAll(async () => {
    nodes = await startCluster();
  });
  afterAll(() => Promise.all(nodes.map((node) => node.stop())));
  const client = (seed, options = {}) => new Cluster([seed], { lazyConnect: true, ...options });
  const usersOf = async (user) =>
    (await inEach(nodes, (admin) => admin.client('LIST'))).map((list: any) => list.split(`user=${user} `).length - 1);

  test('the released ACL is enough too', () =>
    expectReleasedAclIsEnough(nodes, RELEASED_CLUSTER_ACL, () =>
      client(addressOf(nodes[0]), { redisOptions: { username: 'limiter', password: 'secret' } }),
    ));

  test("a password in a node's URL is used", async () => {
    await inEach(nodes, (admin) => admin.acl('SETUSER', 'url', 'on', '>secret', ...RELEASED_CLUSTER_ACL));
    const { limiter } = await startService({ redis: client(nodes[0].url.replace('//', '//url:secret@')) });
    await expectRedisDecides(limiter);
    expect(await usersOf('url')).toEqual([1, 1, 1]);
  });

  test('natMap and dnsLookup are used', async () => {
    const natMap = Object.fromEntries(
      nodes.map(({ port }) => [`127.0.0.1:${port}`, { host: 'localhost', port }] as const),
    );
    const dnsLookup = (_, done) => done(null, '127.0.0.1');
    const redis = client(
      { host: 'localhost', port: nodes[0].port },
      { natMap, dnsLookup, redisOptions: { family: 4 } },
    );
    await expectRedisDecides((await startService({ redis })).limiter);
  });

  test.each([
    ['', (node) => addressOf(node)],
    [", before an old password in a node's URL", (node) => node.url.replace('//', '//app:old@')],
  ])('credentials are asked again for every master%s', async (_, seed) => {
    let password;
    const rotate = (next) =>
      inEach(nodes, (admin) =>
        admin.acl('SETUSER', 'app', 'on', 'resetpass', `>${(password = next)}`, ...RELEASED_CLUSTER_ACL),
      );
    await rotate('token-1');
    const clock = new ManualClock();
    const credentials = async () => ({ username: 'app', password });
    const { limiter } = await startService({ redis: client(seed(nodes[0])), credentials, clock });

    await rotate('token-2');
    await inEach(nodes, (admin) => admin.config('RESETSTAT'));
    clock.advance(AUTH_EVERY_MS);
    const hasAuth = async ({ admin }) => /cmdstat_auth:calls=1,.*failed_calls=0/.test(await admin.info('all'));
    await inTurn(3, (i) => until(() => hasAuth(nodes[i])));

    await rotate('token-3');
    await inEach(nodes, (admin) => admin.client('KILL', 'USER', 'app'));
    await until(async () => (await usersOf('app')).every(Boolean));
    await expectRedisDecides(limiter);
    expect(ourLogs()).toEqual([]);
  });
});
