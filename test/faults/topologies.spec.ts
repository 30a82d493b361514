import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import calculateSlot from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import { tokenBucket } from 'nestjs-buckets';
import { addressOf, certificate, oneNodeCluster, ownCluster, ownSentinels } from '../support/deployments.js';
import { startFleet } from '../support/fleet.js';
import { atOnce, cleanUp, countDegraded, nextRecovery, ourLogs, ownRedis, startService } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';
import { startProcess } from '../support/processes.js';
import { startProxy } from '../support/tcp-proxy.js';

const daily = (name, capacity) => tokenBucket({ name, capacity, rate: 1, per: '1d' });
const [hundred, large] = [daily('hundred', 100), daily('large', 1e6)];
const show = (name, figures) => process.env.FIGURES && process.stdout.write(`${name}: ${JSON.stringify(figures)}\n`);
const isMaster = async ({ admin }) => (await admin.role())[0] === 'master';
const failOver = ({ admin }) => until(() => admin.call('SENTINEL', 'FAILOVER', 'main').catch(() => false));

async function expectRedisDecides(redis) {
  const { limiter } = await startService({ redis });
  expect(await limiter.consume(hundred, Math.random())).toMatchObject({ allowed: true, degraded: false });
}

test('a planned Sentinel failover under the load of four processes loses no ban and few charges', async () => {
  const { replica, sentinels, redis } = await ownSentinels(3);
  const processes = await atOnce(4, () => startProcess({ redis }));
  const { limiter } = await startService({ redis });
  const loads = Promise.all(processes.map(({ load }) => load({ limit: large, perSecond: 500, seconds: 4 })));
  await sleep(300);
  await failOver(sentinels[0]);
  await until(() => isMaster(replica));
  // The old master takes this, and the new one no longer listens to it.
  await limiter.block(hundred, 'banned', '1d');
  const results = await loads;

  const witness = (await startService({ redis: replica.url })).limiter;
  const lost = 8000 - (1e6 - (await witness.peek(large, 0)).remaining);
  show('Sentinel failover', { lost, results });
  expect((await witness.peek(hundred, 'banned')).reason).toBe('blocked');
  expect(lost).toBeGreaterThanOrEqual(0);
  // Sentinel announces the switch a second after the promotion. Less than that second is lost.
  expect(lost).toBeLessThan(2000);
});

test('a switch that is announced while we connect to the old master is followed', async () => {
  const { master, replica, sentinels, redis } = await ownSentinels();
  const proxy = await startProxy(master.port);
  cleanUp(proxy.close);
  const natMap = { [`127.0.0.1:${master.port}`]: { host: '127.0.0.1', port: proxy.port } };
  const { limiter } = await startService({ redis: { ...redis, natMap }, timeout: '5s' });
  proxy.roundTripMs = 1000;
  proxy.cut();
  await sleep(100);
  await failOver(sentinels[0]);
  await until(async () => (await sentinels[0].admin.info()).includes(`address=127.0.0.1:${replica.port}`));
  proxy.roundTripMs = 0;
  await until(async () => (await limiter.consume(large, 'k'), await replica.callerKeys()).length, 4000);
  expect(ourLogs()).toEqual([]);
});

test('a switch that is announced in an outage does not wait for the attempt on the frozen master', async () => {
  const { master, replica, sentinels, redis } = await ownSentinels();
  // With this timeout, an attempt takes 7.5 s to fail.
  const { limiter } = await startService({ redis, timeout: '1500ms' });
  master.freeze();
  expect((await limiter.consume(hundred, 'k')).degraded).toBe(true);
  await until(async () => (await sentinels[0].admin.info()).includes(`address=127.0.0.1:${replica.port}`), 20_000);
  await until(() => limiter.status === 'up', 2000);
  expect(await limiter.peek(hundred, 'k')).toMatchObject({ remaining: 99, degraded: false });
});

test.each(['kill', 'freeze'])('after we %s the only configured Sentinel, the learned ones are used', async (fault) => {
  const { master, sentinels, redis } = await ownSentinels(2);
  const { limiter } = await startService({ redis });
  await until(async () => (await sentinels[1].admin.client('LIST')).includes('sub=3'));
  await sentinels[0][fault]();
  await master.admin.config('RESETSTAT');
  await master.admin.client('KILL', 'TYPE', 'normal');
  await until(async () => (await master.scriptStats()).calls > 0 && limiter.status === 'up', 3000);
  await until(async () => !(await limiter.consume(hundred, 'k')).degraded, 3000);
});

test('TLS and passwords work for the Sentinels and for their master', async () => {
  const [{ ca, config }, masterPort, sentinelPort] = [certificate(), await freePort(), await freePort()];
  const master = await ownRedis(config(masterPort));
  const watch = ['tls-replication yes', `sentinel monitor main 127.0.0.1 ${masterPort} 1`];
  const sentinel = await ownRedis([...config(sentinelPort), ...watch], ['--sentinel']);
  await master.admin.acl('SETUSER', 'app', 'on', '>one', '~*', '+@all');
  await sentinel.admin.acl('SETUSER', 'watcher', 'on', '>two', '&*', '+@all');
  const redis = {
    name: 'main',
    sentinels: [{ host: '127.0.0.1', port: sentinelPort }],
    ...{ username: 'app', password: 'one', tls: { ca }, enableTLSForSentinelMode: true },
    ...{ sentinelUsername: 'watcher', sentinelPassword: 'two', sentinelTLS: { ca } },
  };
  await expectRedisDecides(redis);
  await until(async () => /sub=3.*user=watcher/.test(await sentinel.admin.client('LIST')));
  await expect(startService({ redis: { ...redis, sentinelPassword: 'wrong' } })).rejects.toThrow('WRONGPASS');
});

test("a Cluster's TLS settings work in a node's address and in redisOptions", async () => {
  const [{ ca, config }, port] = [certificate(), await freePort()];
  await oneNodeCluster(await freePort(), [...config(port), 'tls-cluster yes']);
  const [seed, tls] = [{ host: '127.0.0.1', port }, { ca }];
  await expectRedisDecides(new Cluster([{ ...seed, tls } as any], { lazyConnect: true }));
  await expectRedisDecides(new Cluster([seed], { lazyConnect: true, redisOptions: { tls } }));
  const untrusted = new Cluster([seed], { lazyConnect: true, redisOptions: { tls: {} } });
  await expect(startService({ redis: untrusted })).rejects.toThrow(/self.signed/);
});

test('on a Cluster, a new master does not lower the count, and one that restarts empty is restored', async () => {
  const nodes = await ownCluster(1);
  const redis = () => new Cluster([addressOf(nodes[0])], { lazyConnect: true });
  const { limiters, counts, spread, allAre } = await startFleet(2, () => ({ redis: redis() }));
  await atOnce(30, (key) => spread(40, hundred, key));

  // An empty slot moves to the spare node. Only the first app has a caller there.
  const [source, spare] = [nodes[0], nodes[3]];
  const before = new Set<string>(await source.callerKeys());
  let [key, id] = [100, undefined as string | undefined];
  while (!id) {
    await limiters[0].consume(hundred, ++key);
    id = (await source.callerKeys()).find((each) => !before.has(each));
  }
  await source.admin.del(id);
  await spare.admin.cluster('SETSLOT', calculateSlot(id), 'IMPORTING', source.id);
  for (const { admin } of [spare, ...nodes.slice(0, 3)])
    await admin.cluster('SETSLOT', calculateSlot(id), 'NODE', spare.id);
  expect((await limiters[0].consume(hundred, key)).degraded).toBe(false);
  expect(counts()).toEqual([2, 2]);

  await nodes[1].kill();
  await allAre('degraded');
  await atOnce(30, (key) => spread(10, hundred, key));
  await nodes[1].launch();
  await allAre('up');
  await atOnce(30, (key) => limiters[1].peek(hundred, key));
  expect(await atOnce(30, async (key) => (await limiters[0].peek(hundred, key)).remaining)).toEqual(Array(30).fill(50));
});

test.each(['kill', 'freeze'])(
  'after we %s a Cluster master, its replica takes over its slots, and its debts',
  async (fault) => {
    const nodes = await ownCluster(1);
    const [master, , , replica] = nodes;
    await until(() => replica.admin.cluster('REPLICATE', master.id).catch(() => false));
    const { limiter } = await startService({ redis: new Cluster([addressOf(master)], { lazyConnect: true }) });
    const round = (cost) => atOnce(90, (key) => limiter.consume(hundred, key, cost));
    await round(4);
    const onMaster = (await master.callerKeys()).length;
    await until(async () => (await replica.callerKeys()).length === onMaster);
    for (const { admin } of nodes) await until(async () => (await admin.cluster('NODES')).includes('slave'));

    await master[fault]();
    expect(countDegraded(await round(3))).toBe(onMaster);
    // At the first moment, because the charges that got no answer must be in Redis before any new one.
    const afterRecovery = nextRecovery(limiter).then(() => round(1));
    await until(() => isMaster(replica), 20_000);
    await until(() => limiter.status === 'up', 2000);
    const after = await afterRecovery;
    expect([countDegraded(after), new Set(after.map(({ remaining }) => remaining))]).toEqual([0, new Set([92])]);
  },
);

test('credentials that take 2 s to fetch still connect', async () => {
  const credentials = () => sleep(2000, { username: 'default', password: 'any' });
  const { limiter } = await startService({ redis: (await ownRedis()).url, credentials });
  await until(() => limiter.status === 'up', 3000);
  expect((await limiter.consume(hundred, 'k')).degraded).toBe(false);
});

test('a Sentinel that we only heard of is forgotten once it is gone', async () => {
  const { sentinels, redis } = await ownSentinels(2);
  const proxy = await startProxy(sentinels[1].port);
  cleanUp(proxy.close);
  await startService({
    redis: { ...redis, natMap: { [`127.0.0.1:${sentinels[1].port}`]: { host: '127.0.0.1', port: proxy.port } } },
  });
  await until(() => proxy.connections > 0);
  await sentinels[1].kill();
  await sleep(7000);
  const tries = proxy.connections;
  await sleep(2500);
  expect(proxy.connections).toBe(tries);
  // When it is back, the other one tells us.
  await sentinels[1].launch();
  await until(() => proxy.connections > tries);
});
