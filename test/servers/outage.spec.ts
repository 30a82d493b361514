import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { Redis } from 'ioredis';
import { leakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import {
  admitted,
  atOnce,
  cleanUp,
  inTurn,
  ourLogs,
  ownRedis,
  recordEvents,
  settled,
  stall,
  startService,
  timed,
} from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';
import { RedisServer } from '../support/redis-server.mjs';
import { startProxy } from '../support/tcp-proxy.js';

const limit = tokenBucket({ name: 'ten', capacity: 10, rate: 1, per: '1d' });
const DEADLINE_MS = 300 + 100;

async function start(options = {}, config: string[] = []) {
  const server = await ownRedis(config);
  const proxy = await startProxy(server.port);
  cleanUp(proxy.close);
  const { app, limiter } = await startService({
    redis: server.url,
    ...(typeof options === 'function' ? options(proxy) : options),
  });
  const burst = async (count, key = 'k') => admitted(await atOnce(count, () => limiter.consume(limit, key)));
  const recovered = () => until(() => limiter.status === 'up', 2000);
  /** An outage that keeps the data, and is known before any decision is sent. */
  const fail = async () => {
    await server.admin.save();
    await server.kill();
    await until(() => limiter.status === 'degraded');
  };
  const recover = () => server.launch().then(recovered);
  /** What a process with no memory of its own finds in Redis. */
  const leftInRedis = async (key = 'k', more = {}) => {
    const other = await startService({ redis: server.url, ...more });
    return (await other.limiter.peek(limit, key)).remaining;
  };
  return { server, proxy, app, limiter, burst, recovered, fail, recover, leftInRedis };
}

const FAULTS: [string, (server) => Promise<() => unknown>][] = [
  [
    'killed',
    async (server) => {
      await server.admin.save();
      await server.kill();
      return () => server.launch();
    },
  ],
  [
    'frozen',
    async (server) => {
      server.freeze();
      return () => server.thaw();
    },
  ],
  [
    'read-only',
    async ({ admin }) => {
      await admin.replicaof('127.0.0.1', await freePort());
      return () => admin.replicaof('NO', 'ONE');
    },
  ],
  [
    'out of memory',
    async ({ admin }) => {
      await admin.config('SET', 'maxmemory', 1);
      return () => admin.config('SET', 'maxmemory', 0);
    },
  ],
  [
    'loading',
    async (server) => {
      await server.admin.eval("for i = 1, 3000 do redis.call('SET', i, i) end", 0);
      await server.admin.save();
      await server.kill();
      server.flags = ['--key-load-delay', '1000', '--loading-process-events-interval-bytes', '1024'];
      await server.launch();
      await expect(server.admin.get('x')).rejects.toThrow('LOADING');
      return () => until(() => server.admin.get(1).catch(() => false));
    },
  ],
  [
    'busy',
    async ({ admin, url }) => {
      await admin.config('SET', 'lua-time-limit', 10);
      const hog = new Redis(url);
      hog.eval('while true do end', 0).catch(() => hog.disconnect());
      await until(() => admin.get('x').catch((error) => error.message.startsWith('BUSY')));
      return () => admin.script('KILL');
    },
  ],
];

test.each(FAULTS)('with Redis %s, answers in time and admits 10 in all', async (_, cause) => {
  const { server, limiter, burst, recovered, leftInRedis } = await start();
  const events = recordEvents(limiter, 'outage', 'recovery');
  expect(await burst(3)).toBe(3);

  const mend = await cause(server);
  const first = await timed(() => limiter.consume(limit, 'k'));
  expect(first.result).toMatchObject({ allowed: true, remaining: 6, degraded: true });
  expect(first.ms).toBeLessThan(DEADLINE_MS);
  // A call that is lost with its connection is answered before we know that Redis will not take us back.
  await until(() => limiter.status === 'degraded', DEADLINE_MS);
  const turnOfTheLoop = new Promise((resolve) => setImmediate(resolve, 'waited'));
  expect(await Promise.race([burst(3), turnOfTheLoop])).toBe(3);
  // Long enough for an attempt to reconnect, which must not be taken for a recovery.
  await sleep(600);
  expect(limiter.status).toBe('degraded');

  await mend();
  await recovered();
  expect(await leftInRedis()).toBe(3);
  expect(await limiter.consume(limit, 'k')).toMatchObject({ allowed: true, degraded: false });
  expect(await burst(10)).toBe(2);
  expect(events).toEqual([{ type: 'outage', cause: expect.any(String) }, { type: 'recovery' }]);
  expect(ourLogs().map(({ level }) => level)).toEqual(['warn', 'log']);
});

describe('at boot', () => {
  test('with Redis absent, the app starts, limits, and pays up when Redis appears', async () => {
    const server = new RedisServer(await freePort());
    cleanUp(() => server.stop());
    const { limiter } = await startService({ redis: server.url });
    expect(limiter.status).toBe('degraded');
    expect(admitted(await atOnce(7, () => limiter.consume(limit, 'k')))).toBe(7);
    await server.launch();
    await until(() => limiter.status === 'up', 2000);
    expect(await limiter.peek(limit, 'k')).toMatchObject({ remaining: 3, degraded: false });
  });

  test('a wrong password that shows only once Redis appears is logged, once', async () => {
    const server = new RedisServer(await freePort());
    cleanUp(() => server.stop());
    const { limiter } = await startService({ redis: server.url.replace('//', '//nobody:hunter2@') });
    await server.launch();
    await sleep(1200);
    expect(ourLogs()).toMatchObject([
      { level: 'warn' },
      { level: 'error', text: expect.stringContaining('WRONGPASS') },
    ]);
    expect(limiter.status).toBe('degraded');
  });

  test('with Redis frozen, the app starts degraded', async () => {
    const server = await ownRedis();
    server.freeze();
    const { limiter } = await startService({ redis: server.url });
    expect(await limiter.consume(limit, 'k')).toMatchObject({ allowed: true, degraded: true });
    server.thaw();
    await until(() => limiter.status === 'up', 2000);
  });

  test('the first requests are decided by Redis, and the test write leaves no key', async () => {
    const { server, limiter } = await start();
    expect((await server.admin.keys('*')).sort()).toEqual(['rl:{0}processes', 'rl:{0}returned']);
    expect((await limiter.consume(limit, 'k')).degraded).toBe(false);
  });
});

describe('nothing is charged twice', () => {
  const ownClient = (proxy) => {
    const client = new Redis(proxy.url, { lazyConnect: true, autoResendUnfulfilledCommands: true });
    return { redis: client };
  };

  test.each([
    ['replies are lost', 'losesReplies', (proxy) => ({ redis: proxy.url })],
    ["replies are lost on the user's own client", 'losesReplies', ownClient],
    ['requests are lost', 'losesRequests', (proxy) => ({ redis: proxy.url })],
  ])('when %s, 8 calls cost 8', async (_, loss, options) => {
    const { proxy, burst, recovered, leftInRedis } = await start(options);
    proxy[loss] = true;
    expect(await burst(8)).toBe(8);
    proxy.cut();
    proxy[loss] = false;
    await recovered();
    expect(await leftInRedis()).toBe(2);
  });

  test('when the connection drops under calls that Redis has served', async () => {
    const { server, proxy, burst, recovered, leftInRedis } = await start((proxy) => ({ redis: proxy.url }));
    await server.admin.config('RESETSTAT');
    proxy.losesReplies = true;
    const calls = burst(8);
    await until(async () => (await server.admin.info('commandstats')).includes('psetex'));
    await sleep(50);
    proxy.losesReplies = false;
    proxy.cut();
    expect(await calls).toBe(8);
    await recovered();
    expect(await leftInRedis()).toBe(2);
  });
});

describe('no outage', () => {
  test('is a stalled event loop', async () => {
    const { limiter } = await start();
    for (const stallMs of [310, 700]) {
      const calls = atOnce(1000, (i) => limiter.consume(limit, i));
      stall(stallMs);
      expect((await calls).filter(({ degraded }) => degraded)).toEqual([]);
    }
    expect(ourLogs()).toEqual([]);
  });

  test('is 100,000 calls at once', async () => {
    const { limiter } = await start();
    const decisions = await atOnce(100_000, (i) => limiter.consume(limit, i % 5000));
    expect([admitted(decisions), decisions.some(({ degraded }) => degraded)]).toEqual([50_000, false]);
  });

  test('is a server that hangs up on an idle client', async () => {
    const { server, limiter } = await start();
    await server.admin.client('KILL', 'TYPE', 'normal');
    await until(async () => (await server.admin.client('LIST')).trim().split('\n').length === 2);
    expect((await limiter.consume(limit, 'k')).degraded).toBe(false);
    expect(ourLogs()).toEqual([]);
  });

  test('is a hang-up that comes in the same turn of the loop as a call', async () => {
    const { server, limiter } = await start();
    const killed = server.admin.client('KILL', 'TYPE', 'normal');
    // After the stall, one turn reads both this answer and the end of our socket.
    stall(100);
    await killed;
    await settled();
    expect((await limiter.consume(limit, 'k')).degraded).toBe(false);
  });

  test('is a write that fails, for the calls after it', async () => {
    const { server, limiter } = await start();
    const killed = server.admin.client('KILL', 'TYPE', 'normal');
    stall(100);
    // We have not read the hang-up. The first write gets a reset, and the second fails on it.
    const decisions = await atOnce(500, (i) => (i < 8 && stall(10), limiter.consume(limit, i)));
    await killed;
    expect(decisions[0].degraded).toBe(true);
    expect(decisions.slice(8).filter(({ degraded }) => degraded)).toEqual([]);
  });
});

test('status tells of a frozen Redis even when nobody calls', async () => {
  const { server, limiter } = await start();
  server.freeze();
  await until(() => limiter.status === 'degraded', 2000);
  expect(ourLogs()[0].text).toContain('no answer in 300 ms');
});

describe('meanwhile', () => {
  test('a caller last seen refused or blocked stays so', async () => {
    const { limiter, burst, fail } = await start();
    await burst(11);
    await limiter.block(limit, 'blocked', '1h');
    await fail();
    await sleep(100);
    expect(await limiter.consume(limit, 'k')).toMatchObject({ reason: 'exhausted', degraded: true });
    expect((await limiter.consume(limit, 'blocked')).reason).toBe('blocked');
  });

  test('what two processes admit is added up in Redis, and a block that began is carried over', async () => {
    const { server, limiter, burst, fail, recover, leftInRedis } = await start();
    const second = await startService({ redis: server.url });
    await burst(2);
    await fail();
    await burst(3);
    await atOnce(4, () => second.limiter.consume(limit, 'k'));
    await atOnce(2, () => limiter.consume({ ...limit, blockFor: '30d' }, 'guesser', 6));
    await recover();
    await until(() => second.limiter.status === 'up');
    expect([await leftInRedis(), await leftInRedis('guesser')]).toEqual([1, 0]);
  });

  test('paying up does not undo what another process has reset', async () => {
    const { server, limiter, burst, fail, recover, leftInRedis } = await start();
    await burst(8);
    await limiter.block(limit, 'blocked', '1d');
    const other = await startService({ redis: server.url });
    for (const key of ['k', 'blocked']) await other.limiter.reset(limit, key);
    await fail();
    expect([await burst(1), await burst(1, 'blocked')]).toEqual([1, 0]);
    await recover();
    expect([await leftInRedis(), await leftInRedis('blocked')]).toEqual([9, 10]);
  });

  test('a tight loop of calls does not keep the process from hearing that Redis is back', async () => {
    const { server, limiter, fail } = await start();
    await fail();
    const launched = server.launch();
    const deadline = performance.now() + 10_000;
    while (limiter.status === 'degraded' && performance.now() < deadline) await limiter.consume(limit, 'k');
    expect(limiter.status).toBe('up');
    await launched;
  });

  test('the debts of many callers are all paid, each before its next request', async () => {
    const { server, limiter, fail, recover } = await start();
    await fail();
    await atOnce(20_000, (i) => limiter.consume(limit, i, 10));
    const last = new Promise((resolve) => {
      limiter.events.subscribe(({ type }) => type === 'recovery' && resolve(limiter.consume(limit, 19_999)));
    });
    await recover();
    expect(await last).toMatchObject({ allowed: false, degraded: false });
    await until(async () => (await server.callerKeys()).filter((key) => !key.endsWith(':n')).length === 20_000);
  });

  test('a debt drains, so a long outage ends in no lock-out', async () => {
    const clock = new ManualClock();
    const { burst, fail, recover, leftInRedis } = await start({ clock });
    await fail();
    expect(await inTurn(5, () => (clock.advance(10 * 86_400_000), burst(6)))).toEqual([6, 6, 6, 6, 6]);
    await recover();
    expect(await leftInRedis('k', { clock })).toBe(4);
  });

  test('with instances, a process takes its share of what is left, and of the rate', async () => {
    const clock = new ManualClock();
    const { limiter, burst, fail, recover, leftInRedis } = await start({ instances: '4', clock });
    await burst(2);
    await fail();
    expect(await burst(10)).toBe(2);
    const paced = leakyBucket({ name: 'paced', capacity: 8, rate: 10 });
    expect((await atOnce(3, () => limiter.consume(paced, 'k'))).map((d) => d.reason ?? d.delayMs)).toEqual([
      0,
      400,
      'exhausted',
    ]);
    expect(admitted(await atOnce(3, () => limiter.consume({ ...limit, capacity: 1 }, 'small')))).toBe(1);
    await recover();
    expect(await leftInRedis('k', { clock })).toBe(6);
  });

  test("'allow' admits all that could ever fit, and charges none of it", async () => {
    const { limiter, burst, fail, recover, leftInRedis } = await start({ onOutage: 'allow' });
    await fail();
    expect(await burst(50)).toBe(50);
    expect(await limiter.consume(limit, 'k', 11)).toMatchObject({ reason: 'too-costly', degraded: true });
    await recover();
    expect(await leftInRedis()).toBe(10);
  });

  test("'deny' refuses as unavailable, except in a dry run", async () => {
    const { limiter, fail } = await start({ onOutage: 'Deny' });
    await fail();
    expect(await limiter.consume(limit, 'k')).toMatchObject({ allowed: false, reason: 'unavailable', degraded: true });
    await expect(limiter.acquire(limit, 'k')).rejects.toMatchObject({ status: 503 });
    expect((await limiter.consume({ ...limit, dryRun: true }, 'k')).allowed).toBe(true);
  });

  test('reset, adjust and block reject, before the outage is known and after', async () => {
    const { server, limiter, burst, recovered, leftInRedis } = await start();
    await burst(4);
    await server.admin.replicaof('127.0.0.1', await freePort());
    for (let round = 0; round < 2; round++) {
      const calls = [limiter.reset(limit, 'k'), limiter.adjust(limit, 'k', -1), limiter.block(limit, 'k', '1h')];
      expect((await Promise.allSettled(calls)).map((result: any) => result.reason?.status)).toEqual([503, 503, 503]);
    }
    await server.admin.replicaof('NO', 'ONE');
    await recovered();
    expect(await leftInRedis()).toBe(6);
  });
});

test('closing returns while callers keep calling', async () => {
  const { app, limiter } = await start();
  let closed = false;
  const deadline = performance.now() + 5000;
  const callers = atOnce(2000, async (i) => {
    while (!closed && performance.now() < deadline) await limiter.consume(limit, i, 0);
    return closed;
  });
  await app.close();
  closed = true;
  expect(new Set(await callers)).toEqual(new Set([true]));
});

test('closing with Redis frozen answers every call, and returns promptly', async () => {
  const { server, app, limiter } = await start();
  const paced = leakyBucket({ name: 'paced', capacity: 1, rate: 1, per: '10s' });
  await limiter.acquire(paced, 'k');
  const waiting = limiter.acquire(paced, 'k').catch((error) => error.status);
  await limiter.peek(paced, 'k');
  server.freeze();
  const unanswered = limiter.consume(limit, 'k');
  expect((await timed(() => app.close())).ms).toBeLessThan(DEADLINE_MS);
  expect([await waiting, (await unanswered).degraded]).toEqual([503, true]);
});
