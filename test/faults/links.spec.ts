import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { tokenBucket } from 'nestjs-buckets';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { systemClock } from '../../lib/core/clock.js';
import { take } from '../../lib/core/operation.js';
import { RedisContext } from '../../lib/store/redis/context.js';
import { SingleStore } from '../../lib/store/redis/single.store.js';
import { addressOf, certificate } from '../support/deployments.js';
import { atOnce, cleanUp, ownRedis, startService } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';
import { startProcess } from '../support/processes.js';
import { startProxy } from '../support/tcp-proxy.js';

const limit = tokenBucket({ name: 'large', capacity: 1e6, rate: 1, per: '1d' });
const show = (name, figures) => process.env.FIGURES && process.stdout.write(`${name}: ${JSON.stringify(figures)}\n`);

async function startFarAway(link, options = {}) {
  const server = await ownRedis();
  const proxy = Object.assign(await startProxy(server.port), link);
  cleanUp(proxy.close);
  return { proxy, ...(await startProcess({ redis: proxy.url, ...options }, ['--max-old-space-size=512'])) };
}

async function usedInRedis(server) {
  const { limiter } = await startService({ redis: server.url });
  return async () => 1e6 - (await limiter.peek(limit, 0)).remaining;
}

test.each([50, 250])('%d ms away, Redis decides all of 20,000 calls a second', async (roundTripMs) => {
  // A queue would soon pass this timeout too. The default leaves too little room for a busy machine.
  const { load } = await startFarAway({ roundTripMs }, { timeout: '1s' });
  const result = await load({ limit, perSecond: 20_000, seconds: 3, keys: 10_000 });
  show(`${roundTripMs} ms away`, result);
  expect(result).toMatchObject({ admitted: 60_000, degraded: 0, outages: 0 });
});

test('when replies trickle, decisions are made in the process in time, and status says so', async () => {
  const { proxy, load, status } = await startFarAway({});
  proxy.bytesPerSecond = 20_000;
  const result = await load({ limit, perSecond: 5000, seconds: 3, keys: 100 });
  show('trickle', result);
  expect(result.outages).toBeGreaterThan(0);
  expect(result.degraded).toBeGreaterThan(7500);
  // Time in which a busy machine does not run the process is not part of the promise.
  expect(result.longestAwakeMs).toBeLessThan(400);
  proxy.bytesPerSecond = Infinity;
  await until(async () => (await status()) === 'up');
});

test('a link that is slower than the timeout is one outage, not a row of them', async () => {
  const { proxy, load, status } = await startFarAway({}, { timeout: '100ms' });
  proxy.roundTripMs = 200;
  expect(await load({ limit, perSecond: 100, seconds: 2 })).toMatchObject({ degraded: 200, outages: 1 });
  expect(await status()).toBe('degraded');
});

test('about a thousand charges go out at once, and 200,000 waiting behind them is an outage', async () => {
  const listener: any = { onHealth() {}, onOverrides() {} };
  const settings = { prefix: 'rl:', timeoutMs: 300, clock: systemClock, instances: 1, credentials: undefined };
  const store = new SingleStore(addressOf(await ownRedis()), new RedisContext(settings, listener));
  cleanUp(() => store.close());
  await store.open();
  const charges = [take(parseDefinition('test', limit).rule, { caller: 'id', limit: 'large' }, 1)];
  const answers = { sent: 0, unsent: 0 };
  const done = (result) => (result.late ? answers.sent++ : answers.unsent++);

  for (let i = 0; i < 201_000; i++) void store.apply(charges, done as any);
  expect(store.reaches()).toBe(false);
  expect(Math.round(answers.sent / 1000)).toBe(1);
  expect(answers.sent + answers.unsent).toBe(201_000);
  await until(() => store.reaches());
});

test('CLIENT KILL every 250 ms degrades only the calls on their way, and doubles none', async () => {
  const server = await ownRedis();
  const { load } = await startProcess({ redis: server.url });
  const killer = setInterval(() => server.admin.client('KILL', 'TYPE', 'normal'), 250);
  const result = await load({ limit, perSecond: 1000, seconds: 3 }).finally(() => clearInterval(killer));
  show('CLIENT KILL', result);
  expect(result.outages).toBe(0);
  expect(result.degraded).toBeLessThan(300);
  const used = await usedInRedis(server);
  await until(async () => (await used()) >= 3000 - result.degraded);
  expect(await used()).toBeLessThanOrEqual(3000);
});

test('a second CLIENT KILL that hits the new connection as it opens is no outage', async () => {
  const server = await ownRedis();
  const { load } = await startProcess({ redis: server.url });
  const result = load({ limit, perSecond: 1000, seconds: 4 });
  for (let i = 0; i < 24; i++) {
    await server.admin.client('KILL', 'TYPE', 'normal');
    await sleep(i % 8);
    await server.admin.client('KILL', 'TYPE', 'normal');
    await sleep(150);
  }
  expect((await result).outages).toBe(0);
});

test('over TLS, a 400 ms freeze of Redis loses none of the 6,000 charges of four processes, and doubles none', async () => {
  const [{ ca, config }, port] = [certificate(), await freePort()];
  const server = await ownRedis(config(port));
  const processes = await atOnce(4, () => startProcess({ redis: { host: '127.0.0.1', port, tls: { ca } } }));
  const loads = Promise.all(processes.map(({ load }) => load({ limit, perSecond: 750, seconds: 2 })));
  await sleep(700);
  server.freeze();
  await sleep(400);
  server.thaw();
  const results = await loads;
  expect(results.some(({ degraded }) => degraded > 0)).toBe(true);
  for (const { status } of processes) await until(async () => (await status()) === 'up');
  for (const { call } of processes) await call(1, 'peek', limit, 0);
  const used = await (await usedInRedis(server))();
  show('TLS freeze', { used, results });
  expect(used).toBe(6000);
});

test("a process that was stopped past Redis's idle timeout is admitted under 'deny'", async () => {
  const server = await ownRedis(['timeout 1']);
  const { child, call } = await startProcess({ redis: server.url, onOutage: 'deny' });
  child.kill('SIGSTOP');
  await until(async () => (await server.admin.info('clients')).includes('connected_clients:1\r'));
  const answer = call(1, 'consume', limit, 'k');
  child.kill('SIGCONT');
  expect(await answer).toMatchObject([{ allowed: true, degraded: false }]);
});
