// Prints how many MB stay on the heap after 500 keys, each cut from a text of 100 kB, were used in every way.
import 'reflect-metadata';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimitModule, RateLimitService, TokenBucket, tokenBucket } from 'nestjs-buckets';

let keys = 0;
const key = () => String(keys++).padEnd(100_000, '.').slice(0, 30);
const numbers = { capacity: 10, rate: 1, per: '1h' };

class Refunded {
  get() {}
}
const decorators = [Get(), TokenBucket({ ...numbers, key, afterGuards: true, count: 'failures' })];
Reflect.decorate(decorators, Refunded.prototype, 'get', Object.getOwnPropertyDescriptor(Refunded.prototype, 'get'));
Controller()(Refunded);
class App {}
Module({ imports: [RateLimitModule.forRoot({})], controllers: [Refunded] })(App);
const app = await NestFactory.create(App, { logger: false });
await app.listen(0, '127.0.0.1');

const limiter = app.get(RateLimitService);
const limit = tokenBucket({ name: 'heap', ...numbers });
const request = async () => (await fetch(await app.getUrl())).text();
const heap = () => (globalThis.gc(), process.memoryUsage().heapUsed / 2 ** 20);

await request();
const empty = heap();
for (let i = 0; i < 500; i++) {
  await request();
  await limiter.run({ limit, key: key(), cost: 2 }, ([usage]) => usage.settle(1));
  await limiter.override(limit, { capacity: 20 }, { key: key() });
  await limiter.consume(limit, `{${key()}`);
  await limiter.block(limit, key(), '1h');
}
console.log(heap() - empty);
await app.close();
