// Which count a request or a call of the service means, and what the headers say about it.
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Catch, Controller, Get, Inject, Query, UseFilters, UseGuards } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { GraphQLModule, Query as GraphqlQuery, Resolver } from '@nestjs/graphql';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import {
  ConcurrencyLimit,
  ipKey,
  ManualClock,
  RateLimitException,
  RateLimitService,
  SlidingWindow,
  slidingWindow,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import {
  bothStores,
  cleanUp,
  compile,
  inTurn,
  ourLogs,
  sharedRedis,
  startApp,
  startService,
} from '../support/harness.js';
import { untilWaiting } from '../support/waiting-room.js';

const redis = sharedRedis();

describe.each(bothStores(redis))('perHandler, in %s', (_, store) => {
  const limit = slidingWindow({ name: 'default', capacity: 2, per: '1m', perHandler: true });
  @Controller()
  class Shop {
    @Get('a') a() {}
    @Get('b') b() {}
  }
  const start = () => startApp({ ...store(), limits: [limit], clock: new ManualClock() }, { controllers: [Shop] });

  test('gives each handler a count, and peek answers for the fullest', async () => {
    const { statuses, limiter } = await start();
    expect([await statuses(3, '/a'), await statuses(1, '/b')]).toEqual([[200, 200, 429], [200]]);
    expect(await limiter.peek('default', '127.0.0.1')).toMatchObject({ allowed: false, used: 2 });
  });

  test('block and reset by the plain name cover every handler', async () => {
    const { statuses, limiter } = await start();
    await statuses(2, '/a');
    await limiter.block('default', '127.0.0.1', '1h');
    expect(await statuses(1, '/b')).toEqual([429]);
    expect(await limiter.reset('default', '127.0.0.1')).toBe(true);
    expect([await statuses(3, '/a'), await statuses(3, '/b')]).toEqual(Array(2).fill([200, 200, 429]));
  });

  test.each([{}, { key: '127.0.0.1' }])('so does an override with %j', async (target) => {
    const { statuses, limiter } = await start();
    await limiter.override('default', { capacity: 3 }, target);
    expect([await statuses(4, '/a'), await statuses(4, '/b')]).toEqual(Array(2).fill([200, 200, 200, 429]));
  });

  test.each([{}, { key: '127.0.0.1' }])('an override with %j wakes a request that waits', async (target) => {
    const slots = ConcurrencyLimit({ name: 'slots', capacity: 1, maxWait: '1h', perHandler: true });
    const { app, statuses, limiter } = await startApp({ ...store(), clock: new ManualClock() }, route(slots));
    await limiter.override('slots', { capacity: 0 }, { ...target, for: '1m' });
    const answers = statuses(1, '/');
    await untilWaiting(app, 1);
    await limiter.clearOverride('slots', target);
    expect(await answers).toEqual([200]);
  });

  test.each([-2, 2])('adjust by %d says that it cannot tell which count to change', async (amount) => {
    const { limiter } = await start();
    const adjusted = limiter.adjust('default', '127.0.0.1', amount);
    await expect(adjusted).rejects.toThrow(TypeError);
    await expect(adjusted).rejects.toThrow('"default" has "perHandler", so adjust cannot tell');
    expect((await limiter.peek('default', '127.0.0.1')).used).toBe(0);
  });

  test('a process without the handlers says that it cannot find their counts', async () => {
    const { limiter } = await startService({ ...store(), limits: [limit] });
    await expect(limiter.block('default', '127.0.0.1', '1h')).rejects.toThrow('no handler in this process has it');
  });
});

test('two processes share the count of each handler', async () => {
  const options = redis.options();
  const apps = await inTurn(2, () => startApp(options, route(TokenBucket(daily(1, { name: 'a', perHandler: true })))));
  expect([await apps[0].statuses(1, '/'), await apps[1].statuses(1, '/')]).toEqual([[200], [429]]);
});

describe('an address as text', () => {
  const from = (address) => ({ 'x-forwarded-for': address });

  test.each([
    ['no key', undefined],
    ['a key that falls back to addressOf', (req, ctx) => req.user?.id ?? ctx.get(RateLimitService).addressOf(req)],
    ['a key that falls back to nothing', (req) => req.user?.id],
  ])('is blocked, reset and overridden on a limit with %s', async (_, key) => {
    const limits = [tokenBucket({ name: 'app', ...daily(1), key })];
    const { statuses, limiter } = await startApp({ ...redis.options(), trustProxy: 1, limits }, route());
    await limiter.block('app', '203.0.113.66', '1h');
    await limiter.block('app', '2001:db8::1', '1h');
    const firsts = await inTurn(3, (i) => statuses(1, '/', from(['203.0.113.66', '2001:db8::2', '203.0.113.67'][i])));
    expect(firsts.flat()).toEqual([429, 429, 200]);
    expect((await limiter.peek('app', '203.0.113.66')).reason).toBe('blocked');
    await limiter.reset('app', '203.0.113.66');
    await limiter.override('app', { capacity: 2 }, { key: '203.0.113.66' });
    expect(await statuses(3, '/', from('203.0.113.66'))).toEqual([200, 200, 429]);
    expect([await limiter.clearOverride('app', { key: '203.0.113.66' }), limiter.overrides()]).toEqual([true, []]);
  });

  test('may not be a range', async () => {
    const { limiter } = await startApp({ limits: [tokenBucket({ name: 'app', ...daily(1) })] }, route());
    await expect(limiter.block('app', '203.0.113.0/24', '1h')).rejects.toThrow('give one address, not a range');
  });

  test('is charged as that address only if the limit counts nothing else', async () => {
    const [guarded, own] = ['guarded', 'own'].map((name) => tokenBucket({ name, ...daily(1) }));
    const { limiter } = await startApp({ limits: [guarded] }, route());
    const both = (limit) =>
      inTurn(2, async (i) => (await limiter.consume(limit, i ? ipKey('192.0.2.1') : '192.0.2.1')).allowed);
    expect([await both(guarded), await both(own)]).toEqual([
      [true, false],
      [true, true],
    ]);
  });
});

describe.each(['express', 'fastify'])('a framework that trusts every hop, on %s', (platform) => {
  async function start(options, parts, trust: any = true) {
    const module = await compile(options, parts);
    const app: any =
      platform === 'express'
        ? module.createNestApplication()
        : module.createNestApplication(new FastifyAdapter({ trustProxy: trust }));
    if (platform === 'express') app.set('trust proxy', trust);
    cleanUp(() => app.close().catch(() => {}));
    parts.configure?.(app);
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    return async (address) =>
      (await fetch(url, { headers: { 'x-forwarded-for': address, user: 'ann', connection: 'close' } })).status;
  }
  const byAddress = () => route(TokenBucket(daily(1)));

  test.each([true, () => true])('stops the boot, and names trustProxy (%p)', async (trust) => {
    await expect(start({}, byAddress(), trust)).rejects.toThrow(/Shop.list counts addresses.* set "trustProxy"/);
  });

  test('stops the boot for the middleware too', async () => {
    const configure = (app) =>
      app.use(app.get(RateLimitService).middleware(tokenBucket({ name: 'edge', ...daily(1) })));
    await expect(start({}, { ...route(), configure })).rejects.toThrow('set "trustProxy"');
  });

  test("works with the module's trustProxy, which a client cannot fool", async () => {
    const send = await start({ trustProxy: 1 }, byAddress());
    expect([await send('192.0.2.1, 203.0.113.1'), await send('192.0.2.2, 203.0.113.1')]).toEqual([200, 429]);
  });

  test.each([
    ['it trusts only some', {}, byAddress, 'loopback'],
    [
      'no limit counts addresses',
      {},
      () => route(UseGuards(AuthGuard), TokenBucket(daily(1, { key: (req) => req.user.id }))),
      true,
    ],
    ['the limits are off', { enabled: false }, byAddress, true],
  ])('boots if %s', async (_, options, parts, trust) => {
    expect(await (await start(options, parts(), trust))('192.0.2.1')).toBe(200);
    expect(ourLogs().filter(({ level }) => level === 'error')).toEqual([]);
  });

  test('is logged when a key falls back to the address', async () => {
    await (
      await start({}, route(TokenBucket(daily(1, { key: (req) => req.user?.id }))))
    )('192.0.2.1');
    expect(ourLogs().at(-1)).toMatchObject({ level: 'error', text: expect.stringContaining('trusts every proxy') });
  });
});

describe.each(['express', 'fastify'])('headers, on %s', (platform) => {
  const start = (parts, options = {}) =>
    startApp({ ...redis.options(), clock: new ManualClock(), headers: 'both', ...options }, { platform, ...parts });

  test.each([
    TokenBucket(daily(5, { count: 'failures' })),
    SlidingWindow({ capacity: 5, per: '1d', count: 'failures' }),
  ])('show a refund (%#)', async (limit) => {
    const { request } = await start(route(UseGuards(AuthGuard), limit));
    const answers = await inTurn(3, (i) => request('/', i === 1 ? {} : { user: 'ann' }));
    expect(answers.map(({ headers }) => [headers.ratelimit, headers['x-ratelimit-remaining']])).toEqual([
      ['"default";r=5;t=0', '5'],
      ['"default";r=4;t=86400', '4'],
      ['"default";r=4;t=86400', '4'],
    ]);
  });

  test("show the middleware's refund beside the guard's limits", async () => {
    const edge = tokenBucket({ name: 'edge', ...daily(9), count: 'failures' });
    const configure = (app) => app.use(app.get(RateLimitService).middleware(edge));
    const { request } = await start({ ...route(TokenBucket(daily(5))), configure });
    expect((await request('/')).headers.ratelimit).toBe('"edge";r=9;t=0, "default";r=4;t=86400');
  });

  describe.each(['none', 'a catch-all'])('with %s of the filters', (filters) => {
    const sms = tokenBucket({ name: 'sms', capacity: 1, rate: 1, per: '1h' });
    @Catch()
    class Everything extends BaseExceptionFilter {}
    @Controller()
    @UseFilters(...(filters === 'none' ? [] : [Everything]))
    @TokenBucket(daily(5, { count: 'successes' }))
    class Messages {
      constructor(@Inject(RateLimitService) private readonly limiter) {}
      @Get() async send(@Query('wait') wait) {
        if (wait) await this.limiter.acquire(sms, 'k', { maxWait: '1s' });
        const decision = await this.limiter.consume(sms, 'k');
        if (!decision.allowed) throw new RateLimitException(decision);
      }
    }

    test('list a limit that the app refused by, but not one that it only waited for', async () => {
      const { request } = await start({ controllers: [Messages] });
      await request('/');
      expect((await request('/')).headers).toMatchObject({
        'retry-after': '3600',
        'ratelimit-policy': '"default";q=5;w=432000, "sms";q=1;w=3600',
        ratelimit: '"default";r=4;t=86400, "sms";r=0;t=3600',
        'x-ratelimit-limit': '1',
      });
      expect((await request('/?wait=1')).headers).toMatchObject({
        'retry-after': '3600',
        ratelimit: '"default";r=4;t=86400',
      });
    });
  });
});

test('headers show a refund in GraphQL', async () => {
  @Resolver()
  class Root {
    @GraphqlQuery('one') @TokenBucket(daily(5, { count: 'failures' })) one() {}
  }
  const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs: 'type Query { one: Int }' })];
  const { request } = await startApp({ ...redis.options(), clock: new ManualClock() }, { imports, providers: [Root] });
  const { headers } = await request(
    '/graphql',
    { 'content-type': 'application/json' },
    { method: 'POST', body: '{"query":"{ one }"}' },
  );
  expect(headers.ratelimit).toBe('"default";r=5;t=0');
});
