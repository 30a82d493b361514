import { describe, expect, test } from '@jest/globals';
import { concurrencyLimit, ManualClock, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { startFleet } from '../support/fleet.js';
import { admitted, atOnce, cleanUp, inTurn, ownRedis, settled, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { gate } from '../support/slots.js';
import { startProxy } from '../support/tcp-proxy.js';

const bucket = tokenBucket({ name: 'bucket', capacity: 100, rate: 1, per: '1d' });
const yearly = quota({ name: 'yearly', capacity: 100, per: 'year' });
const KINDS = [bucket, yearly, slidingWindow({ name: 'window', capacity: 100, per: '30d' })];

async function start(options = {}, count = 4) {
  const server = await ownRedis();
  const clock = new ManualClock(Date.UTC(2030, 5));
  const fleet = await startFleet(count, () => ({ redis: server.url, clock, ...options }));
  return {
    ...fleet,
    server,
    clock,
    kill: () => server.kill().then(() => fleet.allAre('degraded')),
    launch: () => server.launch().then(() => fleet.allAre('up')),
    /** Each app brings Redis up to date about a caller before it asks, so the last answer has it all. */
    left: async (limit, key) => (await inTurn(count, (i) => fleet.limiters[i].peek(limit, key))).at(-1),
  };
}

describe('in an outage', () => {
  test('four processes share a limit of any kind, and Redis is then told all of it', async () => {
    const { server, limiters, spread, kill, launch, left } = await start();
    for (const limit of KINDS) await spread(40, limit, 'seen');
    await server.admin.save();
    await kill();
    for (const limit of KINDS) {
      expect(await spread(400, limit, 'new')).toBe(100);
      expect(await spread(400, limit, 'seen')).toBe(60);
    }
    const slots = concurrencyLimit({ name: 'slots', capacity: 8 });
    let running = 0;
    const work = gate();
    const hold = () => (running++, work.pass());
    for (let i = 0; i < 40; i++)
      limiters[i % 4].run({ limit: slots, key: 'k' }, hold, { maxWait: '0s' }).catch(() => {});
    await until(() => running >= 8);
    expect(running).toBe(8);

    await launch();
    for (const limit of KINDS) for (const key of ['new', 'seen']) expect((await left(limit, key))!.used).toBe(100);
  });

  test('a caller whose last 20 requests came through one process keeps the whole limit there', async () => {
    const { limiters, clock, spread, kill } = await start();
    const burst = async (count, limit, key) => admitted(await atOnce(count, () => limiters[0].consume(limit, key)));
    // Its bucket is empty again before each request.
    const brisk = tokenBucket({ name: 'brisk', capacity: 100, rate: 100, per: '1m' });
    await inTurn(20, async () => (await burst(1, brisk, 'slow'), clock.advance(1000)));
    for (const limit of KINDS) {
      await burst(20, limit, 'loyal');
      await spread(8, limit, 'settled');
      await burst(20, limit, 'settled');
      await burst(20, limit, 'moved');
      await spread(8, limit, 'moved');
    }
    await kill();
    expect(await burst(200, brisk, 'slow')).toBe(100);
    for (const limit of KINDS) {
      expect(await inTurn(3, (i) => burst(100, limit, ['loyal', 'settled', 'moved'][i]))).toEqual([80, 72, 18]);
    }
  });

  test('the calls that were on their way when it began get one share, not two', async () => {
    const { server, limiters } = await start({ instances: 4 }, 1);
    const burst = async () => admitted(await atOnce(100, () => limiters[0].consume(bucket, 'k')));
    server.freeze();
    const onTheirWay = burst();
    await settled();
    await server.kill();
    expect([await onTheirWay, await burst()]).toEqual([25, 0]);
  });

  test('instances overrides the count', async () => {
    const { limiters, kill } = await start({ instances: 10 }, 2);
    await kill();
    expect(admitted(await atOnce(100, () => limiters[0].consume(bucket, 'k')))).toBe(10);
  });
});

describe('when Redis loses its data', () => {
  test('in an outage, use and bans are restored, and nothing counts twice', async () => {
    const { limiters, clock, spread, kill, launch, left } = await start();
    for (const limit of KINDS) {
      await spread(104, limit, 'spent');
      await spread(40, limit, 'half');
      await limiters[1].block(limit, 'banned', '1d');
      await limiters[2].block(limit, 'pardoned', '1d');
      await limiters[2].reset(limit, 'pardoned');
    }
    for (const used of [52, 64]) {
      await kill();
      for (const limit of KINDS) expect(await spread(12, limit, 'half')).toBe(12);
      clock.advance(1000);
      await launch();
      for (const limit of KINDS) {
        expect(await left(limit, 'spent')).toMatchObject({ remaining: 0, degraded: false });
        expect((await left(limit, 'half'))!.remaining).toBe(100 - used);
        expect((await left(limit, 'pardoned'))!.allowed).toBe(true);
        expect((await left(limit, 'banned'))!.reason).toBe('blocked');
      }
    }
    expect((await left(yearly, 'banned'))!.retryAfterMs).toBe(86_400_000 - 2000);
  });

  test('behind an address that stays up, the calls that waited for the new connection erase no ban', async () => {
    const [first, second] = await atOnce(2, () => ownRedis());
    const proxy = await startProxy(first.port);
    cleanUp(proxy.close);
    const { limiter } = await startService({ redis: proxy.url, timeout: '5s' });
    await atOnce(2000, (key) => limiter.block(bucket, key, '1d'));
    await second.admin.client('PAUSE', 10_000, 'WRITE');
    proxy.targetPort = second.port;
    proxy.cut();
    await until(async () => (await second.admin.info('clients')).includes('blocked_clients:1'));
    const waiting = atOnce(2000, (key) => limiter.consume(bucket, 1999 - key));
    await second.admin.client('UNPAUSE');
    await waiting;
    expect(admitted(await atOnce(2000, (key) => limiter.consume(bucket, key)))).toBe(0);
  });

  test('to FLUSHALL, it stays forgotten, also after a later outage', async () => {
    const { server, limiters, spread, kill, launch, left } = await start({}, 1);
    await spread(100, bucket, 'spent');
    await limiters[0].block(bucket, 'banned', '1d');
    await server.admin.flushall();
    // The second report shows that the first was read.
    await until(() => server.admin.del('rl:{0}processes'));
    await until(() => server.admin.exists('rl:{0}processes'));
    expect(await server.callerKeys()).toEqual([]);
    await kill();
    await launch();
    for (const key of ['spent', 'banned']) expect(await left(bucket, key)).toMatchObject({ allowed: true, used: 0 });
  });
});
