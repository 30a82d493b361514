import { randomUUID } from 'node:crypto';
import { expect, jest, test } from '@jest/globals';
import { Queue, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import { ManualClock } from 'nestjs-buckets';
import { atOnce, cleanUp, sharedRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { importRecipes } from '../support/recipes.js';
import { untilWaiting } from '../support/waiting-room.js';
import { startWaiters, timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const { mail, processMail } = await importRecipes('recipes/workers.md');

async function start(workerCount: number) {
  const [name, clock] = [randomUUID(), new ManualClock(0)];
  const options = { ...redis.options(), clock };
  const connection = new Redis(redis.server.url, { maxRetriesPerRequest: null });
  cleanUp(() => connection.quit());
  const queue = new Queue(name, { connection });
  cleanUp(() => queue.close());
  const sent: [string, number][] = [];
  (globalThis as any).send = ({ tenant }: any) => void sent.push([tenant, clock.now()]);
  const apps = await atOnce(workerCount, () => startService(options));
  const pass = timeKeeper(clock, ...apps.map(({ app }) => app));
  for (const { app, limiter } of apps) {
    const worker = new Worker(name, (job, token) => processMail(limiter, job, token), { connection, concurrency: 4 });
    cleanUp(() => app.close().then(() => worker.close()));
  }
  const add = (count, tenant) => queue.addBulk(Array(count).fill({ name: 'mail', data: { tenant } }));
  return { apps, queue, sent, add, pass };
}

test('two workers send at one rate', async () => {
  const { apps, queue, sent, add, pass } = await start(2);
  await add(9, 'a');
  await until(() => sent.length === 1);
  for (const { app } of apps) await untilWaiting(app, 4);
  await pass(800, 100);
  expect(sent.map(([, time]) => time)).toEqual([0, 100, 200, 300, 400, 500, 600, 700, 800]);
  await until(async () => (await queue.getCompletedCount()) === 9);
});

test("a blocked tenant's jobs are put off without failing, and do not hold up the others", async () => {
  const { apps, queue, sent, add } = await start(1);
  await apps[0].limiter.block(mail, 'a', '1h');
  await add(6, 'a');
  await add(1, 'b');
  await until(async () => sent.length === 1 && (await queue.getDelayedCount()) === 6);
  expect([sent, (await queue.getDelayed()).map((job) => job.attemptsMade)]).toEqual([[['b', 0]], Array(6).fill(0)]);
});

test('the jobs that wait at shutdown go back to the queue', async () => {
  const { apps, queue, sent, add } = await start(1);
  await add(4, 'a');
  await until(() => sent.length === 1);
  await untilWaiting(apps[0].app, 3);
  await apps[0].app.close();
  await until(async () => (await queue.getDelayedCount()) === 3);
  expect([sent.length, await queue.getFailedCount()]).toEqual([1, 0]);
});

test('with a concurrency of 50, a job is put off about once', async () => {
  // The jobs are played on the manual clock, because BullMQ's own delays take real time.
  const { limiter, clock, pass } = await startWaiters({});
  const now = jest.spyOn(Date, 'now').mockImplementation(() => clock.now());
  cleanUp(() => now.mockRestore());
  let [ready, running, delays, sent] = [297, 0, 0, 0];
  (globalThis as any).send = () => sent++;
  const moveToDelayed = (until) => (delays++, clock.schedule(until - clock.now(), () => (ready++, work())));
  const work = () => {
    for (; ready > 0 && running < 50; ready--, running++) {
      processMail(limiter, { data: { tenant: 'a' }, moveToDelayed })
        .catch(() => {})
        .finally(() => (running--, work()));
    }
  };
  work();
  await pass(30_500, 100);
  expect(sent).toBe(297);
  expect(delays).toBeLessThanOrEqual(297 * 1.1);
});
