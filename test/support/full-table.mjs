// Prints the MB of heap that 260,000 callers of one limit take. That is more callers than a table keeps.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { ManualClock, quota, RateLimitModule, RateLimitService, slidingWindow, tokenBucket } from 'nestjs-buckets';

const CALLERS = 260_000;
const AT_ONCE = 500;
const bucket = { name: 'heap', capacity: 100, rate: 1, per: '1d' };
const planByKey = (key) => ({ capacity: 1000, anchor: new Date(Date.UTC(2020, 0) + key * 1000) });
const LIMITS = {
  bucket: { limit: tokenBucket(bucket), calls: 1 },
  shownKeys: { limit: tokenBucket({ ...bucket, showKeys: true }), calls: 1 },
  plans: { limit: quota({ name: 'heap', capacity: 100, per: 'month', planByKey }), calls: 1 },
  // With this many entries each, the windows reach the table's bound on bytes.
  windows: { limit: slidingWindow({ name: 'heap', capacity: 100, per: '1d' }), calls: 14 },
};

function heapMb() {
  // The second pass waits for the first one's buffers to be freed.
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / 1e6;
}

const { name, ...options } = JSON.parse(process.argv[2]);
const { limit, calls } = LIMITS[name];
const clock = new ManualClock();
const module = RateLimitModule.forRoot({ ...options, clock });
const app = await NestFactory.createApplicationContext(module, { logger: false });
const limiter = app.get(RateLimitService);

const empty = heapMb();
for (let first = 0; first < CALLERS; first += AT_ONCE) {
  for (let call = 0; call < calls; call++) {
    await Promise.all(Array.from({ length: AT_ONCE }, (_, i) => limiter.consume(limit, first + i)));
    clock.advance(1);
  }
}
console.log(Math.round(heapMb() - empty));
await app.close();
