// One process of the soak, on the built package. It boots apps, calls their services, and keeps the work that `run` has
// started. To Redis, each app is a process.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RateLimitModule, RateLimitService } from 'nestjs-buckets';

const limiters = new Map();
const works = new Map();

function start(limiter, name, entry) {
  return new Promise((resolve) => {
    const work = ([usage]) =>
      new Promise((end) => {
        works.set(name, { usage, end, running });
        resolve(true);
      });
    const running = limiter.run(entry, work, { maxWait: '0s' }).catch(() => resolve(false));
  });
}

async function finish(name, cost) {
  const { usage, end, running } = works.get(name);
  await usage.settle(cost);
  end();
  await running;
}

async function boot(redis) {
  // With a short timeout, a busy machine would leave calls in doubt, which the model does not allow for.
  const module = RateLimitModule.forRoot({ redis, timeout: '2s' });
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  limiters.set(redis, app.get(RateLimitService));
}

function perform(url, command, args) {
  const limiter = limiters.get(url);
  if (command === 'boot') return boot(url);
  if (command === 'status') return limiter.status;
  if (command === 'start') return start(limiter, ...args);
  if (command === 'finish') return finish(...args);
  return limiter[command](...args);
}

process.on('message', async ([url, command, ...args]) => process.send({ result: await perform(url, command, args) }));
process.on('disconnect', () => process.exit());
process.send({});
