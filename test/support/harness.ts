import 'reflect-metadata';
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { afterAll, afterEach, beforeAll, beforeEach } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { RateLimitModule, RateLimitService } from 'nestjs-buckets';
import { filter, firstValueFrom } from 'rxjs';
import { RedisServer } from './redis-server.mjs';

const cleanups: (() => unknown)[] = [];

/** Runs after the test, last in, first out. */
export function cleanUp(action) {
  cleanups.unshift(action);
}

/** For a property, whose runs each start apps of their own. */
export async function cleanUpNow() {
  for (const action of cleanups.splice(0)) await action();
}

afterEach(cleanUpNow);

/** What the library and Nest logged in this test. */
export const logs: { level: string; context: string; text: string }[] = [];
export const ourLogs = () => logs.filter(({ context }) => context === 'RateLimit');
const record =
  (level) =>
  (message, ...rest) =>
    logs.push({ level, context: rest.at(-1), text: String(message) });
const logger = { log: record('log'), warn: record('warn'), error: record('error') };
beforeEach(() => {
  logs.length = 0;
  Logger.overrideLogger(logger);
});

/** One server for a whole file. Each call of `options()` gives a prefix of its own. */
export function sharedRedis() {
  const shared = {
    server: undefined as any,
    options: () => ({ redis: shared.server.url, prefix: randomUUID() }),
  };
  beforeAll(async () => {
    shared.server = await RedisServer.start();
  });
  afterAll(() => shared.server.stop());
  return shared;
}

/** A server for one test to break. */
export async function ownRedis(config: string[] = [], flags: string[] = []) {
  const server = await RedisServer.start(config, flags);
  cleanUp(() => server.stop());
  return server;
}

/** For `describe.each`: one suite on every store. */
export function bothStores(shared) {
  return [
    ['memory', () => ({})],
    ['Redis', shared.options],
  ] as [string, () => object][];
}

export function compile(options, { imports = [], controllers = [], providers = [] }: any = {}) {
  const limiter = options.module ? options : RateLimitModule.forRoot(options);
  return Test.createTestingModule({ imports: [limiter, ...imports], controllers, providers })
    .setLogger(logger)
    .compile();
}

export async function startService(options = {}) {
  const app = await compile(options);
  const boot = app.init();
  // Nest 11's close() rethrows the error of a failed boot, which the test has already had.
  cleanUp(() =>
    boot.then(
      () => app.close(),
      (failure) => app.close().catch((error) => assert.equal(error, failure)),
    ),
  );
  await boot;
  const limiter = app.get(RateLimitService);
  return { app, limiter };
}

export async function startApp(options, { platform = 'express', configure = (app) => app, ...metadata }: any = {}) {
  const module = await compile(options, metadata);
  const app: any =
    platform === 'fastify' ? module.createNestApplication(new FastifyAdapter()) : module.createNestApplication();
  cleanUp(() => {
    app.getHttpServer().closeAllConnections();
    return app.close();
  });
  await configure(app);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const request = async (path, headers = {}, init = {}) => {
    const response = await fetch(url + path, { headers, ...init });
    const text = await response.text();
    const isJson = response.headers.get('content-type')?.includes('json');
    return {
      status: response.status,
      headers: Object.fromEntries(response.headers),
      body: isJson ? JSON.parse(text) : text,
    };
  };
  const statuses = (count, path, headers = {}) => inTurn(count, async () => (await request(path, headers)).status);
  return { app, url, request, statuses, limiter: app.get(RateLimitService) as RateLimitService };
}

export const atOnce = <T>(count: number, call: (i: number) => T) =>
  Promise.all(Array.from({ length: count }, (_, i) => call(i)));

export async function inTurn<T>(count: number, call: (i: number) => T) {
  const results: Awaited<T>[] = [];
  for (let i = 0; i < count; i++) results.push(await call(i));
  return results;
}

export const admitted = (decisions) => decisions.filter(({ allowed }) => allowed).length;

export const countDegraded = (decisions) => decisions.filter(({ degraded }) => degraded).length;

/** Resolves at the first moment after the next outage has ended. */
export const nextRecovery = (limiter: RateLimitService) =>
  firstValueFrom(limiter.events.pipe(filter(({ type }) => type === 'recovery')));

export function recordEvents(limiter, ...types) {
  const events: any[] = [];
  limiter.events.subscribe((event) => types.includes(event.type) && events.push(event));
  return events;
}

export async function timed<T>(call: () => T) {
  const start = performance.now();
  const result = await call();
  return { result, ms: performance.now() - start };
}

/** Lets every promise that can settle do so. */
export const settled = () => new Promise((resolve) => setImmediate(resolve));

/** Blocks the event loop. */
export const stall = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
