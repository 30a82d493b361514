import { expect, test } from '@jest/globals';
import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  LeakyBucket,
  leakyBucket,
  RateLimitGuard,
  RateLimitModule,
  RateLimitUsage,
  SkipRateLimit,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { daily, route } from '../support/app-parts.js';
import { ourLogs, sharedRedis, startApp } from '../support/harness.js';

const redis = sharedRedis();

test.each([
  [{ per: 60 }, 'per'],
  [{ per: '60' }, 'per'],
  [{ rate: 0 }, 'rate'],
  [{ capacity: NaN }, 'capacity'],
  [{ capcity: 5 }, 'capcity'],
  [{ immediate: 1 }, 'immediate'],
  [leakyBucket({ name: 'leaky', capacity: 1, rate: 1 }), 'kind'],
])('%j stops the boot, naming the place and the option', async (options, option) => {
  await expect(startApp({}, route(TokenBucket(daily(1, options))))).rejects.toThrow(
    `@TokenBucket on Shop.list: "${option}"`,
  );
});

test('one name with two sets of numbers stops the boot, naming both places', async () => {
  const limits = [tokenBucket({ name: 'api', capacity: 5, rate: 1 })];
  await expect(startApp({ limits }, route(TokenBucket({ name: 'api', capacity: 6, rate: 1 })))).rejects.toThrow(
    /Shop\.list: the "name" api is .* capacity 6 .* capacity 5 .* in RateLimitModule limits\[0\]/,
  );
  await expect(startApp({ limits: [...limits, ...limits] })).rejects.toThrow('here twice');
});

test('a decorator that nothing would enforce stops the boot', async () => {
  @Injectable()
  class Mailer {
    @LeakyBucket(daily(1)) send() {}
  }
  @Injectable()
  @TokenBucket(daily(1))
  class Printer {}
  await expect(startApp({}, { providers: [Mailer] })).rejects.toThrow(
    '@LeakyBucket on Mailer.send: this is no handler',
  );
  await expect(startApp({}, { providers: [Printer] })).rejects.toThrow(
    '@TokenBucket on Printer: the class has no handler',
  );
  const { controllers } = route(TokenBucket(daily(1)));
  await expect(Test.createTestingModule({ controllers }).compile()).rejects.toThrow('import RateLimitModule.forRoot()');
});

test('a decorator that replaces a limited method, and so loses its limit, stops the boot', async () => {
  const Replace = (): MethodDecorator => () => ({ value: () => 'ok' }) as any;
  @Controller()
  class Wrapped {
    @Get() @Replace() @TokenBucket(daily(1)) list() {}
  }
  await expect(startApp({}, { controllers: [Wrapped] })).rejects.toThrow(
    'Wrapped.list: a decorator replaced the method',
  );
});

test('a unit test of a decorated controller can override the guard, instead of importing the module', async () => {
  const { controllers } = route(TokenBucket(daily(1)));
  const builder = Test.createTestingModule({ controllers })
    .overrideGuard(RateLimitGuard)
    .useValue({ canActivate: () => true });
  expect((await builder.compile()).get(controllers[0]).list()).toBe('ok');
});

test('a second forRoot stops the boot', async () => {
  await expect(startApp({}, { imports: [RateLimitModule.forRoot({ prefix: 'other' })] })).rejects.toThrow(
    'import it once',
  );
});

test('@RateLimitUsage with a name that the handler lacks stops the boot', async () => {
  @Controller()
  class Chat {
    @Get() @TokenBucket(daily(1, { name: 'tokens' })) ask(@RateLimitUsage('token') usage) {
      return usage;
    }
  }
  await expect(startApp({}, { controllers: [Chat] })).rejects.toThrow(
    "on Chat.ask: name one of the handler's limits (tokens)",
  );
});

test("@SkipRateLimit warns of an unknown name, and rejects throttler's form", async () => {
  await startApp(redis.options(), route(SkipRateLimit('typo')));
  expect(ourLogs()).toMatchObject([
    { level: 'warn', text: expect.stringContaining("('typo') on Shop.list skips nothing") },
  ]);
  await expect(startApp({}, route(SkipRateLimit({ default: true } as any)))).rejects.toThrow('give nothing, or names');
});

test('with no options, the memory store limits, and says so once', async () => {
  const { statuses } = await startApp(RateLimitModule.forRoot(), route(TokenBucket(daily(1))));
  expect(await statuses(2, '/')).toEqual([200, 429]);
  expect(ourLogs()).toMatchObject([{ level: 'log', text: expect.stringContaining('in memory') }]);
});

test('forRootAsync takes every option from a factory', async () => {
  @Module({ providers: [{ provide: 'env', useValue: { LIMIT: '2' } }], exports: ['env'] })
  class EnvModule {}
  const startWith = (options) =>
    startApp(
      RateLimitModule.forRootAsync({ imports: [EnvModule], inject: ['env'], useFactory: async (env) => options(env) }),
      route(),
    );
  const { statuses } = await startWith((env) => ({
    ...redis.options(),
    limits: [tokenBucket({ name: 'app', ...daily(env.LIMIT) })],
  }));
  expect(await statuses(3, '/')).toEqual([200, 200, 429]);
  await expect(startWith((env) => ({ redis: env.REDIS_URL }))).rejects.toThrow('"redis" is empty');
});
