import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import calculateSlot from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import { callerId, slidingWindow, tokenBucket } from 'nestjs-buckets';
import {
  admitted,
  atOnce,
  cleanUp,
  countDegraded,
  inTurn,
  ourLogs,
  recordEvents,
  startService,
  timed,
} from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startProcesses } from '../support/processes.js';
import { startCluster } from '../support/redis-server.mjs';
import { startWaiters } from '../support/waiting.js';

const daily = (name, capacity) => tokenBucket({ name, capacity, rate: 1, per: '1d' });
const [ten, hundred] = [daily('ten', 10), daily('hundred', 100)];
const client = (port, options = {}) => new Cluster([{ host: '127.0.0.1', port }], { lazyConnect: true, ...options });

const shown = { ...daily('shown', 10), showKeys: true };
async function listKeys(limiter) {
  const keys: unknown[] = [];
  for await (const { key } of limiter.callers(shown)) keys.push(key);
  return keys;
}

/** Gives a slot to another master. `moveKeys` runs while the slot migrates. */
async function moveSlot(slot, source, target, moveKeys) {
  await target.admin.cluster('SETSLOT', slot, 'IMPORTING', source.id);
  await source.admin.cluster('SETSLOT', slot, 'MIGRATING', target.id);
  await moveKeys((key) => source.admin.migrate('127.0.0.1', target.port, key, 0, 5000));
  for (const node of [target, source]) await node.admin.cluster('SETSLOT', slot, 'NODE', target.id);
}

describe('a Cluster', () => {
  let nodes, masters;
  beforeAll(async () => {
    nodes = await startCluster(1);
    masters = nodes.slice(0, 3);
  });
  beforeEach(() => Promise.all(nodes.map(({ admin }) => admin.flushall())));
  afterAll(() => Promise.all(nodes.map((node) => node.stop())));
  const start = (options = {}) => startService({ redis: client(nodes[0].port, options) });

  test('has callers spread over its slots, with all buckets of one caller in one', async () => {
    const { limiter } = await start({ keyPrefix: 'app:' });
    await atOnce(900, (key) => limiter.consumeAll([ten, hundred].map((limit) => ({ limit, key }))));
    const keys = await Promise.all(masters.map((master) => master.callerKeys('app:rl')));
    for (const own of keys) expect(own.length).toBeGreaterThan(500);
    const slots = new Set(keys.flat().map(calculateSlot)).size;
    expect([keys.flat().length, slots > 850, slots <= 900]).toEqual([1800, true, true]);
  });

  test('gives back what a refused list took on other slots', async () => {
    const { limiter } = await start();
    const list = [
      { limit: hundred, key: 'tenant' },
      { limit: ten, key: 'user' },
    ];
    const results = await inTurn(15, () => limiter.consumeAll(list));
    expect(admitted(results)).toBe(10);
    expect(results[10].decisions).toMatchObject([{ allowed: true, remaining: 90 }, { allowed: false }]);
    expect((await limiter.peek(hundred, 'tenant')).remaining).toBe(90);
  });

  test('over-admits nothing when processes race across slots', async () => {
    const callInEach = await startProcesses(3, { clusterPort: nodes[0].port });
    const large = daily('large', 1000);
    expect(
      admitted(
        await callInEach(100, 'consumeAll', [
          { limit: large, key: 'tenant' },
          { limit: ten, key: 'user' },
        ]),
      ),
    ).toBe(10);
    const { limiter } = await start();
    // A refusal does not wait for its refund.
    await until(async () => (await limiter.peek(large, 'tenant')).remaining === 990, 500);
  });

  test('with one master frozen, degrades only its slots, and settles up afterwards', async () => {
    const { limiter } = await start();
    const events = recordEvents(limiter, 'outage', 'recovery');
    const round = (cost) => atOnce(90, (key) => limiter.consume(ten, key, cost));
    await round(4);
    const onFrozen = (await masters[1].callerKeys()).length;
    masters[1].freeze();
    cleanUp(() => masters[1].thaw());
    const first = await timed(() => round(1));
    expect(first.ms).toBeLessThan(400);
    expect([countDegraded(first.result), countDegraded(await round(2)), limiter.status]).toEqual([
      onFrozen,
      onFrozen,
      'degraded',
    ]);
    masters[1].thaw();
    await until(() => limiter.status === 'up', 2000);
    const after = await round(1);
    expect([countDegraded(after), new Set(after.map(({ remaining }) => remaining))]).toEqual([0, new Set([2])]);
    expect(events.map(({ type }) => type)).toEqual(['outage', 'recovery']);
  });

  test('needs no more than the documented ACL', async () => {
    const rules = '~rl:* +eval +evalsha +time +mget +psetex +del +cluster|slots +asking'.split(' ');
    for (const { admin } of nodes) await admin.acl('SETUSER', 'limiter', 'on', '>secret', ...rules);
    const { limiter } = await start({ redisOptions: { username: 'limiter', password: 'secret' } });
    expect(countDegraded(await atOnce(30, (key) => limiter.consume(ten, key)))).toBe(0);
  });

  test('given as a single server, or with a wrong password, stops the boot', async () => {
    await expect(startService({ redis: nodes[0].url })).rejects.toThrow('give an ioredis Cluster client');
    await expect(start({ redisOptions: { username: 'nobody', password: 'x1' } })).rejects.toThrow('WRONGPASS');
  });

  test('keeps a limit for waiting calls while its slot moves, and the processes take turns afterwards', async () => {
    const { limiters, left, failed, note, pass } = await startWaiters({ redis: client(nodes[0].port) }, 2);
    const limit = slidingWindow({ name: 'window', capacity: 4, per: '100ms' });
    const events = limiters.map((limiter) => recordEvents(limiter, 'outage'));
    for (let job = 0; job < 80; job++) note(job % 2, limiters[job % 2].acquire(limit, 'k'));
    await pass(200);

    const keysOnMasters = await Promise.all(masters.map((master) => master.callerKeys()));
    const index = keysOnMasters.findIndex((keys) => keys.length > 0);
    const [source, target, keys] = [masters[index], masters[(index + 1) % 3], keysOnMasters[index].sort()];
    expect(keys).toEqual([keys[0], `${keys[0]}:q`]);
    await moveSlot(calculateSlot(keys[0]), source, target, async (moveKey) => {
      // The state and the claims are together, then apart, and then together on the other node.
      for (const key of keys) {
        await pass(200);
        await moveKey(key);
      }
      await pass(200);
    });
    await pass(600);

    expect([failed, events.flat(), ourLogs()]).toEqual([[], [], []]);
    expect(left.map(([, at]) => at)).toEqual(left.map((_, i) => 100 * Math.floor(i / 4)));
    const lately = left.slice(-16).filter(([process]) => process === 0).length;
    expect([left.length, lately >= 6 && lately <= 10]).toEqual([60, true]);
  });

  test('shows the keys of all callers who came while one master was frozen', async () => {
    const { limiter } = await start();
    masters[1].freeze();
    cleanUp(() => masters[1].thaw());
    await until(() => limiter.status === 'degraded');
    await atOnce(90, (key) => limiter.consume(shown, key));
    // Looking for a key writes the pending ones first, so that try meets the outage.
    await limiter.inspect(callerId('x'.repeat(16)), [shown]);

    masters[1].thaw();
    await until(() => limiter.status === 'up');
    await until(async () => !(await listKeys(limiter)).includes(undefined));
    expect(new Set(await listKeys(limiter)).size).toBe(90);
  });

  test('finds shown keys whose slot has moved, though no decision has met that', async () => {
    const { limiter } = await start();
    await limiter.consume(shown, 'ann');
    expect(await listKeys(limiter)).toEqual(['ann']);

    const hashesOnMasters = await Promise.all(masters.map(({ admin }) => admin.keys('*:keys:*')));
    const index = hashesOnMasters.findIndex((hashes) => hashes.length > 0);
    const [source, target, [hash]] = [masters[index], masters[(index + 1) % 3], hashesOnMasters[index]];
    await moveSlot(calculateSlot(hash), source, target, (moveKey) => moveKey(hash));

    expect(await listKeys(limiter)).toEqual(['ann']);
  });

  test('stays exact, with no error, while slots move under load, also to a new master', async () => {
    const { limiter } = await start();
    const [a, b, c] = ['a', 'b', 'c'].map((name) => daily(name, 1e6));
    const charged = new Map();
    let degraded = 0;
    const charge = async (key, limits) => {
      const { allowed, decisions } = await limiter.consumeAll(limits.map((limit) => ({ limit, key })));
      degraded += countDegraded(decisions) + Number(!allowed);
      for (const limit of limits) charged.set(`${key} ${limit.name}`, (charged.get(`${key} ${limit.name}`) ?? 0) + 1);
    };
    const round = (limits) => atOnce(48, (i) => charge(i % 12, limits));
    await round([a, b]);
    let moving = true;
    const load = (async () => {
      while (moving) await round([a, b]);
    })();

    const [source] = masters;
    const slots = new Set<number>((await source.admin.keys('*')).map(calculateSlot));
    for (const [i, slot] of [...slots].entries()) {
      await moveSlot(slot, source, nodes[i % 2 ? 1 : 3], async (moveKey) => {
        // Each key moves alone, with calls in between that find the slot's keys on both nodes, and a new one.
        for (const key of await source.admin.cluster('GETKEYSINSLOT', slot, 100)) {
          await round([a, b, c]);
          await moveKey(key);
        }
      });
    }
    moving = false;
    await load;

    expect([slots.size > 1, degraded, ourLogs()]).toEqual([true, 0, []]);
    for (const [bucket, count] of charged) {
      const [key, name] = bucket.split(' ');
      expect((await limiter.peek(daily(name, 1e6), key)).remaining).toBe(1e6 - count);
    }
  });
});

test('a Cluster that is absent at boot is an outage, which ends when it appears', async () => {
  const nodes = await startCluster();
  cleanUp(() => Promise.all(nodes.map((node) => node.stop())));
  for (const node of nodes) await node.kill();
  const { limiter } = await startService({ redis: client(nodes[0].port) });
  expect([limiter.status, admitted(await atOnce(7, () => limiter.consume(ten, 'k')))]).toEqual(['degraded', 7]);
  for (const node of nodes) await node.launch();
  await until(() => limiter.status === 'up');
  expect(await limiter.peek(ten, 'k')).toMatchObject({ remaining: 3, degraded: false });
  expect(ourLogs().map(({ level }) => level)).toEqual(['warn', 'log']);
});
