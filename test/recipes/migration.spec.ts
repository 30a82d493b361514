// Checks docs/migrating.md: each app runs on @nestjs/throttler, and again as the guide migrates it. First come the guide's
// own apps. Those that follow are built here, to try its tables and steps on a manual clock.
import { beforeAll, describe, expect, jest, test } from '@jest/globals';
import * as common from '@nestjs/common';
import * as core from '@nestjs/core';
import { Test } from '@nestjs/testing';
import {
  ManualClock,
  RateLimitModule,
  RateLimitService,
  SkipRateLimit,
  SlidingWindow,
  slidingWindow,
} from 'nestjs-buckets';
import { AuthGuard } from '../support/app-parts.js';
import { cleanUp, inTurn, sharedRedis } from '../support/harness.js';
import { importRecipes } from '../support/recipes.js';

// Throttler is CommonJS and Nest is ESM. Before Node 24.9, Jest cannot `require` ESM, so we hand it the real modules.
jest.doMock('@nestjs/common', () => common);
jest.doMock('@nestjs/core', () => core);
const { SkipThrottle, Throttle, ThrottlerGuard, ThrottlerModule } = jest.requireActual<any>('@nestjs/throttler');
const { applyDecorators, Controller, Get } = common;

const perMinute = (name, limit, more = {}) =>
  slidingWindow({
    name,
    capacity: limit,
    per: '1m',
    blockFor: '1m',
    key: (req) => req.user.id,
    perHandler: true,
    ...more,
  });

/** A controller at `path` with these decorators, and a GET route for each entry of `handlers`. */
function controller(path, decorators, handlers: Record<string, any[]>) {
  // Both libraries tell handlers apart by the names of the class and the method.
  const type = { [path]: class {} }[path];
  for (const [name, own] of Object.entries(handlers)) {
    const descriptor = { value: { [name]() {} }[name] };
    Object.defineProperty(type.prototype, name, descriptor);
    applyDecorators(Get(name), ...own)(type.prototype, name, descriptor);
  }
  applyDecorators(Controller(path), ...decorators)(type);
  return type;
}

async function serve(metadata) {
  const module = await Test.createTestingModule(metadata).compile();
  const app: any = module.createNestApplication({ forceCloseConnections: true });
  cleanUp(() => app.close());
  app.set('trust proxy', 1);
  await app.listen(0, '127.0.0.1');
  return app.getUrl();
}

function start(limiter, guards, controllers) {
  const providers = guards.map((useClass) => ({ provide: core.APP_GUARD, useClass }));
  return serve({ imports: [limiter], controllers, providers });
}

/** Starts both apps on one clock. Every result is a pair: throttler's, then ours. */
async function twins(before, after, guards = [AuthGuard, ThrottlerGuard]) {
  const clock = new ManualClock();
  let now = Date.now();
  const dateNow = jest.spyOn(Date, 'now').mockImplementation(() => now);
  cleanUp(() => dateNow.mockRestore());
  const urls = [
    await start(ThrottlerModule.forRoot(before.options), guards, before.controllers),
    await start(RateLimitModule.forRoot({ ...after.options, clock }), [AuthGuard], after.controllers),
  ];
  const get = (url, user, path) => fetch(url + path, { headers: user ? { user } : {} });
  return {
    send: (user, path) => Promise.all(urls.map((url) => get(url, user, path))),
    statuses: (count, user, path) =>
      Promise.all(urls.map((url) => inTurn(count, async () => (await get(url, user, path)).status))),
    wait(seconds) {
      now += seconds * 1000;
      clock.advance(seconds * 1000);
    },
  };
}

const both = (result) => [result, result];
const header = (responses, name) => responses.map(({ headers }) => headers.get(name));

describe("the guide's own code", () => {
  const redis = sharedRedis();
  let before, after;
  beforeAll(async () => {
    process.env.REDIS_URL = redis.server.url;
    before = await importRecipes('migrating.md', { AuthGuard }, 'js');
    after = await importRecipes('migrating.md', { AuthGuard });
  });

  /** The statuses of `count` requests in a row. */
  function statusesAt(url, { count, path, user = '', from = '203.0.113.1' }) {
    const headers = { user, 'x-forwarded-for': from };
    return inTurn(count, async () => (await fetch(url + path, { headers })).status);
  }

  /** Each step of the traffic says how many of its requests get past the limit. */
  async function expectBothToAnswer(moduleName, traffic) {
    for (const [library, code] of Object.entries({ throttler: before, ours: after })) {
      const url = await serve({ imports: [code[moduleName]] });
      for (const step of traffic) {
        const expected = Array(step.count)
          .fill(step.user ? 200 : 401)
          .fill(429, step.passed);
        const statuses = await statusesAt(url, step);
        expect({ library, step, statuses }).toEqual({ library, step, statuses: expected });
      }
    }
  }

  test('by user, on Redis, both apps give the same statuses', () =>
    expectBothToAnswer('AppModule', [
      { path: '/shop/books', count: 12, passed: 12 },
      { path: '/shop/books', user: 'ada', count: 12, passed: 10 },
      { path: '/shop/books', user: 'ada', from: '203.0.113.2', count: 1, passed: 0 },
      { path: '/shop/books', user: 'bob', count: 1, passed: 1 },
      { path: '/shop/films', user: 'ada', count: 1, passed: 1 },
      { path: '/reports/daily', user: 'ada', count: 3, passed: 2 },
      { path: '/reports/daily', user: 'bob', count: 3, passed: 2 },
      { path: '/reports/weekly', user: 'ada', count: 3, passed: 2 },
      { path: '/reports/export', user: 'ada', count: 3, passed: 1 },
      { path: '/reports/status', user: 'ada', count: 12, passed: 12 },
    ]));

  test('by address, both apps give the same statuses', () =>
    expectBothToAnswer('ByAddressModule', [
      { path: '/shop/books', count: 12, passed: 10 },
      { path: '/shop/books', user: 'ada', count: 1, passed: 0 },
      { path: '/shop/books', user: 'ada', from: '203.0.113.2', count: 1, passed: 1 },
      { path: '/shop/films', user: 'ada', count: 6, passed: 6 },
      { path: '/shop/films', user: 'bob', count: 6, passed: 4 },
      { path: '/shop/films', user: 'ada', from: '2001:db8:0:1::1', count: 10, passed: 10 },
      { path: '/shop/films', user: 'ada', from: '2001:db8:0:1::2', count: 1, passed: 0 },
      { path: '/shop/films', user: 'ada', from: '2001:db8:0:2::1', count: 1, passed: 1 },
    ]));

  test('an app finds the counts of the one before it, unless a test gives it its own prefix', async () => {
    const step = { path: '/reports/export', user: 'eve', count: 1 };
    const withOnePrefix = async () => statusesAt(await serve({ imports: [after.AppModule] }), step);
    const withOwnPrefix = async () =>
      statusesAt(await start(after.rateLimits, [AuthGuard], [after.ReportsController]), step);
    expect(await inTurn(2, withOnePrefix)).toEqual([[200], [429]]);
    expect(await inTurn(2, withOwnPrefix)).toEqual([[200], [200]]);
  });
});

/** The guide's example, with more cases and an app-wide limit of 3. `reportOptions` can leave a step of the guide out. */
const example = (reportOptions = {}) =>
  twins(
    {
      options: { throttlers: [{ name: 'default', limit: 3, ttl: 60_000 }], getTracker: (req) => req.user.id },
      controllers: [
        controller('shop', [], { books: [], films: [], bulk: [Throttle({ default: { limit: 4 } })] }),
        controller('reports', [Throttle({ default: { limit: 2, ttl: 60_000 } })], {
          daily: [],
          weekly: [],
          export: [Throttle({ default: { limit: 1 } })],
          status: [SkipThrottle()],
        }),
        controller('free', [SkipThrottle()], {
          open: [Throttle({ default: { limit: 1 } })],
          counted: [SkipThrottle({ default: false })],
        }),
      ],
    },
    {
      options: { limits: [perMinute('default', 3)], headers: 'both' },
      controllers: [
        controller('shop', [], {
          books: [],
          films: [],
          bulk: [SkipRateLimit('default'), SlidingWindow(perMinute('bulk', 4))],
        }),
        controller('reports', [SkipRateLimit('default'), SlidingWindow(perMinute('reports', 2, reportOptions))], {
          daily: [],
          weekly: [],
          export: [SkipRateLimit('reports'), SlidingWindow(perMinute('export', 1))],
          status: [SkipRateLimit('reports')],
        }),
        controller('free', [SkipRateLimit('default')], { open: [], counted: [SlidingWindow(perMinute('default', 3))] }),
      ],
    },
  );

describe('an app migrated by the guide', () => {
  test('refuses the same requests, for each user and each handler', async () => {
    const { statuses } = await example();
    const admittedOfFive = {
      '/shop/books': 3,
      '/shop/films': 3,
      '/shop/bulk': 4,
      '/reports/daily': 2,
      '/reports/weekly': 2,
      '/reports/export': 1,
      '/reports/status': 5,
      '/free/open': 5,
      '/free/counted': 3,
    };
    expect(await statuses(4, undefined, '/shop/books')).toEqual(both([401, 401, 401, 401]));
    for (const user of ['ada', 'bob']) {
      for (const [path, admitted] of Object.entries(admittedOfFive)) {
        const expected = Array(5).fill(200).fill(429, admitted);
        expect([user, path, await statuses(5, user, path)]).toEqual([user, path, both(expected)]);
      }
    }
  });

  test('counts each request for ttl', async () => {
    const { statuses, wait } = await example();
    await statuses(1, 'ada', '/reports/daily');
    wait(30);
    await statuses(1, 'ada', '/reports/daily');
    wait(31);
    expect(await statuses(2, 'ada', '/reports/daily')).toEqual(both([200, 429]));
  });

  test('blocks a refused caller for the same time', async () => {
    const { send, statuses, wait } = await example();
    expect(await statuses(3, 'ada', '/reports/daily')).toEqual(both([200, 200, 429]));
    wait(59);
    expect(header(await send('ada', '/reports/daily'), 'retry-after')).toEqual(both('1'));
    wait(1);
    expect(await statuses(3, 'ada', '/reports/daily')).toEqual(both([200, 200, 429]));
  });

  test.each([
    [true, [200, 200, 429]],
    [false, [200, 429, 429]],
  ])('counts by address for each handler, with afterGuards: %s', async (afterGuards, ours) => {
    const limit = () => [SlidingWindow({ capacity: 2, per: '1m', blockFor: '1m', afterGuards })];
    const { statuses } = await twins(
      { options: [{ limit: 2, ttl: 60_000 }], controllers: [controller('shop', [], { books: [], films: [] })] },
      { options: { ipv6Subnet: 64 }, controllers: [controller('shop', [], { books: limit(), films: limit() })] },
    );
    expect(await statuses(3, 'ada', '/shop/books')).toEqual(both([200, 200, 429]));
    expect(await statuses(1, 'bob', '/shop/books')).toEqual(both([429]));
    expect(await statuses(1, undefined, '/shop/films')).toEqual(both([401]));
    expect(await statuses(3, 'ada', '/shop/films')).toEqual([[200, 200, 429], ours]);
  });
});

describe.each([
  ['perHandler', { key: undefined }],
  [
    'a key that calls addressOf',
    {
      perHandler: false,
      key: (req, ctx) => `${ctx.execution.getHandler().name}:${ctx.get(RateLimitService).addressOf(req)}`,
    },
  ],
])('an app-wide limit by address, with %s', (_, options) => {
  test('lets as many of 200 bad tokens reach the guard as throttler does', async () => {
    const controllers = () => [controller('shop', [], { books: [], films: [] })];
    const { statuses } = await twins(
      { options: [{ limit: 10, ttl: 60_000 }], controllers: controllers() },
      { options: { limits: [perMinute('default', 10, options)] }, controllers: controllers() },
      [ThrottlerGuard, AuthGuard],
    );
    expect(await statuses(200, undefined, '/shop/books')).toEqual(both(Array(200).fill(401).fill(429, 10)));
    expect(await statuses(1, 'ada', '/shop/films')).toEqual(both([200]));
  });
});

describe('a step left out', () => {
  test("without its own key, a decorator refuses a second user's first request", async () => {
    const { statuses } = await example({ key: undefined });
    await statuses(2, 'ada', '/reports/daily');
    expect(await statuses(1, 'bob', '/reports/daily')).toEqual([[200], [429]]);
  });

  test("without perHandler, a class's handlers share one count", async () => {
    const { statuses } = await example({ perHandler: false });
    await statuses(2, 'ada', '/reports/daily');
    expect(await statuses(1, 'ada', '/reports/weekly')).toEqual([[200], [429]]);
  });

  test('without blockFor, a refused caller is admitted sooner', async () => {
    const { statuses, wait } = await example({ blockFor: undefined });
    await statuses(2, 'ada', '/reports/daily');
    wait(30);
    await statuses(1, 'ada', '/reports/daily');
    wait(30);
    expect(await statuses(1, 'ada', '/reports/daily')).toEqual([[429], [200]]);
  });
});

describe('what still differs', () => {
  test('the headers and message of a 429', async () => {
    const { send } = await example();
    const [first, , refused] = await inTurn(3, () => send('ada', '/reports/daily'));
    expect(header(first, 'x-ratelimit-limit')).toEqual(both('2'));
    expect(header(first, 'x-ratelimit-remaining')).toEqual(both('1'));
    expect(header(first, 'x-ratelimit-reset')).toEqual(both('60'));
    expect(header(refused, 'x-ratelimit-remaining')).toEqual([null, '0']);
    expect(await Promise.all(refused.map((response) => response.json()))).toMatchObject([
      { message: 'ThrottlerException: Too Many Requests' },
      { message: 'Too Many Requests' },
    ]);
  });
});
