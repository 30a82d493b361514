// Uses every entry point in one app. It is copied to app.cts and app.mts, and so runs as CommonJS and as ESM.
import 'reflect-metadata';
import { deepStrictEqual, match } from 'node:assert';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimitModule, RateLimitService, TokenBucket } from 'nestjs-buckets';
import { RateLimitDashboardModule } from 'nestjs-buckets/dashboard';
import { registerMetrics } from 'nestjs-buckets/prometheus';
import { register } from 'prom-client';

@Controller()
class Route {
  @Get()
  @TokenBucket({ name: 'route', capacity: 1, rate: 1, per: '1d' })
  route(): void {}
}

@Module({
  imports: [RateLimitModule.forRoot(), RateLimitDashboardModule.register({ guards: [{ canActivate: () => true }] })],
  controllers: [Route],
})
class App {}

/** Never called. If an entry point's types were lost and became `any`, these lines would not fail to compile. */
export function misuse(): void {
  // @ts-expect-error A capacity is required.
  TokenBucket({ rate: 1 });
  // @ts-expect-error Guards are required.
  RateLimitDashboardModule.register({});
  // @ts-expect-error It takes the service.
  registerMetrics('limiter');
}

async function main(): Promise<void> {
  const app = await NestFactory.create(App, { logger: ['error', 'warn'] });
  registerMetrics(app.get(RateLimitService));
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  deepStrictEqual([(await fetch(url)).status, (await fetch(url)).status], [200, 429]);
  match(await (await fetch(`${url}/admin/limits`)).text(), /Why is a customer refused/);
  match(await register.metrics(), /"route".* 1$/m);
  await app.close();
}

void main();
