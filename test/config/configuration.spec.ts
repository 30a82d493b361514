import { describe, expect, test } from '@jest/globals';
import { Controller, Get, HttpException, Injectable, Param } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import {
  concurrencyLimit,
  Quota,
  RateLimit,
  RateLimitModule,
  RateLimitUsage,
  SkipRateLimit,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { daily, route } from '../support/app-parts.js';
import { ourLogs, recordEvents, settled, sharedRedis, startApp } from '../support/harness.js';

const redis = sharedRedis();
const search = tokenBucket({ name: 'search', ...daily(6) });

describe('enabled: false', () => {
  test.each([false, 'false', '0', 'Off'])('as %j, admits all, needs no Redis and runs no callback', async (enabled) => {
    const called: string[] = [];
    const note = () => void called.push('callback');
    @Controller()
    class Chat {
      @Get()
      @TokenBucket(daily(1, { name: 'words', key: note, plan: note, skipIf: note }))
      async ask(@RateLimitUsage('words') usage) {
        return (await usage.settle(50)).allowed;
      }
    }
    const { statuses, request, limiter } = await startApp({ enabled, redis: undefined }, { controllers: [Chat] });
    expect([await statuses(3, '/'), (await request('/')).headers.ratelimit, called]).toEqual([
      [200, 200, 200],
      undefined,
      [],
    ]);
    await limiter.block('words', 'k', '1d');
    expect(await limiter.consume('words', 'k', 99)).toMatchObject({ allowed: true, remaining: Infinity });
    expect((await limiter.acquire('words', 'k', { cost: 99 })).allowed).toBe(true);
    const slot = { limit: concurrencyLimit({ name: 'slot', capacity: 1 }), key: 'k' };
    expect(await limiter.run(slot, () => limiter.run(slot, () => 'nested'))).toBe('nested');
    expect(ourLogs()).toMatchObject([{ level: 'warn', text: expect.stringContaining('"enabled" is false') }]);
  });

  test('an unset variable leaves the limits on, and a mistake still stops the boot', async () => {
    expect(await (await startApp({ enabled: undefined }, route(TokenBucket(daily(1))))).statuses(2, '/')).toEqual([
      200, 429,
    ]);
    await expect(startApp({ enabled: 'nope' })).rejects.toThrow('"enabled" is \'nope\'');
    await expect(startApp({ enabled: false }, route(TokenBucket(daily(0))))).rejects.toThrow('"capacity" is 0');
  });
});

describe('definitions', () => {
  test('take their numbers from ConfigService, and apply only where they are named', async () => {
    @Controller()
    class Api {
      @Get('cheap') @RateLimit('search') cheap() {}
      @Get('dear') @RateLimit('search', { cost: 5 }) dear() {}
      @Get('free') free() {}
    }
    const module = RateLimitModule.forRootAsync({
      imports: [await ConfigModule.forRoot({ ignoreEnvFile: true, load: [() => ({ SEARCH_BURST: '6' })] })],
      inject: [ConfigService],
      useFactory: (config) => ({
        definitions: [tokenBucket({ name: 'search', ...daily(config.get('SEARCH_BURST')) })],
      }),
    });
    const { statuses } = await startApp(module, { controllers: [Api] });
    expect([await statuses(2, '/dear'), await statuses(2, '/cheap'), await statuses(1, '/free')]).toEqual([
      [200, 429],
      [200, 429],
      [200],
    ]);
  });

  test.each([
    [RateLimit('serch'), /@RateLimit on Shop\.list: no limit is named "serch"\. The nearest names are: search/],
    [RateLimit(search as any), /"name" is .* Give a string/],
    [RateLimit('search', { capacity: 9 } as any), /capacity 9 .* capacity 6/],
    [RateLimit('search', { cots: 9 } as any), /"cots" is not an option/],
  ])('a wrong @RateLimit stops the boot (%#)', async (decorator, message) => {
    await expect(startApp({ definitions: [search] }, route(decorator))).rejects.toThrow(message);
  });

  test('one name for two kinds of limit stops the boot', async () => {
    const other = route(Quota({ name: 'search', capacity: 6, per: 'day' }));
    await expect(startApp({ definitions: [search] }, other)).rejects.toThrow(/is a quota .* but a token bucket/);
  });
});

describe('names', () => {
  @Controller()
  @TokenBucket(daily(50))
  class Shop {
    @Get('a') @TokenBucket(daily(1)) @RateLimit('search') a() {}
    @Get('b') @RateLimit('search') @TokenBucket({ ...search, capacity: 3, dryRun: true }) b() {}
    @Get('c') @SkipRateLimit() @Quota({ name: 'monthly', capacity: 9, per: '1 Month', timeZone: 'Asia/Tokyo' }) c() {}
  }
  const start = (controllers: any[] = [Shop]) =>
    startApp({ ...redis.options(), definitions: [search] }, { controllers });

  test('limits() lists them all', async () => {
    const order = { order: 'beforeGuards', orderReason: 'it has no callbacks' };
    const common = { ...order, showKeys: false, perHandler: false, hasPlan: false, countsBy: 'address' };
    const bucket = { kind: 'token', rate: 1, per: '1d', dryRun: false, ...common };
    expect((await start()).limiter.limits()).toEqual([
      { ...bucket, name: 'search', capacity: 6, places: ['RateLimitModule', 'Shop.a', 'Shop.b'] },
      { ...bucket, name: 'search', capacity: 3, dryRun: true, places: ['Shop.b'] },
      { ...bucket, name: 'Shop', capacity: 50, places: ['Shop'] },
      { ...bucket, name: 'Shop.a', capacity: 1, places: ['Shop.a'] },
      {
        name: 'monthly',
        kind: 'quota',
        capacity: 9,
        per: 'month',
        timeZone: 'Asia/Tokyo',
        dryRun: false,
        ...common,
        places: ['Shop.c'],
      },
    ]);
  });

  test("the name in an unnamed limit's event works in the service, and reset says whether it found anything", async () => {
    const { limiter, statuses } = await start();
    const events = recordEvents(limiter, 'decision');
    expect(await statuses(2, '/a')).toEqual([200, 429]);
    const { name } = events.find(({ allowed }) => !allowed);
    const me = limiter.addressOf({ headers: {}, socket: { remoteAddress: '127.0.0.1' } });
    expect([
      (await limiter.peek('search', me)).remaining,
      await limiter.reset(name, me),
      await limiter.reset(name, me),
    ]).toEqual([5, true, false]);
    await limiter.override(name, { capacity: 2 });
    expect(await statuses(3, '/a')).toEqual([200, 200, 429]);
  });

  test.each(['consume', 'acquire', 'peek', 'adjust', 'block', 'reset', 'override', 'clearOverride'])(
    '%s rejects an unknown name',
    async (method) => {
      const more = { adjust: ['k', 1], block: ['k', '1s'], override: [{ capacity: 1 }], clearOverride: [] }[method] ?? [
        'k',
      ];
      await expect((await start()).limiter[method]('Shop.z', ...more)).rejects.toThrow(
        /"Shop\.z"\. The nearest names are: Shop/,
      );
    },
  );

  test('a name that two limits go by is an error that lists them', async () => {
    const twin = (path) => {
      @Controller(path)
      class Users {
        @Get() @TokenBucket(daily(1)) list() {}
      }
      return Users;
    };
    const { limiter } = await start([twin('v1'), twin('v2')]);
    await expect(limiter.reset('Users.list', 'k')).rejects.toThrow('several limits are named "Users.list"');
  });
});

describe.each(['express', 'fastify'])('on %s', (platform) => {
  test('onRefused is told who was refused, and what it throws is logged', async () => {
    @Injectable()
    class Audit {
      seen: any[] = [];
    }
    const onRefused = async ({ req, key, decision }, ctx) => {
      ctx.get(Audit).seen.push([req.url, `${key}`, decision.name, decision.reason]);
      throw new Error('audit is down');
    };
    const limits = [
      TokenBucket(daily(2, { name: 'address' })),
      TokenBucket(daily(1, { name: 'user', key: (req) => req.query.user })),
    ];
    const { app, statuses } = await startApp({ onRefused }, { platform, ...route(...limits), providers: [Audit] });
    expect([await statuses(2, '/?user=ada'), await statuses(1, '/?user=bob'), await statuses(1, '/?user=eve')]).toEqual(
      [[200, 429], [200], [429]],
    );
    await settled();
    expect(app.get(Audit).seen).toEqual([
      ['/?user=ada', 'ada', 'user', 'exhausted'],
      ['/?user=eve', '127.0.0.1', 'address', 'exhausted'],
    ]);
    expect(ourLogs().filter(({ level }) => level === 'error')).toHaveLength(2);
  });

  test('count can be a function of the status', async () => {
    @Controller()
    class Lookup {
      @Get(':status')
      @TokenBucket(daily(2, { count: (status) => status === 404 }))
      find(@Param('status') status) {
        if (status !== '200') throw new HttpException('no', Number(status));
      }
    }
    const { statuses } = await startApp(redis.options(), { platform, controllers: [Lookup] });
    expect([await statuses(3, '/200'), await statuses(3, '/500'), await statuses(3, '/404')]).toEqual([
      [200, 200, 200],
      [500, 500, 500],
      [404, 404, 429],
    ]);
  });
});
