// An app with the dashboard. Run by itself, it is a second process, with the platform and the Redis of its arguments.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { concurrencyLimit, quota, RateLimitModule, RateLimitService, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { RateLimitDashboardModule } from 'nestjs-buckets/dashboard';

const key = (req) => req.headers['x-customer'];

export const DEFINITIONS = [
  tokenBucket({ name: 'api', capacity: 600, rate: 300, per: '1m', key, showKeys: true }),
  quota({ name: 'reports', capacity: 1000, per: 'month', key, showKeys: true }),
  slidingWindow({ name: 'logins', capacity: 5, per: '1h', blockFor: '15m', key }),
  concurrencyLimit({ name: 'exports', capacity: 2, key, showKeys: true }),
];

/** `staff.isSignedIn` is what its guard answers. Its CORS allows everything, as that of many apps does. */
export async function startApp({ platform = 'express', ...options } = {}) {
  const staff = { isSignedIn: true };
  const dashboard = RateLimitDashboardModule.register({ guards: [{ canActivate: () => staff.isSignedIn }] });
  class App {}
  Module({ imports: [RateLimitModule.forRoot({ definitions: DEFINITIONS, ...options }), dashboard] })(App);
  const settings = { logger: false, forceCloseConnections: true, abortOnError: false };
  const adapter = platform === 'fastify' ? [new FastifyAdapter({ forceCloseConnections: true })] : [];
  const app = await NestFactory.create(App, ...adapter, settings);
  app.enableCors({ origin: true, credentials: true });
  await app.listen(0, '127.0.0.1');
  return { url: await app.getUrl(), limiter: app.get(RateLimitService), staff, stop: () => app.close() };
}

if (process.argv[1] === import.meta.filename) {
  const [platform, redis] = process.argv.slice(2);
  const { url } = await startApp({ platform, redis });
  process.on('disconnect', () => process.exit());
  process.send(url);
}
