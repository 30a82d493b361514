import 'reflect-metadata';
import assert from 'node:assert/strict';
import { cpSync } from 'node:fs';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ConcurrencyLimit, RateLimitModule, SkipRateLimit } from 'nestjs-buckets';

// As a package manager lays it out when the versions differ.
cpSync('node_modules/@nestjs/core', 'node_modules/@nestjs/microservices/node_modules/@nestjs/core', {
  recursive: true,
});
const { MessagePattern } = await import('@nestjs/microservices');

async function boot(limit) {
  class Jobs {
    run() {}
  }
  const run = Object.getOwnPropertyDescriptor(Jobs.prototype, 'run');
  Reflect.decorate([MessagePattern('run'), limit], Jobs.prototype, 'run', run);
  Controller()(Jobs);
  class App {}
  Module({ imports: [RateLimitModule.forRoot()], controllers: [Jobs] })(App);
  const app = await NestFactory.createMicroservice(App, { logger: false, options: { host: '127.0.0.1', port: 0 } });
  await app.listen();
  await app.close();
}

await assert.rejects(boot(ConcurrencyLimit({ capacity: 1 })), /Jobs.run, because a second copy of @nestjs\/core/);
await boot(SkipRateLimit());
