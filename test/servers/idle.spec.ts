import { expect, jest, test } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { Cluster } from 'ioredis';
import { concurrencyLimit, ManualClock, RateLimit, tokenBucket } from 'nestjs-buckets';
import { Activity } from '../../lib/store/redis/activity.js';
import { Heartbeat } from '../../lib/store/redis/heartbeat.js';
import { admitted, atOnce, cleanUp, ownRedis, startApp, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startCluster } from '../support/redis-server.mjs';
import { gate } from '../support/slots.js';
import { bucket, countExactTakes } from '../support/tolerance.js';

const limit = tokenBucket({ name: 'api', capacity: 100, rate: 1, per: '1d' });
const definitions = [limit];

/** Takes over the heartbeats' timers, so that a test can let minutes pass. Call it before any app starts. */
function controlTime() {
  const realNow = performance.now.bind(performance);
  let skippedMs = 0;
  performance.now = () => realNow() + skippedMs;
  cleanUp(() => delete (performance as any).now);

  const prototype = Heartbeat.prototype as any;
  const { tick } = prototype;
  const starts = jest.spyOn(prototype, 'start');
  const ticks = jest.spyOn(prototype, 'tick').mockImplementation(() => {});
  cleanUp(() => [starts, ticks].forEach((spy) => spy.mockRestore()));
  const running = () => (starts.mock.contexts as any[]).filter(({ isRunning }) => isRunning);

  return async function pass(seconds, eachSecond = async () => {}) {
    // The one report that is not sent by a tick comes 250 ms after the boot.
    for (const { timers } of running()) clearTimeout(timers[1]);
    for (let i = 0; i < seconds; i++) {
      skippedMs += 1000;
      for (const heartbeat of running()) tick.call(heartbeat, false);
      while (running().some(({ connection }) => connection.unanswered > 0)) await new Promise(setImmediate);
      await eachSecond();
    }
  };
}

const start = async (redis, more = {}) => (await startService({ redis, definitions, timeout: '3s', ...more })).limiter;

async function commandsIn(server, work) {
  await server.admin.config('RESETSTAT');
  await work();
  const calls = (await server.admin.info('commandstats')).matchAll(/^cmdstat_(?!config)\w+:calls=(\d+)/gm);
  return [...calls].reduce((sum, [, count]) => sum + Number(count), 0);
}

test('an idle process sends 4 commands in 25 s, and one in use 7 in 3 s', async () => {
  const pass = controlTime();
  const server = await ownRedis();
  const limiter = await start(server.url);
  expect(await commandsIn(server, () => pass(15))).toBe(35);
  await pass(20);
  expect(await commandsIn(server, () => pass(100))).toBe(16);

  await limiter.consume(limit, 'k');
  expect(await commandsIn(server, () => pass(15))).toBe(35);
});

test('a process that wakes uses its share of a tolerance at once, because the others have kept counting it', async () => {
  const pass = controlTime();
  const { url } = await ownRedis();
  const [limiter] = await atOnce(2, () => startService({ redis: url, timeout: '3s' }).then((app) => app.limiter));
  await pass(70);
  const exactTakes = countExactTakes();
  for (let i = 0; i < 10; i++) await limiter.consume(bucket, 'k');
  expect(exactTakes()).toBe(1);
});

test('a process that holds a slot does not become idle', async () => {
  const pass = controlTime();
  const server = await ownRedis();
  const clock = new ManualClock();
  const limiter = await start(server.url, { clock });
  const work = gate();
  void limiter.run({ limit: concurrencyLimit({ name: 'slots', capacity: 1 }), key: 'k' }, work.pass);
  await work.reached();
  await pass(40, async () => clock.advance(1000));
  await server.admin.config('RESETSTAT');
  await pass(3);
  expect(await server.admin.info('commandstats')).toContain('cmdstat_ping');
});

test.each([
  ['consume', (limiter) => limiter.consume(limit, 'k')],
  ['consumeAll', async (limiter) => (await limiter.consumeAll([{ limit, key: 'k' }])).decisions[0]],
  ['acquire', (limiter) => limiter.acquire(limit, 'k')],
  ['peek', (limiter) => limiter.peek(limit, 'k')],
  ['adjust', (limiter) => limiter.adjust(limit, 'k', 1)],
  ['inspect', async (limiter) => (await limiter.inspect('k'))[0]],
])('the first %s after an idle time follows an override that was set just before', async (_, call) => {
  const pass = controlTime();
  const { url } = await ownRedis();
  const limiter = await start(url);
  await pass(35);
  await (await start(url)).override(limit, { capacity: 7 });
  expect((await atOnce(3, () => call(limiter))).map(({ capacity }) => capacity)).toEqual([7, 7, 7]);
});

test('so does the first request, on a Cluster too', async () => {
  @Controller()
  class Api {
    @Get()
    @RateLimit('api')
    get() {}
  }
  const pass = controlTime();
  const nodes = await startCluster();
  cleanUp(() => Promise.all(nodes.map((node) => node.stop())));
  const redis = new Cluster([{ host: '127.0.0.1', port: nodes[0].port }], { lazyConnect: true });
  const { statuses } = await startApp({ redis, definitions, timeout: '3s' }, { controllers: [Api] });
  await pass(35);
  await (await start(redis)).override(limit, { capacity: 0 });
  expect(await statuses(1, '/')).toEqual([429]);
});

test('the others still count an idle process, so it has a share when it wakes in an outage', async () => {
  const pass = controlTime();
  const server = await ownRedis();
  const idle = await start(server.url);
  const busy = await start(server.url);
  await pass(35, () => busy.consume(limit, 'other'));

  // Redis's clock has not skipped, so we read how long it will count each process.
  const registry = await server.admin.getBuffer('rl:{0}processes');
  const [busyUntil, idleUntil] = [17, 33].map((at) => registry.readDoubleLE(at)).sort();
  expect(idleUntil - busyUntil).toBeGreaterThan(40_000);

  await server.kill();
  await until(() => idle.status === 'degraded' && busy.status === 'degraded');
  const shares = [idle, busy].map(async (limiter) => admitted(await atOnce(100, () => limiter.consume(limit, 'k'))));
  expect(await Promise.all(shares)).toEqual([50, 50]);
});

test('after FLUSHALL, the others go on counting an idle process until it has reported', async () => {
  const pass = controlTime();
  const server = await ownRedis();
  await start(server.url);
  const busy = await start(server.url);
  const use = () => busy.consume(limit, 'other');
  await pass(32, use);
  await server.admin.flushall();
  await pass(15, use);
  await server.kill();
  await until(() => busy.status === 'degraded');
  expect(admitted(await atOnce(100, () => busy.consume(limit, 'k')))).toBe(50);
});

test('an idle process restores what it saw after a restart, but takes a new connection for no loss', async () => {
  const pass = controlTime();
  const server = await ownRedis();
  const limiter = await start(server.url);
  await limiter.consume(limit, 'k', 40);
  await pass(60);
  await server.admin.client('KILL', 'TYPE', 'normal');
  await limiter.peek(limit, 'other');
  const returnedAt = (await server.admin.getBuffer('rl:{0}returned')).readDoubleLE(9);
  expect(returnedAt).toBe(0);

  await pass(60);
  await server.kill();
  await server.launch();
  await until(async () => (await server.callerKeys()).length > 0);
  expect((await (await start(server.url)).peek(limit, 'k')).remaining).toBe(60);
});

test('a slow boot does not make a process idle', () => {
  const onIdle = jest.fn();
  const activity = new Activity(onIdle);
  const now = jest.spyOn(performance, 'now').mockReturnValue(performance.now() + 60_000);
  cleanUp(() => now.mockRestore());
  activity.update();
  expect(onIdle).not.toHaveBeenCalled();
});

test.each([
  ['one app', 'rl'],
  ['two apps', 'other'],
])('idle processes of %s notice a restart that a proxy has hidden from their connections', async (_, prefix) => {
  const pass = controlTime();
  const server = await ownRedis();
  const limiters = [await start(server.url), await start(server.url, { prefix })];
  await Promise.all(limiters.map((limiter, key) => limiter.consume(limit, key, 40)));
  await pass(35);
  // This is all that a client of such a proxy sees.
  await server.admin.flushall();
  await server.admin.script('FLUSH');

  for (const [key, limiter] of limiters.entries()) expect((await limiter.peek(limit, key)).remaining).toBe(60);
});

test('status shows a frozen server at the next idle report, and a decision does not wait for it', async () => {
  const pass = controlTime();
  const server = await ownRedis();
  const limiter = await start(server.url, { timeout: '1s' });
  await pass(35);
  server.freeze();
  await pass(25);
  expect(limiter.status).toBe('degraded');
  expect(await limiter.consume(limit, 'k')).toMatchObject({ allowed: true, degraded: true });
});
