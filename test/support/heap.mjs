// Prints the heap in MB after each million distinct keys, and again once they have all drained.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { ManualClock, RateLimitModule, RateLimitService, tokenBucket } from 'nestjs-buckets';

const { millions, ...options } = JSON.parse(process.argv[2]);
const clock = new ManualClock();
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot({ ...options, clock }), {
  logger: false,
});
const limiter = app.get(RateLimitService);
const limit = tokenBucket({ name: 'heap', capacity: 10, rate: 1 });
function heap() {
  // The second pass waits for the first one's buffers to be freed.
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / 2 ** 20;
}

const empty = heap();
const grown = [];
for (let key = 0; key < millions * 1e6;) {
  await Promise.all(Array.from({ length: 500 }, () => limiter.consume(limit, key++)));
  if (key % 1e6 === 0) grown.push(heap() - empty);
}
clock.advance(10_000);
console.log(JSON.stringify({ grown, idle: heap() - empty }));
await app.close();
