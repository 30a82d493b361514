import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Inject, Injectable, mixin, Module, Scope, UseGuards } from '@nestjs/common';
import { APP_FILTER, APP_GUARD, RouterModule } from '@nestjs/core';
import {
  LeakyBucket,
  ManualClock,
  RateLimitGuard,
  RateLimitService,
  SkipRateLimit,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import { atOnce, inTurn, ourLogs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const named = (name, capacity, more = {}) => tokenBucket({ name, ...daily(capacity, more) });
const byUser = (req) => req.user.id;

describe.each(['express', 'fastify'])('on %s', (platform) => {
  const start = (metadata, options = {}) =>
    startApp({ ...redis.options(), clock: new ManualClock(), ...options }, { platform, ...metadata });

  describe('a refusal', () => {
    test('is a 429 with Retry-After and the usual body', async () => {
      const { request } = await start(route(TokenBucket({ capacity: 1, rate: 2, per: '5s' })));
      expect((await request('/')).headers['retry-after']).toBeUndefined();
      expect(await request('/')).toMatchObject({
        status: 429,
        headers: { 'retry-after': '3', ratelimit: '"default";r=0;t=3', 'ratelimit-policy': '"default";q=1;w=3' },
        body: { statusCode: 429, message: 'Too Many Requests', retryAfter: 3 },
      });
    });

    test("from the app's own code has Retry-After too, unless the app's own filter takes it", async () => {
      @Controller()
      class Outbound {
        constructor(@Inject(RateLimitService) private readonly limiter) {}
        @Get() call() {
          return this.limiter.acquire(named('partner', 1), 'k');
        }
      }
      const { request } = await start({ controllers: [Outbound] });
      expect(await inTurn(2, () => request('/'))).toMatchObject([
        { status: 200 },
        { status: 429, headers: { 'retry-after': '86400' }, body: { retryAfter: 86_400 } },
      ]);
      const own = { catch: (_, host) => host.switchToHttp().getResponse().status(418).send() };
      const filtered = await start({ controllers: [Outbound], providers: [{ provide: APP_FILTER, useValue: own }] });
      expect(await filtered.statuses(2, '/')).toEqual([200, 418]);
    });

    test('has no Retry-After when the cost can never fit', async () => {
      const { status, headers, body } = await (await start(route(TokenBucket(daily(10, { cost: 50 }))))).request('/');
      expect([status, headers['retry-after'], body.retryAfter]).toEqual([429, undefined, undefined]);
    });
  });

  describe('headers', () => {
    const stacked = () =>
      route(
        TokenBucket({ capacity: 100, rate: 100, per: '1m', cost: 50 }),
        TokenBucket({ name: 'dé "luxe"\\\r\n', capacity: 5, rate: 1, per: '1h' }),
        LeakyBucket({ capacity: 9, rate: 3, immediate: 9 }),
        TokenBucket(daily(1, { name: 'trial', dryRun: true })),
      );
    const limitHeaders = async (headers) => {
      const response = await (await start(stacked(), { headers })).request('/');
      return Object.fromEntries(Object.entries(response.headers).filter(([name]) => name.includes('ratelimit')));
    };
    const odd = String.raw`"d%C3%A9 \"luxe\"\\"`;
    const standard = {
      'ratelimit-policy': `"default";q=100;w=60, ${odd};q=5;w=18000, "default-2";q=9;w=3`,
      ratelimit: `"default";r=50;t=1, ${odd};r=4;t=3600, "default-2";r=8;t=1`,
    };
    const legacy = { 'x-ratelimit-limit': '5', 'x-ratelimit-remaining': '4', 'x-ratelimit-reset': '3600' };

    test.each([
      [undefined, standard],
      ['legacy', legacy],
      ['both', { ...standard, ...legacy }],
      [false, {}],
    ])('with headers: %s list each enforced limit, and no class or method', async (style, expected) => {
      expect(await limitHeaders(style)).toEqual(expected);
    });

    test('never put t after Retry-After', async () => {
      const { request } = await start(route(TokenBucket({ capacity: 1, rate: 1, per: '100s', cost: 0.5 })));
      const [, , { headers }] = await inTurn(3, () => request('/'));
      expect([headers['retry-after'], headers.ratelimit]).toEqual(['50', '"default";r=0;t=50']);
    });
  });

  describe('stacking', () => {
    const limits = [named('app', 6), named('other', 100)];
    @Controller()
    @TokenBucket(daily(4))
    class Stacked {
      @Get('a') @TokenBucket(daily(1)) a() {}
      @Get('b') b() {}
      @Get('free') @SkipRateLimit() free() {}
      @Get('own') @SkipRateLimit() @TokenBucket(daily(2)) own() {}
      @Get('no-app') @SkipRateLimit('app') noApp() {}
      @Get('dear') @TokenBucket({ ...limits[0], cost: 5 }) dear() {}
    }
    @Controller()
    class Plain {
      @Get('plain') plain() {}
    }
    @Controller()
    @SkipRateLimit()
    class Health {
      @Get('health') health() {}
    }
    const controllers = [Stacked, Plain, Health];

    test('charges app, class and method limits all or nothing', async () => {
      const { statuses } = await start({ controllers }, { limits });
      expect(await statuses(3, '/a')).toEqual([200, 429, 429]);
      expect(await statuses(4, '/b')).toEqual([200, 200, 200, 429]);
      expect(await statuses(3, '/plain')).toEqual([200, 200, 429]);
    });

    test('a bare @SkipRateLimit is never limited and stores nothing', async () => {
      const { statuses } = await start({ controllers }, { limits, prefix: 'skipped' });
      expect(new Set([...(await statuses(8, '/free')), ...(await statuses(8, '/health'))])).toEqual(new Set([200]));
      expect(await redis.server.callerKeys('skipped')).toEqual([]);
    });

    test("a skip keeps the handler's own limits, and a named one the others", async () => {
      const { request, statuses } = await start({ controllers }, { limits });
      expect(await statuses(3, '/own')).toEqual([200, 200, 429]);
      expect((await request('/no-app')).headers.ratelimit).toMatch(/^"other";r=99;t=\d+, "default";r=3;t=\d+$/);
    });

    test('the same name nearer the handler replaces the farther one', async () => {
      const { statuses } = await start({ controllers }, { limits });
      expect([await statuses(1, '/dear'), await statuses(2, '/plain')]).toEqual([[200], [200, 429]]);
    });
  });

  describe('buckets', () => {
    test('are shared by name between routes and the service', async () => {
      const shared = named('shared', 3, { key: () => 7 });
      @Controller()
      class Two {
        @Get('a') @TokenBucket(shared) a() {}
        @Get('b') @TokenBucket(daily('3', { name: 'shared', key: () => '7', rate: 2, per: '2 days' })) b() {}
      }
      const { statuses, limiter } = await start({ controllers: [Two] });
      await limiter.consume(shared, 7);
      expect([await statuses(1, '/a'), await statuses(2, '/b')]).toEqual([[200], [200, 429]]);
    });

    const twin = (path) => {
      @Controller(path)
      class Users {
        @Get() @TokenBucket(daily(1)) list() {}
      }
      return Users;
    };
    const mounted = (path) => {
      @Module({ controllers: [twin('users')] })
      class UsersModule {}
      return [UsersModule, RouterModule.register([{ path, module: UsersModule }])];
    };

    test.each([
      ['their paths', (versions) => ({ controllers: versions.map((version) => twin(`${version}/users`)) })],
      ['where their modules are mounted', (versions) => ({ imports: versions.flatMap(mounted) })],
    ])('differ for classes that only %s tell apart, alike in every process', async (_, build) => {
      const options = redis.options();
      const one = await start(build(['v1', 'v2']), options);
      const other = await start(build(['v2', 'v1']), options);
      expect(await one.statuses(1, '/v1/users')).toEqual([200]);
      expect([await other.statuses(1, '/v1/users'), await other.statuses(2, '/v2/users')]).toEqual([[429], [200, 429]]);
    });

    test('are shared between processes for a mixin, though its name is random', async () => {
      const options = redis.options();
      const startOne = () => start({ controllers: [mixin(twin('users'))] }, options);
      expect(await inTurn(2, async () => (await startOne()).statuses(1, '/users'))).toEqual([[200], [429]]);
    });

    test('differ for controllers that inherit one handler', async () => {
      @TokenBucket(daily(2))
      class Base {
        @Get() @TokenBucket(daily(5)) list() {}
      }
      @Controller('cats')
      class Cats extends Base {}
      @Controller({ path: 'dogs', scope: Scope.REQUEST })
      @TokenBucket(daily(1))
      class Dogs extends Base {}
      const { statuses } = await start({ controllers: [Cats, Dogs] });
      expect([await statuses(3, '/cats'), await statuses(2, '/dogs')]).toEqual([
        [200, 200, 429],
        [200, 429],
      ]);
    });
  });

  describe('binding', () => {
    test('a request pays once, however often the guard is bound', async () => {
      const { statuses } = await start({
        ...route(UseGuards(RateLimitGuard), TokenBucket(daily(1)), TokenBucket(daily(1, { afterGuards: true }))),
        providers: [{ provide: APP_GUARD, useClass: RateLimitGuard }],
        configure: (app) => app.useGlobalGuards(app.get(RateLimitGuard)),
      });
      expect(await statuses(2, '/')).toEqual([200, 429]);
    });

    test('with globalGuard: false, decorators still hold, and app-wide limits go where the guard does', async () => {
      @Controller()
      class Mixed {
        @Get('decorated') @TokenBucket(daily(1)) decorated() {}
        @Get('guarded') @UseGuards(RateLimitGuard) guarded() {}
        @Get('plain') plain() {}
      }
      const { statuses } = await start({ controllers: [Mixed] }, { globalGuard: false, limits: [named('app', 2)] });
      const paths = ['/decorated', '/guarded', '/plain'];
      expect(await inTurn(3, (i) => statuses(2, paths[i]))).toEqual([
        [200, 429],
        [200, 429],
        [200, 200],
      ]);
    });
  });

  describe("beside the app's guards", () => {
    const globalAuth = { providers: [{ provide: APP_GUARD, useClass: AuthGuard }] };

    test.each([
      ['on the route', () => route(TokenBucket(daily(3)), UseGuards(AuthGuard))],
      ['global', () => ({ ...route(TokenBucket(daily(3))), ...globalAuth })],
    ])('requests count though an auth guard %s rejects them', async (_, build) => {
      expect(await (await start(build())).statuses(4, '/')).toEqual([401, 401, 401, 429]);
    });

    test('afterGuards counts only what they let through', async () => {
      const { statuses } = await start(route(UseGuards(AuthGuard), TokenBucket(daily(1, { afterGuards: true }))));
      expect([await statuses(2, '/'), await statuses(2, '/', { user: 'ada' })]).toEqual([
        [401, 401],
        [200, 429],
      ]);
    });

    test('a key that needs the user gives a bucket per user, and other callbacks run once', async () => {
      const calls: string[] = [];
      const note = (name, value) => (req) => (calls.push(`${name} ${req.user.id}`), value);
      @Controller()
      @UseGuards(AuthGuard)
      class Account {
        @Get()
        @TokenBucket(
          daily(1, {
            key: byUser,
            cost: note('cost', 1),
            skipIf: note('skipIf', false),
            plan: note('plan', undefined),
          }),
        )
        show() {}
      }
      const { statuses } = await start({ controllers: [Account] });
      expect(await statuses(1, '/', { user: 'ada' })).toEqual([200]);
      expect(calls).toEqual(['skipIf ada', 'cost ada', 'plan ada']);
      expect([await statuses(1, '/', { user: 'ada' }), await statuses(1, '/', { user: 'bob' })]).toEqual([
        [429],
        [200],
      ]);
    });

    test('so it does when tracing wraps the handler after the boot', async () => {
      const limited = route(UseGuards(AuthGuard), TokenBucket(daily(1, { key: byUser })));
      const { prototype } = limited.controllers[0];
      const configure = () => {
        const wrapper = () => 'traced';
        for (const key of Reflect.getMetadataKeys(prototype.list))
          Reflect.defineMetadata(key, Reflect.getMetadata(key, prototype.list), wrapper);
        prototype.list = wrapper;
      };
      const { request, statuses } = await start({ ...limited, configure });
      expect([await statuses(2, '/', { user: 'ada' }), (await request('/', { user: 'bob' })).body]).toEqual([
        [200, 429],
        'traced',
      ]);
    });

    test('an app-wide key can need the user too', async () => {
      const { statuses } = await start(route(UseGuards(AuthGuard)), {
        limits: [named('app', 1, { key: async (req) => req.user?.id })],
      });
      expect([await statuses(2, '/', { user: 'ada' }), await statuses(1, '/', { user: 'bob' })]).toEqual([
        [200, 429],
        [200],
      ]);
    });

    test('a late refusal gives early charges back', async () => {
      const { request } = await start(
        route(UseGuards(AuthGuard), TokenBucket(named('early', 9)), TokenBucket(named('late', 1, { key: byUser }))),
      );
      const responses = await inTurn(3, () => request('/', { user: 'ada' }));
      expect(responses.map(({ status }) => status)).toEqual([200, 429, 429]);
      expect(responses[2].headers.ratelimit).toBe('"early";r=8;t=86400, "late";r=0;t=86400');
    });

    test('with no key in the end the address is counted; a throw propagates, unless skipIf left it out', async () => {
      expect(await (await start(route(TokenBucket(daily(1, { key: () => '' }))))).statuses(2, '/')).toEqual([200, 429]);
      const { statuses } = await start(
        route(TokenBucket(daily(1, { key: byUser, skipIf: (req) => 'guest' in req.query }))),
      );
      expect([await statuses(1, '/'), await statuses(2, '/?guest')]).toEqual([[500], [200, 200]]);
    });
  });

  test('a bad key or cost is a 400, and charges nothing', async () => {
    const strict = named('strict', 2, { key: (req) => req.query.key, cost: (req) => Number(req.query.cost) });
    const { request, statuses } = await start(route(TokenBucket(named('other', 1)), TokenBucket(strict)));
    for (const query of ['key=a&key=b&cost=1', 'key=a&cost=-1', 'key=a&cost=x', 'cost=Infinity']) {
      expect(await request(`/?${query}`)).toMatchObject({
        status: 400,
        body: { message: expect.stringContaining('rate limit') },
      });
    }
    expect(await statuses(1, '/?key=a&cost=2')).toEqual([200]);
  });

  test('callbacks reach providers and the execution context', async () => {
    @Injectable()
    class Allowlist {
      has = async (name) => name === 'list';
    }
    const skipIf = (_, ctx) => ctx.get(Allowlist).has(ctx.execution.getHandler().name);
    const { statuses } = await start({ ...route(TokenBucket(daily(1, { skipIf }))), providers: [Allowlist] });
    expect(await statuses(2, '/')).toEqual([200, 200]);
  });

  describe('addresses', () => {
    const from = async ({ request }, ...chains) =>
      inTurn(chains.length, async (i) => (await request('/', { 'x-forwarded-for': chains[i] })).status);

    test('forwarded headers are ignored by default, with one log line', async () => {
      expect(await from(await start(route(TokenBucket(daily(1)))), '203.0.113.1', '203.0.113.2')).toEqual([200, 429]);
      expect(ourLogs()).toMatchObject([{ level: 'error', text: expect.stringContaining('"trustProxy"') }]);
    });

    test.each([[2], ['2'], [['loopback', '10.0.0.0/8']], ['127.0.0.1, 10.0.0.0/8']])(
      'trustProxy: %j finds the client',
      async (trustProxy) => {
        const app = await start(route(TokenBucket(daily(1))), { trustProxy });
        const chains = ['203.0.113.9:5000', '198.51.100.1, 203.0.113.9:5001', '::ffff:203.0.113.9', '203.0.113.10'];
        expect(await from(app, ...chains.map((chain) => `${chain}, 10.0.0.7:80`))).toEqual([200, 429, 429, 200]);
        expect(ourLogs()).toEqual([]);
      },
    );
  });

  describe('a leaky bucket', () => {
    async function queue(...decorators) {
      const clock = new ManualClock();
      const leaky = route(LeakyBucket({ capacity: 3, rate: 5 }), ...decorators);
      const app = await start(leaky, { clock });
      const decisions = recordEvents(app.limiter, 'decision');
      // The barrier is a whole request, so whatever the clock let go has been served by its end.
      const pass = timeKeeper(clock, app.app);
      const advance = async (ms) => (await pass(ms, ms), await app.request('/nowhere'), leaky.served.length);
      return { ...app, advance, judged: (count) => until(() => decisions.length === count) };
    }

    test.each([
      ['alone', []],
      ['beside a late limit', [TokenBucket(daily(9, { afterGuards: true }))]],
    ])('%s holds requests, and lets them out at its rate', async (_, others) => {
      const { request, advance, judged } = await queue(...others);
      const responses = atOnce(4, () => request('/'));
      await judged(4 + 3 * others.length);
      expect(await inTurn(5, (i) => advance([0, 199, 1, 199, 1][i]))).toEqual([1, 1, 2, 2, 3]);
      expect((await responses).map(({ status }) => status).sort()).toEqual([200, 200, 200, 429]);
    });

    test('never serves a client that left while it was held', async () => {
      const { request, advance, judged } = await queue();
      await request('/');
      const controller = new AbortController();
      const leaving = request('/', {}, { signal: controller.signal }).catch((error) => error.name);
      await judged(2);
      controller.abort();
      expect(await leaving).toBe('AbortError');
      expect([await advance(0), await advance(1000)]).toEqual([1, 1]);
    });

    test('answers held requests with 503 when the app closes', async () => {
      const { app, request, judged } = await queue();
      await request('/');
      const held = request('/');
      await judged(2);
      await app.close();
      expect(await held).toMatchObject({ status: 503, headers: { 'retry-after': '1', connection: 'close' } });
    });
  });
});

test("by default the framework's own req.ip is used, with no log line", async () => {
  const configure = (app) => app.set('trust proxy', 1);
  const { statuses } = await startApp(redis.options(), { ...route(TokenBucket(daily(1))), configure });
  const from = (address) => statuses(2, '/', { 'x-forwarded-for': address });
  expect([await from('2001:db8::1'), await from('[2001:db8:0:ff::2]:443'), await from('junk')]).toEqual([
    [200, 429],
    [429, 429],
    [200, 429],
  ]);
  expect(ourLogs()).toEqual([]);
});
