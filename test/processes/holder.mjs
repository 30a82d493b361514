// Another process of the same app, on the built package. It takes and frees slots when it is told to.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { Cluster, Redis } from 'ioredis';
import { concurrencyLimit, quota, RateLimitModule, RateLimitService } from 'nestjs-buckets';

const { clusterPort, capacity, ...options } = JSON.parse(process.argv[2]);
if (clusterPort) options.redis = new Cluster([{ host: '127.0.0.1', port: clusterPort }], { lazyConnect: true });
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
const limiter = app.get(RateLimitService);
const slot = { limit: concurrencyLimit({ name: 'slots', capacity }), key: 'k' };
const holds = [];

const commands = {
  /** Takes a slot, and answers whether it was decided without Redis. */
  take: (maxWait = '0s') =>
    new Promise((resolve) => {
      const work = ([usage]) =>
        new Promise((end) => {
          holds.push(() => (end(), running));
          resolve(usage.decision.degraded ? 'taken locally' : 'taken');
        });
      const running = limiter.run(slot, work, { maxWait }).catch(() => resolve('refused'));
    }),
  free: () => holds.shift()(),
  used: async () => (await limiter.peek(slot.limit, slot.key)).used,
  status: () => limiter.status,
  close: () => app.close(),

  /** Runs jobs under a slot and a quota. A counter in another Redis key says how many were running with each. */
  async work(jobs, callsPerYear, counterUrl) {
    const counter = new Redis(counterUrl);
    // From now, so that no period ends during the test.
    const calls = quota({ name: 'calls', capacity: callsPerYear, per: 'year', anchor: new Date() });
    const job = async () => {
      const running = await counter.incr(options.prefix);
      await sleep(20);
      await counter.decr(options.prefix);
      return running;
    };
    const run = () => limiter.run([slot, { limit: calls, key: 'org' }], job, { maxWait: '100s' });
    const results = await Promise.all(Array.from({ length: jobs }, () => run().catch((error) => error.decision.name)));
    counter.disconnect();
    return results;
  },
};

process.on('message', async ([command, ...args]) => process.send({ result: await commands[command](...args) }));
process.on('disconnect', () => process.exit());
process.send({});
