// One app under one protection. Its routes share a pool of PostgreSQL connections, or use the CPU.
import 'reflect-metadata';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import underPressure from '@fastify/under-pressure';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimitModule, RateLimitService } from 'nestjs-buckets';
import pg from 'pg';

const { platform, protection, connection, job } = JSON.parse(process.argv[2]);
const pool = new pg.Pool({ ...connection, max: 10 });
const anyProduct = () => 1 + Math.floor(1000 * Math.random());

function compute(ms) {
  const until = performance.now() + ms;
  while (performance.now() < until);
}

// The slow queries sleep, so that the pool is the bound, and not the cores that the database shares with the app.
class Shop {
  async read() {
    return (await pool.query('SELECT * FROM products WHERE id = $1', [anyProduct()])).rows;
  }

  async write() {
    await pool.query('INSERT INTO orders SELECT $1 FROM pg_sleep(0.02)', [anyProduct()]);
  }

  async report() {
    return (await pool.query('SELECT (SELECT sum(price) FROM products) FROM pg_sleep(1.5 + random())')).rows;
  }

  async poll() {
    await sleep(5000 * Math.random());
  }

  cpu() {
    compute(2);
  }

  async mixed() {
    await sleep(20);
    compute(2);
  }

  render() {
    compute(50);
  }

  async login() {
    await this.read();
    compute(50);
    await this.read();
  }
}
for (const [name, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(Shop.prototype))) {
  if (name !== 'constructor') Get(name)(Shop.prototype, name, descriptor);
}
Controller()(Shop);

/** What a job in the background waits for between two slices. */
const JOB_RESTS = {
  immediate: nextTurn,
  longTimer: () => sleep(360),
};

async function runJob() {
  for (;;) {
    compute(40);
    await JOB_RESTS[job]();
  }
}

class App {}
const priority = (req) => Number(req.headers.priority);
const imports = protection === 'buckets' ? [RateLimitModule.forRoot({ shedLoad: true, priority })] : [];
Module({ imports, controllers: [Shop] })(App);
const adapter = platform === 'fastify' ? [new FastifyAdapter()] : [];
const app = await NestFactory.create(App, ...adapter, { logger: false });
if (protection === 'underPressure') {
  const pressureHandler = (req, reply) => {
    if (priority(req) > 0) return undefined;
    reply.code(503);
    return 'Overloaded';
  };
  await app.register(underPressure, { maxEventLoopDelay: 100, maxEventLoopUtilization: 0.98, pressureHandler });
}
if (protection === 'buckets') {
  app.get(RateLimitService).events.subscribe((event) => {
    if (event.type === 'overload') process.send({ routes: event.routes });
  });
}
await app.listen(0, '127.0.0.1');
process.on('disconnect', () => process.exit());
process.send({ port: app.getHttpServer().address().port });
if (job) void runJob();
