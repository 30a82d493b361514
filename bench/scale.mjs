// npm run bench:scale. Many holders of one key, and many callers with an anchor of their own.
import 'reflect-metadata';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { concurrencyLimit, quota, RateLimitModule, RateLimitService } from 'nestjs-buckets';
import { RedisServer } from '../test/support/redis-server.mjs';

const [PROCESSES, HOLDERS, ANCHORS] = [4, 50_000, 500_000];
const sockets = concurrencyLimit({ name: 'sockets', capacity: 100_000 });

async function start(options) {
  const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
  return app.get(RateLimitService);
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

if (process.send) {
  const limiter = await start({ redis: process.argv[2] });
  await Promise.all(Array.from({ length: HOLDERS / PROCESSES }, () => hold(limiter, 'busy')));
  process.on('disconnect', () => process.exit()).send('holding');
} else {
  await anchors();
  await holders();
}
