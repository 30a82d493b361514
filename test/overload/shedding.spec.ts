// How requests reach the shedder, and leave it. The policy itself is tested in property/overload.spec.ts.
import { get } from 'node:http';
import { describe, expect, jest, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Catch, Controller, ForbiddenException, Get, Query, Res, Sse, UseGuards } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { GraphQLModule, Query as GraphqlQuery, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import {
  ConcurrencyLimit,
  LeakyBucket,
  ManualClock,
  Priority,
  Quota,
  quota,
  RateLimitException,
  RateLimitService,
  SkipLoadShedding,
} from 'nestjs-buckets';
import { NEVER, startWith } from 'rxjs';
import { RUNTIME } from '../../lib/guard/request/runtime.js';
import { DEFAULT_MAX_WAIT_MS } from '../../lib/overload/shedder.js';
import { AuthGuard } from '../support/app-parts.js';
import { cleanUp, ourLogs, recordEvents, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { gate } from '../support/slots.js';

const counted = (name, more = {}) => quota({ name, capacity: 9, per: 'year', key: () => 'k', ...more });

/** An app whose CPU is full when the test says so, and whose shedder's clock moves only when the test moves it. */
async function start(options, parts) {
  const started = await startApp({ shedLoad: true, ...options }, parts);
  const { shedder } = started.app.get(RUNTIME);
  const cpu = { isFull: false, now: 0 };
  const timers: { at: number; callback: () => void }[] = [];
  const { loop } = shedder;
  const after = loop.after;
  const spies = [
    jest.spyOn(loop, 'now').mockImplementation(() => cpu.now),
    jest
      .spyOn(loop, 'after')
      .mockImplementation((ms: any, callback: any) =>
        ms < 100 ? after(ms, callback) : timers.push({ at: cpu.now + ms, callback }),
      ),
  ];
  cleanUp(() => spies.forEach((spy) => spy.mockRestore()));
  Object.assign(shedder.cpu, { hasRoom: () => !cpu.isFull, renew() {} });
  const enter = jest.spyOn(shedder, 'enter');
  return {
    ...started,
    cpu,
    waiting: (count) => until(() => shedder.waiting === count),
    tickets: () => enter.mock.results.map(({ value }: any) => value.state),
    pass(ms) {
      cpu.now += ms;
      for (const { at, callback } of timers.splice(0)) {
        if (at <= cpu.now) callback();
        else timers.push({ at, callback });
      }
    },
  };
}

describe.each(['express', 'fastify'])('on %s', (platform) => {
  function shop() {
    const [served, work] = [[] as string[], gate()];
    @Controller()
    class Shop {
      @Get('plain') @Quota(counted('early')) plain(@Query('id') id) {
        served.push(id);
      }
      @Get('member')
      @UseGuards(AuthGuard)
      @Priority((req) => Number(req.user.id))
      @Quota(counted('early'))
      @Quota(counted('late', { afterGuards: true }))
      member(@Query('id') id) {
        served.push(id);
      }
      @Get('health') @SkipLoadShedding() health() {}
      @Get('throws') throws() {
        throw new ForbiddenException();
      }
      @Get('rejected') @UseGuards(AuthGuard) rejected() {}
      @Get('slow') slow() {
        return work.pass();
      }
      @Get('silent') silent(@Res() res) {
        void work.pass().then(() => res);
      }
      @Sse('sse') sse() {
        void work.pass();
        return NEVER.pipe(startWith({ data: 'hello' }));
      }
    }
    const configure = (app) => (
      app.enableCors(),
      app.use(app.get(RateLimitService).middleware(counted('edge', { capacity: 99 })))
    );
    return { parts: { platform, controllers: [Shop], configure }, served, work };
  }

  test('a request that is shed gets 503, is charged by no limit, and is reported once', async () => {
    const app = await start({}, shop().parts);
    const events = recordEvents(app.limiter, 'overload', 'overload-end');
    app.cpu.isFull = true;
    const answers = Promise.all(
      ['/plain', '/member'].map((path) => app.request(path, { user: '1', origin: 'http://page' })),
    );
    await app.waiting(2);
    expect((await app.request('/health')).status).toBe(200);
    app.pass(DEFAULT_MAX_WAIT_MS);
    for (const { status, headers, body } of await answers) {
      expect([status, headers['retry-after'], body.message]).toEqual([503, '1', 'Service Unavailable']);
      expect(headers['access-control-expose-headers']).toContain('Retry-After');
    }
    const used = await Promise.all(
      ['edge', 'early', 'late'].map(async (name) => (await app.limiter.peek(name, 'k')).used),
    );
    expect(used).toEqual([1, 0, 0]);
    expect(app.limiter.health()).toMatchObject({ shedLoad: true, status: 'up', overload: { cause: 'cpu' } });
    app.pass(3000);
    expect(app.limiter.health().overload).toBeUndefined();
    expect(events).toEqual([
      { type: 'overload', cause: 'cpu', routes: [], dryRun: false },
      { type: 'overload-end', shed: 2, dryRun: false },
    ]);
    expect(
      ourLogs()
        .slice(1)
        .map(({ text }) => text),
    ).toEqual([expect.stringContaining('the CPU is full'), expect.stringContaining('Requests that were shed: 2.')]);
  });

  test('under a filter that catches everything and translates in place, each caller gets their own 503', async () => {
    @Catch()
    class Translate extends BaseExceptionFilter {
      override catch(exception, host) {
        exception.getResponse().message += ` (${host.getArgByIndex(0).headers.language})`;
        super.catch(exception, host);
      }
    }
    const configure = (app) => app.useGlobalFilters(new Translate(app.getHttpAdapter()));
    const app = await start({}, { ...shop().parts, configure });
    app.cpu.isFull = true;
    const answers = Promise.all(['de', 'fr'].map((language) => app.request('/plain', { language })));
    await app.waiting(2);
    app.pass(DEFAULT_MAX_WAIT_MS);
    expect((await answers).map(({ headers, body }) => [headers['retry-after'], body.message])).toEqual([
      ['1', 'Service Unavailable (de)'],
      ['1', 'Service Unavailable (fr)'],
    ]);
  });

  test('each shed request has an event, and a tracker can leave its 503 out', async () => {
    const tracked: unknown[] = [];
    @Catch()
    class TrackErrors extends BaseExceptionFilter {
      override catch(exception, host) {
        if (!(exception instanceof RateLimitException)) tracked.push(exception);
        super.catch(exception, host);
      }
    }
    const configure = (app) => app.useGlobalFilters(new TrackErrors(app.getHttpAdapter()));
    const app = await start({ shedLoad: { maxWait: '0.5 s' } }, { ...shop().parts, configure });
    const events = recordEvents(app.limiter, 'shed');
    await app.request('/throws');
    app.cpu.isFull = true;
    const answers = Promise.all(['/plain', '/member'].map((path) => app.request(path, { user: '7' })));
    await app.waiting(2);
    app.pass(500);
    expect((await answers).map(({ status }) => status)).toEqual([503, 503]);
    expect(events).toEqual([
      { type: 'shed', cause: 'cpu', route: 'Shop.member', priority: 7, dryRun: false },
      { type: 'shed', cause: 'cpu', route: 'Shop.plain', priority: 0, dryRun: false },
    ]);
    expect(tracked).toEqual([expect.any(ForbiddenException)]);
  });

  test('while isFull says so, requests wait, and are shed after maxWait', async () => {
    const pool = { waitingCount: 21 };
    const app = await start({ shedLoad: { maxWait: '500ms', isFull: () => pool.waitingCount > 20 } }, shop().parts);
    const events = recordEvents(app.limiter, 'overload');
    const served = app.request('/plain');
    await app.waiting(1);
    app.pass(499);
    pool.waitingCount = 20;
    expect((await served).status).toBe(200);

    pool.waitingCount = 21;
    const shed = app.request('/plain');
    await app.waiting(1);
    app.pass(500);
    expect((await shed).status).toBe(503);
    expect(events).toEqual([{ type: 'overload', cause: 'dependency', routes: ['Shop.plain'], dryRun: false }]);
  });

  test.each([
    ['threw', () => JSON.parse('{')],
    ['returned a promise', () => Promise.reject(new Error('late'))],
  ])('an isFull that %s sheds nothing, and is logged once', async (problem, isFull) => {
    const app = await start({ shedLoad: { isFull } }, shop().parts);
    for (let i = 0; i < 2; i++) expect((await app.request('/plain')).status).toBe(200);
    expect(
      ourLogs().filter(({ text }) => text.includes(`"isFull" counts as false, because it ${problem}`)),
    ).toHaveLength(1);
  });

  test('the highest priority goes first, and a client that leaves is dropped', async () => {
    const { parts, served } = shop();
    const app = await start({ priority: '0.5' }, parts);
    app.cpu.isFull = true;
    const leaving = get(`${app.url}/plain?id=gone`, { agent: false }).on('error', () => {});
    await app.waiting(1);
    app.pass(500);
    const answers: unknown[] = [];
    for (const [i, id] of ['0', 'plain', '2', '1'].entries()) {
      answers.push(app.request(id === 'plain' ? '/plain?id=plain' : `/member?id=${id}`, { user: id }));
      await app.waiting(i + 2);
    }
    leaving.destroy();
    await app.waiting(4);
    const admitted = (app.app.get(RUNTIME).shedder.cpu.hasRoom = jest.fn(() => false));
    for (let count = 1; count <= 4; count++) {
      admitted.mockReturnValueOnce(true);
      await until(() => served.length === count);
    }
    await Promise.all(answers);
    expect(served).toEqual(['2', '1', 'plain', '0']);
  });

  test('in a burst, a client that hangs up at once keeps its place', async () => {
    const { parts, served } = shop();
    const app = await start({}, parts);
    const closed = new Promise((resolve) =>
      app.app.getHttpServer().on('connection', (each) => each.on('close', resolve)),
    );
    app.cpu.isFull = true;
    const sender = get(`${app.url}/plain?id=hook`, { agent: false }).on('error', () => {});
    await app.waiting(1);
    sender.destroy();
    await closed;
    app.cpu.isFull = false;
    await until(() => served.length === 1);
    expect(served).toEqual(['hook']);
  });

  test('no way out of a request leaks its place', async () => {
    const { parts, work } = shop();
    const app = await start({}, parts);
    await app.limiter.block('early', 'k', '1h');
    for (const path of ['/plain', '/throws', '/rejected']) await app.request(path);
    for (const [i, path] of ['/slow', '/silent', '/sse'].entries()) {
      const request = get(app.url + path, { agent: false }, (response) => response.on('error', () => {})).on(
        'error',
        () => {},
      );
      await work.reached(i + 1);
      request.destroy();
    }
    await app.request('/health');
    // A handler whose client has left may still be using the pool.
    expect(app.tickets().slice(0, 5)).toEqual(['ended', 'ended', 'ended', 'running', 'running']);
    work.open();
    await until(() => app.tickets()[3] === 'ended');
    await until(() => (app.pass(5000), app.tickets().every((state) => state === 'ended')));
  });

  describe.each([
    ['a leaky bucket', () => LeakyBucket({ capacity: 9, rate: 1, key: () => 'k' })],
    ['a concurrency limit', () => ConcurrencyLimit({ capacity: 1, maxWait: '1m', key: () => 'k' })],
  ])('under %s', (_, Limit) => {
    /** One request is in the handler, and a second one is about to wait for its turn. */
    async function startWithOneRunning() {
      const works = { first: gate(), second: gate() };
      @Controller()
      class Exports {
        @Get() @Limit() run(@Query('id') id) {
          return works[id].pass();
        }
      }
      const clock = new ManualClock();
      const app = await start({ clock }, { platform, controllers: [Exports] });
      const { dependencies } = app.app.get(RUNTIME).shedder;
      const noteAnswer = jest.spyOn(dependencies, 'noteAnswer');
      const first = app.request('/?id=first');
      await works.first.reached();
      return {
        ...app,
        clock,
        works,
        first,
        running: () => [...dependencies.routes].map(({ running }) => running),
        latencies: () => noteAnswer.mock.calls.map(([ticket, now]: any) => now - ticket.since),
        waitingForTurn: (count) => until(() => (app.limiter.health().waiting['Exports.run'] ?? 0) === count),
      };
    }

    test('the route is watched, but not while a request waits for its turn', async () => {
      const app = await startWithOneRunning();
      const second = app.request('/?id=second');
      await app.waitingForTurn(1);
      expect(app.running()).toEqual([1]);

      app.pass(1000);
      app.works.first.open();
      await app.first;
      await app.clock.advance(1000);
      await app.works.second.reached();
      expect(app.running()).toEqual([1]);

      app.pass(30);
      app.works.second.open();
      await second;
      expect([app.running(), app.latencies()]).toEqual([[0], [1000, 30]]);
    });

    test('a client that leaves before its turn does not count as running', async () => {
      const app = await startWithOneRunning();
      const leaving = get(`${app.url}/?id=second`, { agent: false }).on('error', () => {});
      await app.waitingForTurn(1);
      leaving.destroy();
      await app.waitingForTurn(0);
      expect([app.running(), app.latencies()]).toEqual([[1], []]);
      app.works.first.open();
      await app.first;
    });
  });

  test.each([{ shedLoad: 'dry-run' }, { shedLoad: { dryRun: 'true' } }, { enabled: false }])(
    'with %j, nothing waits',
    async (options) => {
      const app = await start(options, shop().parts);
      app.cpu.isFull = true;
      expect((await app.request('/plain')).status).toBe(200);
    },
  );

  test('a GraphQL operation is admitted or shed as a whole', async () => {
    @Resolver()
    class Root {
      @GraphqlQuery('a') a() {
        return 1;
      }
    }
    const driver = platform === 'express' ? ApolloDriver : MercuriusDriver;
    const imports = [GraphQLModule.forRoot<any>({ typeDefs: 'type Query { a: Int }', driver })];
    const app = await start({ globalGuard: false }, { platform, imports, providers: [Root] });
    const post = () =>
      app.request(
        '/graphql',
        { 'content-type': 'application/json' },
        { method: 'POST', body: '{"query":"{ a b: a }"}' },
      );
    expect((await post()).body.data).toEqual({ a: 1, b: 1 });
    app.cpu.isFull = true;
    const answer = post();
    await app.waiting(1);
    app.pass(DEFAULT_MAX_WAIT_MS);
    const { body, headers } = await answer;
    expect(body.errors.map(({ extensions }) => extensions.code)).toEqual(Array(2).fill('SERVICE_UNAVAILABLE'));
    expect([headers['retry-after'], app.tickets()]).toEqual(['1', ['ended', 'ended']]);
  });
});

test.each([
  [{ maxWait: 500 }, 'A bare number has no unit'],
  [{ maxWait: '0s' }, 'Give a duration above 0'],
  [{ isFull: true }, 'Give a function'],
  [{ dryRun: 'maybe' }, '"dryRun" is'],
  [{ maxwait: '1s' }, '"maxwait" is not an option'],
  [[], 'expected an object'],
])('shedLoad: %j stops the boot', async (shedLoad, message) => {
  await expect(async () => startApp({ shedLoad })).rejects.toThrow(message);
});

test("under Jest's fake timers, nothing is shed", async () => {
  @Controller()
  class Home {
    @Get() home() {}
  }
  const app = await startApp({ shedLoad: true }, { controllers: [Home] });
  const { cpu, meter } = app.app.get(RUNTIME).shedder;
  jest.useFakeTimers();
  try {
    for (let i = 0; i < 20; i++) {
      expect((await app.request('/')).status).toBe(200);
      jest.advanceTimersByTime(1000);
    }
  } finally {
    jest.useRealTimers();
  }
  expect([cpu, meter].flatMap(Object.values).filter(Number.isNaN)).toEqual([]);
});

test('Node tells us of each connection that it accepts', async () => {
  const app = await startApp({ shedLoad: true });
  const { loop } = app.app.get(RUNTIME).shedder;
  const before = loop.connections();
  await new Promise((resolve) => get(app.url, { agent: false }, (response) => resolve(response.resume())));
  expect(loop.connections()).toBe(before + 1);
});

test('an app that leaves it off has no shedder', async () => {
  expect((await startApp({})).app.get(RUNTIME).shedder).toBeUndefined();
});
