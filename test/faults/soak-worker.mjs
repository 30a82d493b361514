// One process of the soak, on the built package. It calls the service, and keeps the work that `run` has started.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RateLimitModule, RateLimitService } from 'nestjs-buckets';

const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot({ redis: process.argv[2] }), {
  logger: false,
});
const limiter = app.get(RateLimitService);
const works = new Map();

const commands = {
  status: () => limiter.status,
  start: (name, entry) =>
    new Promise((resolve) => {
      const work = ([usage]) => new Promise((end) => (works.set(name, { usage, end, running }), resolve(true)));
      const running = limiter.run(entry, work, { maxWait: '0s' }).catch(() => resolve(false));
    }),
  async finish(name, cost) {
    const { usage, end, running } = works.get(name);
    await usage.settle(cost);
    end();
    await running;
  },
};

process.on('message', async ([name, ...args]) =>
  process.send({ result: await (commands[name] ? commands[name](...args) : limiter[name](...args)) }),
);
process.on('disconnect', () => process.exit());
process.send({});
