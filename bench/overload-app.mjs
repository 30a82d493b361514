// One app under one protection. Its handler is bound by a pool, by the CPU, or by the CPU after some I/O.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import underPressure from '@fastify/under-pressure';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimitModule } from 'nestjs-buckets';

const { platform, protection, bound } = JSON.parse(process.argv[2]);

function compute(ms) {
  const until = performance.now() + ms;
  while (performance.now() < until);
}

const pool = { free: 10, waiting: [] };
const HANDLERS = {
  async pool() {
    if (pool.free-- <= 0) await new Promise((resolve) => pool.waiting.push(resolve));
    await sleep(20);
    pool.free++;
    pool.waiting.shift()?.();
  },
  cpu: () => compute(2),
  mixed: () => sleep(20).then(() => compute(2)),
};

class Work {
  work() {
    return HANDLERS[bound]();
  }
}
Get()(Work.prototype, 'work', Object.getOwnPropertyDescriptor(Work.prototype, 'work'));
Controller()(Work);

class App {}
const priority = (req) => Number(req.headers.priority);
const imports = protection === 'buckets' ? [RateLimitModule.forRoot({ shedLoad: true, priority })] : [];
Module({ imports, controllers: [Work] })(App);
const adapter = platform === 'fastify' ? [new FastifyAdapter()] : [];
const app = await NestFactory.create(App, ...adapter, { logger: false });
if (protection === 'underPressure') {
  const pressureHandler = (req, reply) => (priority(req) > 0 ? undefined : (reply.code(503), 'Overloaded'));
  await app.register(underPressure, { maxEventLoopDelay: 100, maxEventLoopUtilization: 0.98, pressureHandler });
}
await app.listen(0, '127.0.0.1');
process.on('disconnect', () => process.exit()).send(app.getHttpServer().address().port);
