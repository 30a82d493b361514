import 'reflect-metadata';
import { deepStrictEqual } from 'node:assert';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimitModule, TokenBucket } from 'nestjs-buckets';

class Route {
  route() {}
}
const decorators = [Get(), TokenBucket({ capacity: 1, rate: 1, per: '1d' })];
Reflect.decorate(decorators, Route.prototype, 'route', Object.getOwnPropertyDescriptor(Route.prototype, 'route'));
Controller()(Route);

for (const options of [{}, { redis: process.env.REDIS_URL }]) {
  class App {}
  Module({ imports: [RateLimitModule.forRoot(options)], controllers: [Route] })(App);
  const app = await NestFactory.create(App, { logger: ['error', 'warn'] });
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  deepStrictEqual([(await fetch(url)).status, (await fetch(url)).status], [200, 429]);
  await app.close();
}
