import { describe, expect, test } from '@jest/globals';
import { quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { atOnce, cleanUp, ownRedis, settled, stall, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startProxy } from '../support/tcp-proxy.js';

const KINDS = [
  tokenBucket({ name: 'bucket', capacity: 10_000, rate: 1, per: '1000d' }),
  slidingWindow({ name: 'window', capacity: 10_000, per: '1d' }),
  quota({ name: 'quota', capacity: 10_000, per: 'year', anchor: new Date() }),
];
const [bucket] = KINDS;

const capacities = (limiter) =>
  String(
    limiter
      .overrides()
      .map(({ capacity }) => capacity)
      .sort(),
  );

/** Two apps on the real clock, because the order in which they saw things is the subject. B is behind a proxy. */
async function start() {
  const server = await ownRedis();
  const proxy = await startProxy(server.port);
  cleanUp(proxy.close);
  const boot = async (redis) => (await startService({ redis, instances: 2 })).limiter;
  const [a, b] = [await boot(server.url), await boot(proxy.url)];
  const allAre = (status) => until(() => a.status === status && b.status === status);
  return {
    server,
    proxy,
    a,
    b,
    kill: () => server.kill().then(() => allAre('degraded')),
    launch: () => server.launch().then(() => allAre('up')),
    /** Each app brings Redis up to date about a caller before it asks, so the last answer has it all. */
    async state(limit, key) {
      await a.peek(limit, key);
      const { used, reason } = await b.peek(limit, key);
      return reason === 'blocked' ? 'blocked' : used;
    },
  };
}

describe.each(['empty', 'from an old snapshot', 'with all its data'])('after Redis comes back %s', (how) => {
  test('the newest state wins, and use in the outage and after it is added', async () => {
    const { server, a, b, kill, launch, state } = await start();
    for (const limit of KINDS) {
      for (const key of ['used', 'reset', 'reset only', 'credited']) await b.consume(limit, key, 100);
      await b.block(limit, 'pardoned', '1d');
    }
    if (how === 'from an old snapshot') await server.admin.save();
    for (const limit of KINDS) {
      await a.consume(limit, 'used', 20);
      await b.consume(limit, 'used', 5);
      await b.consume(limit, 'new', 7);
      for (const key of ['reset', 'reset only', 'pardoned']) await a.reset(limit, key);
      await a.consume(limit, 'reset', 3);
      await a.adjust(limit, 'credited', -60);
      await a.block(limit, 'banned', '1d');
    }
    if (how === 'with all its data') await server.admin.save();
    // The second time, an old snapshot is from before the first return.
    for (const round of [1, 2]) {
      await kill();
      for (const limit of KINDS) await atOnce(2, (i) => [a, b][i].consume(limit, 'used'));
      await launch();
      for (const limit of KINDS) {
        const keys = ['used', 'new', 'reset', 'reset only', 'credited', 'pardoned', 'banned'];
        const states = await Promise.all(keys.map((key) => state(limit, key)));
        expect(states).toEqual([125 + 2 * round, 7, 3, 0, 40, 0, 'blocked']);
      }
    }
  });

  test('a process that returns late adds what it saw, but undoes no reset', async () => {
    const { server, proxy, a, b, kill, state } = await start();
    for (const key of ['used', 'reset']) await b.consume(bucket, key, 40);
    if (how === 'from an old snapshot') await server.admin.save();
    for (const key of ['used', 'reset']) await b.consume(bucket, key, 30);
    if (how === 'with all its data') await server.admin.save();
    await kill();
    proxy.targetPort = 1;
    await server.launch();
    await until(() => a.status === 'up');
    await a.consume(bucket, 'used', 2);
    await a.reset(bucket, 'reset');
    // A slow reply must not hide what B saw just before the crash.
    Object.assign(proxy, { targetPort: server.port, roundTripMs: 50 });
    await until(() => b.status === 'up');
    expect([await state(bucket, 'used'), await state(bucket, 'reset')]).toEqual([72, 0]);
  });

  test('the overrides are as before, those that were cleared too', async () => {
    const { server, a, b, kill, launch } = await start();
    for (const key of ['changed', 'cleared', 'kept']) await b.override(bucket, { capacity: 1 }, { key });
    if (how === 'from an old snapshot') await server.admin.save();
    // B has no time to hear of these.
    await a.override(bucket, { capacity: 2 }, { key: 'changed' });
    await a.override(bucket, { capacity: 3 }, { key: 'new', for: '1h' });
    await a.clearOverride(bucket, { key: 'cleared' });
    if (how === 'with all its data') await server.admin.save();
    await kill();
    await launch();
    await until(() => capacities(a) === '1,2,3' && capacities(b) === '1,2,3');
    expect(await server.admin.hlen('rl:{0}overrides')).toBe(3);
  });
});

test('the last change to an override wins, also from a process that was too busy to know the time', async () => {
  const { server, a, b, kill, launch } = await start();
  await a.peek(bucket, 'k');
  // A learns Redis's time from this reply, and reads it late.
  const late = a.peek(bucket, 'k');
  await settled();
  stall(150);
  await late;
  for (const key of ['changed', 'cleared']) await b.override(bucket, { capacity: 1 }, { key });
  await server.admin.save();
  await a.override(bucket, { capacity: 2 }, { key: 'changed' });
  await a.clearOverride(bucket, { key: 'cleared' });
  await kill();
  await launch();
  await until(() => capacities(a) === '2' && capacities(b) === '2');
  expect(await server.admin.hlen('rl:{0}overrides')).toBe(1);
});

test('a new process that is the first to reach a restarted Redis hides nothing from the others', async () => {
  const { server, a, b, kill, state } = await start();
  await b.consume(bucket, 'k', 70);
  await kill();
  const other = await ownRedis();
  await (await startService({ redis: other.url })).limiter.consume(bucket, 'k');
  await other.admin.save();
  server.flags = ['--dir', other.folder];
  await server.launch();
  await until(() => a.status === 'up' && b.status === 'up');
  expect(await state(bucket, 'k')).toBe(71);
});

describe('with processes that boot and reconnect, a quota', () => {
  const limit = KINDS[2];
  const boot = async (server) => (await startService({ redis: server.url })).limiter;

  test.each(['empty', 'from a snapshot'])(
    'keeps the use of one that is first on a Redis that is back %s',
    async (how) => {
      const { server, proxy, b, kill } = await start();
      await b.consume(limit, 'k', 30);
      if (how === 'from a snapshot') await server.admin.save();
      await b.consume(limit, 'k', 70);
      await kill();
      // On another port, so that the others cannot find it yet.
      const restarted = await ownRedis([], ['--dir', server.folder]);
      const newcomers = await atOnce(2, () => boot(restarted));
      for (const newcomer of newcomers) await newcomer.consume(limit, 'k', 25);
      proxy.targetPort = restarted.port;
      await until(async () => !(await b.peek(limit, 'k')).degraded);
      expect((await newcomers[0].peek(limit, 'k')).used).toBe(150);
    },
  );

  test('counts nothing twice after SCRIPT FLUSH', async () => {
    const { server, a, b, state } = await start();
    await b.consume(limit, 'credited', 100);
    await server.admin.script('FLUSH');
    await (await boot(server)).consume(limit, 'k', 1);
    await a.consume(limit, 'k', 100);
    await a.adjust(limit, 'credited', -60);
    const connections = async () => (await server.admin.client('LIST')).match(/^id=\d+/gm);
    const old = await connections();
    await server.admin.client('KILL', 'TYPE', 'normal');
    await until(async () => (await connections()).length === old.length);
    await until(async () => !(await a.peek(limit, 'other')).degraded && !(await b.peek(limit, 'other')).degraded);
    expect([await state(limit, 'k'), await state(limit, 'credited')]).toEqual([101, 40]);
  });
});

test('a reset just after a return finds the use, and holds through the next return', async () => {
  const { a, b, kill, launch, state } = await start();
  await b.consume(bucket, 'k', 100);
  await kill();
  await launch();
  await b.peek(bucket, 'k');
  expect(await a.reset(bucket, 'k')).toBe(true);
  await kill();
  await launch();
  expect(await state(bucket, 'k')).toBe(0);
});

test('a charge from one outage that is settled in the next is refunded whole', async () => {
  const { a, kill, launch, state } = await start();
  const limit = KINDS[2];
  await kill();
  await a.run({ limit, key: 'k', cost: 1000 }, async ([usage]) => {
    await launch();
    await a.peek(limit, 'k');
    await kill();
    await usage.settle(100);
  });
  await launch();
  expect(await state(limit, 'k')).toBe(100);
});

test('a connection that is only cut restores nothing', async () => {
  const { server, proxy, a, b, state } = await start();
  await b.consume(bucket, 'k', 100);
  await a.reset(bucket, 'k');
  proxy.cut();
  await until(async () => !(await b.peek(bucket, 'other')).degraded);
  expect([await state(bucket, 'k'), await server.callerKeys()]).toEqual([0, []]);
});

describe.each(KINDS)('a $name', (limit) => {
  test('that is settled in an outage is refunded whole, and shows the numbers of its caller', async () => {
    const { server, a, kill, launch, state } = await start();
    await a.consume(limit, 'light', 40);
    await a.run({ limit, key: 'k', cost: 8000 }, async ([usage]) => {
      await server.admin.save();
      await kill();
      expect(await usage.settle(100)).toMatchObject({ used: 100, capacity: 10_000, degraded: true });
    });
    expect(await a.peek(limit, 'light')).toMatchObject({ used: 40, capacity: 10_000, remaining: 4980 });
    expect(await a.consume(limit, 'light', 10)).toMatchObject({ used: 50, remaining: 4970 });
    await launch();
    expect([await state(limit, 'k'), await state(limit, 'light')]).toEqual([100, 50]);
  });

  test.each(['losesRequests', 'losesReplies'])('is refunded once if the link %s of a settle', async (loss) => {
    const { proxy, b, state } = await start();
    await b.consume(limit, 'k', 5000);
    await b.run({ limit, key: 'k', cost: 4000 }, async ([usage]) => {
      proxy[loss] = true;
      await usage.settle(100);
    });
    proxy[loss] = false;
    proxy.cut();
    await until(() => b.status === 'up');
    expect(await state(limit, 'k')).toBe(5100);
  });
});
