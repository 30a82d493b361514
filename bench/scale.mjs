// npm run bench:scale. Many holders, callers, anchors and overrides. Name some parts to run only those.
import 'reflect-metadata';
import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { concurrencyLimit, quota, RateLimitModule, RateLimitService } from 'nestjs-buckets';
import { freePort } from '../test/support/net.mjs';
import { RedisServer } from '../test/support/redis-server.mjs';

const [PROCESSES, HOLDERS, ANCHORS] = [4, 50_000, 500_000];
const sockets = concurrencyLimit({ name: 'sockets', capacity: 100_000 });

async function start(options) {
  const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
  return app.get(RateLimitService);
}

async function inGroups(count, call) {
  for (let first = 0; first < count; first += 500) {
    await Promise.all(Array.from({ length: 500 }, (_, i) => call(first + i)));
  }
}

/** The longest time that the event loop stands while the work runs. */
async function longestStall(work) {
  globalThis.gc();
  const delays = monitorEventLoopDelay({ resolution: 1 });
  delays.enable();
  await sleep(10);
  await work();
  await sleep(10);
  delays.disable();
  return `the loop stood ${Math.round(delays.max / 1e6)} ms`;
}

const hold = (limiter, key) =>
  new Promise((taken) => limiter.run({ limit: sockets, key }, () => new Promise(() => taken())));

async function microsEach(calls, call) {
  const startedAt = performance.now();
  for (let i = 0; i < calls; i++) await call(i);
  return ((1000 * (performance.now() - startedAt)) / calls).toFixed(1);
}

async function holders() {
  const server = await RedisServer.start();
  const children = Array.from({ length: PROCESSES }, () => fork(import.meta.filename, [server.url]));
  await Promise.all(children.map((child) => once(child, 'message')));
  const cpuSeconds = async () =>
    [...(await server.admin.info('cpu')).matchAll(/^used_cpu_(?:sys|user):(\S+)/gm)].reduce(
      (sum, [, n]) => sum + +n,
      0,
    );
  const before = await cpuSeconds();
  await sleep(20_000);
  const share = (100 * ((await cpuSeconds()) - before)) / 20;
  const limiter = await start({ redis: server.url });
  console.log(`${(await limiter.peek(sockets, 'busy')).used} idle holders: ${share.toFixed(2)}% of a core in Redis`);
  await hold(limiter, 'quiet');
  for (const key of ['quiet', 'busy', 'quiet', 'busy']) {
    console.log(
      `A take and a release, ${key} key: ${await microsEach(10_000, () => limiter.run({ limit: sockets, key }, () => {}))} µs`,
    );
  }
  for (const child of children) child.kill();
  await server.stop();
}

async function anchors() {
  const limiter = await start({});
  const calls = quota({ name: 'calls', capacity: 1e9, per: 'month', timeZone: 'Europe/Berlin' });
  for (let done = 0; done < ANCHORS; done += 100_000) {
    // Few keys, so that the table of states stays small.
    const micros = await microsEach(100_000, (i) =>
      limiter.consume({ ...calls, anchor: new Date(Date.UTC(2020, 0) + (done + i) * 400_000) }, i % 100),
    );
    globalThis.gc();
    console.log(
      `${done + 100_000} anchors: ${micros} µs each, ${(process.memoryUsage().rss / 1e6).toFixed(0)} MB resident`,
    );
  }
}

async function slots() {
  const server = await RedisServer.start();
  const limiter = await start({ redis: server.url });
  await inGroups(100_000, (key) => hold(limiter, key));
  console.log(`Idle slots on 100,000 keys: ${await longestStall(() => sleep(9000))}`);

  const stall = await longestStall(async () => {
    await server.kill();
    await server.launch();
    await sleep(6000);
  });
  console.log(`The same, while Redis restarts empty: ${stall}, and ${await server.admin.dbsize()} keys are back`);
  await server.stop();
}

async function overrides() {
  const server = await RedisServer.start();
  const limiter = await start({ redis: server.url });
  const override = (key) => limiter.override(sockets, { capacity: 5 }, { key });
  await inGroups(10_000, override);

  const startedAt = performance.now();
  const tries = await Promise.allSettled(Array.from({ length: 100 }, (_, i) => override(`more ${i}`)));
  const refused = tries.filter(({ reason }) => reason instanceof RangeError).length;
  const ms = Math.round(performance.now() - startedAt);
  console.log(`10,000 overrides, and 100 more at once: ${refused} RangeErrors in ${ms} ms, status ${limiter.status}`);
  await server.stop();
}

async function heap() {
  const server = await RedisServer.start();
  const outage = { redis: `redis://127.0.0.1:${await freePort()}`, instances: 4 };
  const cases = {
    'buckets, in memory': { name: 'bucket' },
    'quotas with planByKey, in memory': { name: 'plans' },
    'busy windows, in memory': { name: 'windows' },
    'buckets with showKeys, on Redis': { name: 'shownKeys', redis: server.url },
    'buckets, in an outage': { name: 'bucket', ...outage },
    'quotas with planByKey, in an outage': { name: 'plans', ...outage },
  };
  for (const [title, options] of Object.entries(cases)) {
    const args = ['--expose-gc', 'test/support/full-table.mjs', JSON.stringify(options)];
    console.log(`A full table of ${title}: ${Number(execFileSync(process.execPath, args))} MB`);
  }
  await server.stop();
}

const PARTS = { anchors, heap, overrides, holders, slots };

if (process.send) {
  const limiter = await start({ redis: process.argv[2] });
  await Promise.all(Array.from({ length: HOLDERS / PROCESSES }, () => hold(limiter, 'busy')));
  process.on('disconnect', () => process.exit()).send('holding');
} else {
  const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
  for (const name of names) await PARTS[name]();
  // The slots are still held.
  process.exit();
}
