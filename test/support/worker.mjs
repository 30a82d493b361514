// Another process of the same app, on the built package. It makes the calls that it is sent.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { Cluster } from 'ioredis';
import { RateLimitModule, RateLimitService } from 'nestjs-buckets';

const { clusterPort, ...options } = JSON.parse(process.argv[2]);
if (clusterPort) options.redis = new Cluster([{ host: '127.0.0.1', port: clusterPort }], { lazyConnect: true });
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), { logger: false });
const limiter = app.get(RateLimitService);

const LONGEST_TURN_MS = 5;

async function runLoad({ limit, perSecond, seconds, keys = 1 }) {
  const total = perSecond * seconds;
  const sum = { answered: 0, admitted: 0, degraded: 0, mostWaiting: 0, outages: 0, longestAwakeMs: 0 };
  // The time in which the loop below should have run, but the machine was busy with something else.
  let [stalledMs, lastTurnAt] = [0, performance.now()];
  const awakeTime = () => {
    const now = performance.now();
    return now - stalledMs - Math.max(0, now - lastTurnAt - LONGEST_TURN_MS);
  };
  const waits = new Float64Array(total);
  const events = limiter.events.subscribe(({ type }) => (sum.outages += Number(type === 'outage')));
  const start = performance.now();
  for (let asked = 0; sum.answered < total; await sleep(1)) {
    const [now, askedAt] = [performance.now(), awakeTime()];
    [stalledMs, lastTurnAt] = [now - askedAt, now];
    for (; asked < Math.min(total, ((now - start) * perSecond) / 1000); asked++) {
      limiter.consume(limit, asked % keys).then(({ allowed, degraded }) => {
        waits[sum.answered++] = performance.now() - now;
        sum.longestAwakeMs = Math.max(sum.longestAwakeMs, awakeTime() - askedAt);
        sum.admitted += Number(allowed);
        sum.degraded += Number(degraded);
      });
    }
    sum.mostWaiting = Math.max(sum.mostWaiting, asked - sum.answered);
  }
  events.unsubscribe();
  waits.sort();
  return { ...sum, medianMs: waits[total >> 1], longestMs: waits[total - 1] };
}

process.on('message', async ({ count, method, args, load }) => {
  if (load) return process.send(await runLoad(load));
  if (!method) return process.send(limiter.status);
  const call = async () => ({ ...(await limiter[method](...args)), at: Date.now() });
  process.send(await Promise.all(Array.from({ length: count }, call)));
});
process.on('disconnect', () => app.close());
process.send('ready');
