import { randomUUID } from 'node:crypto';
import { expect, test } from '@jest/globals';
import { DelayedError, type Job, Queue, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import { leakyBucket, ManualClock, RateLimitException, type RateLimitService } from 'nestjs-buckets';
import { atOnce, cleanUp, sharedRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { untilWaiting } from '../support/waiting-room.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const mail = leakyBucket({ name: 'mail', capacity: 1, rate: 10 });

/** The recipe for a processor. */
const processor = (limiter: RateLimitService, send: (data: unknown) => unknown) => async (job: Job, token?: string) => {
  try {
    return await limiter.run({ limit: mail, key: job.data.tenant }, () => send(job.data), { maxWait: '5s' });
  } catch (error) {
    if (!(error instanceof RateLimitException) || error.retryAfter === undefined) throw error;
    // The turn is far off, or the app is closing. This frees the worker, and uses up none of the job's attempts.
    await job.moveToDelayed(Date.now() + error.decision.retryAfterMs, token);
    throw new DelayedError();
  }
};

async function start(workerCount: number) {
  const [name, clock] = [randomUUID(), new ManualClock(0)];
  const options = { ...redis.options(), clock };
  const connection = new Redis(redis.server.url, { maxRetriesPerRequest: null });
  cleanUp(() => connection.quit());
  const queue = new Queue(name, { connection });
  cleanUp(() => queue.close());
  const sent: [string, number][] = [];
  const send = ({ tenant }: any) => void sent.push([tenant, clock.now()]);
  const apps = await atOnce(workerCount, () => startService(options));
  const pass = timeKeeper(clock, ...apps.map(({ app }) => app));
  for (const { app, limiter } of apps) {
    const worker = new Worker(name, processor(limiter, send), { connection, concurrency: 4 });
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
