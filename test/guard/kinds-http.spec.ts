import { get } from 'node:http';
import { PassThrough } from 'node:stream';
import { describe, expect, test } from '@jest/globals';
import {
  BadRequestException,
  Controller,
  ForbiddenException,
  Get,
  Query,
  Res,
  Sse,
  StreamableFile,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import fc from 'fast-check';
import {
  ConcurrencyLimit,
  concurrencyLimit,
  LeakyBucket,
  ManualClock,
  Quota,
  quota,
  RateLimitService,
  TokenBucket,
  withRateLimitResponses,
} from 'nestjs-buckets';
import { defer, from, map, mergeMap, of, race, startWith } from 'rxjs';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import { atOnce, cleanUp, inTurn, logs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { gate, watchSlots } from '../support/slots.js';
import { startProxy } from '../support/tcp-proxy.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const NOON = Date.parse('2026-02-27T12:00:00Z');
const slots = concurrencyLimit({ name: 'slots', capacity: 2, key: () => 'k' });

/** A request that can be hung up. `socket` is the server's side of it. */
function open(url, server) {
  const call: any = { status: undefined };
  const request = get(url, { agent: false }, (response) => {
    call.status = response.statusCode;
    response.on('error', () => {}).resume();
  }).on('error', () => {});
  call.ended = new Promise((resolve) => request.on('close', resolve));
  const closed = new Promise((resolve) => {
    const listener = (req) => {
      if (!url.endsWith(req.originalUrl ?? req.url)) return;
      server.off('request', listener);
      req.socket.on('close', resolve);
    };
    server.prependListener('request', listener);
  });
  call.hangUp = () => (request.destroy(), closed);
  cleanUp(() => request.destroy());
  return call;
}

/** Each request has a plan, which says at which stage it stops, and what happens there. */
function stagedApp(...decorators) {
  const plans: any[] = [];
  const reach = async (id, stage) => {
    const plan = plans[id];
    plan.visited.push(stage);
    if (plan.stage !== stage) return;
    await plan.gate.pass();
    if (plan.throws) throw stage === 'guard' ? new ForbiddenException() : new BadRequestException();
  };
  const idOf = (context) => context.switchToHttp().getRequest().query.id;
  const guard = { canActivate: async (context) => (await reach(idOf(context), 'guard'), true) };
  const pipe = { transform: async (id) => (await reach(id, 'pipe'), id) };
  const timeout = {
    intercept: (context, next) =>
      race(next.handle(), from(plans[idOf(context)].timeout.pass()).pipe(map(() => 'too late'))),
  };
  const bodyOf = (id, stream) => (stream.write('.'), void reach(id, 'body').finally(() => stream.end()));

  @Controller()
  @UseGuards(guard)
  class Staged {
    @Get('value')
    @UseInterceptors(timeout)
    value(@Query('id', pipe) id) {
      return reach(id, 'handler').then(() => 'ok');
    }

    @Get('observable')
    observable(@Query('id', pipe) id) {
      return defer(() => reach(id, 'body'));
    }

    @Sse('sse')
    async sse(@Query('id', pipe) id) {
      await reach(id, 'handler');
      return defer(() => reach(id, 'body')).pipe(
        startWith(0),
        mergeMap(() => of({ data: 'tick' })),
      );
    }

    @Get('file')
    async file(@Query('id', pipe) id) {
      await reach(id, 'handler');
      const stream = new PassThrough();
      bodyOf(id, stream);
      return new StreamableFile(stream);
    }

    @Get('raw')
    async raw(@Query('id', pipe) id, @Res() res) {
      await reach(id, 'handler');
      bodyOf(id, res.raw ?? res);
    }
  }
  for (const decorate of decorators) decorate(Staged);
  const plan = (fields) => {
    const id = plans.push({ ...fields, gate: gate(), timeout: gate(), visited: [] }) - 1;
    return Object.assign(plans[id], { path: `/${fields.route}?id=${id}` });
  };
  return { controllers: [Staged], plan };
}

describe.each(['express', 'fastify'])('on %s', (platform) => {
  async function start(parts, options = {}) {
    const clock = new ManualClock(NOON);
    const started = await startApp({ ...redis.options(), clock, ...options }, { platform, ...parts });
    const call = (path) => open(started.url + path, started.app.getHttpServer());
    return { ...started, clock, call, slots: watchSlots(started, slots) };
  }

  /** One request whose handler waits until the test lets it go. */
  async function occupy(app, plan) {
    const held = plan({ route: 'value', stage: 'handler' });
    const call = app.call(held.path);
    await held.gate.reached();
    return () => (held.gate.open(), call.ended);
  }

  describe('a concurrency limit', () => {
    test('every way out frees the slot exactly once, and none frees it early', async () => {
      const refusing = Quota({
        capacity: 1e6,
        per: 'day',
        cost: (req) => (req.query.refuse ? 2e6 : 1),
        afterGuards: true,
      });
      const staged = stagedApp(ConcurrencyLimit({ ...slots, beforeGuards: true }), refusing);
      const app = await start(staged);
      // If a slot were freed twice, it might be this one.
      const endOther = await occupy(app, staged.plan);
      const ways = fc
        .record({
          route: fc.constantFrom('value', 'observable', 'sse', 'file', 'raw'),
          stage: fc.constantFrom('guard', 'pipe', 'handler', 'body'),
          exit: fc.constantFrom('result', 'throw', 'leave', 'timeout', 'refusal'),
        })
        .filter(
          ({ route, stage, exit }) =>
            !(route === 'value' && stage === 'body') &&
            !(route === 'observable' && stage === 'handler') &&
            !(exit === 'throw' && stage === 'body' && ['file', 'raw'].includes(route)) &&
            (exit !== 'timeout' || (route === 'value' && stage !== 'guard')) &&
            (exit !== 'refusal' || stage === 'guard'),
        );
      const distinct = fc.uniqueArray(ways, { selector: (way) => JSON.stringify(way), minLength: 58, maxLength: 58 });
      for (const way of fc.sample(distinct, { seed: 20261231, numRuns: 1 })[0]) {
        const plan = staged.plan({ ...way, throws: way.exit === 'throw' });
        try {
          const call = app.call(plan.path + (way.exit === 'refusal' ? '&refuse=1' : ''));
          await plan.gate.reached();
          await app.slots.stay(2);
          if (way.exit === 'leave') await call.hangUp();
          if (way.exit === 'timeout') await (plan.timeout.open(), call.ended);
          // The handler runs whether or not anybody waits for it.
          if (way.stage !== 'body') await app.slots.stay(2);
          plan.gate.open();
          await call.ended;
          await app.slots.become(1);
          await app.slots.stay(1);
          expect(app.slots.counts.released).toBe(app.slots.counts.taken - 1);
          if (way.exit === 'refusal') expect(call.status).toBe(429);
          if (way.exit === 'leave' && way.stage === 'guard') expect(plan.visited).toContain('pipe');
        } catch (cause) {
          throw new Error(JSON.stringify(way), { cause });
        }
      }
      await endOther();
      await app.slots.become(0);
    });

    test.each(['value', 'observable', 'raw', 'file'])(
      'a client that waits for each answer from /%s is never refused its own slot, on either of two replicas',
      async (route) => {
        const [options, proxy] = [redis.options(), await startProxy(redis.server.port)];
        cleanUp(proxy.close);
        // So the releases of the second replica are slow to reach Redis.
        proxy.requestDelayMs = 10;
        const staged = stagedApp(ConcurrencyLimit({ ...slots, capacity: 1 }));
        const replicas = [await start(staged, options), await start(staged, { ...options, redis: proxy.url })];
        const statuses = await inTurn(20, async (i) => {
          const plan = staged.plan({ route, stage: route === 'observable' ? 'body' : 'handler', throws: i % 3 === 0 });
          const answer = replicas[i % 2].request(plan.path);
          await Promise.race([plan.gate.reached(), answer]);
          plan.gate.open();
          return (await answer).status;
        });
        expect(new Set(statuses)).toEqual(new Set([200, 400]));
      },
    );

    test.each(['timeout', 'leave'])(
      'after a %s, a handler that never ends keeps its slot for maxHold',
      async (exit) => {
        const staged = stagedApp(ConcurrencyLimit(slots));
        const app = await start(staged);
        const pass = timeKeeper(app.clock, app.app);
        const plan = staged.plan({ route: 'value', stage: 'handler' });
        const call = app.call(plan.path);
        await plan.gate.reached();
        await pass(16 * 60_000, 60_000);
        await (exit === 'leave' ? call.hangUp() : (plan.timeout.open(), call.ended));
        await pass(15 * 60_000 - 1, 60_000);
        await app.slots.stay(1);
        await pass(1);
        await app.slots.become(0);
        plan.gate.open();
        await app.slots.stay(0);
        expect(app.slots.counts).toEqual({ taken: 1, released: 1 });
      },
    );

    test('refuses at once with Retry-After: 1, and charges nothing that is stacked on it', async () => {
      const staged = stagedApp(ConcurrencyLimit(slots), Quota({ name: 'q', capacity: 9, per: 'day' }));
      const app = await start(staged, { headers: 'both' });
      const ends = [await occupy(app, staged.plan), await occupy(app, staged.plan)];
      const { status, headers } = await app.request(staged.plan({ route: 'value' }).path);
      expect([status, headers['retry-after'], headers['x-ratelimit-limit']]).toEqual([429, '1', '2']);
      expect(headers['ratelimit-policy'].split(', ').sort()).toEqual([
        '"q";q=9;w=86400',
        '"slots";q=2;qu="concurrent-requests"',
      ]);
      expect(headers.ratelimit.split(', ').sort()).toEqual(['"q";r=7;t=43200', '"slots";r=0;t=1']);
      await Promise.all(ends.map((end) => end()));
    });

    test('with maxWait, a request gets the next free slot, or leaves, or is refused and refunded', async () => {
      const calls = quota({ name: 'q', capacity: 9, per: 'day', key: () => 'k' });
      const staged = stagedApp(ConcurrencyLimit({ ...slots, capacity: 1, maxWait: '2s' }), Quota(calls));
      const app = await start(staged);
      const pass = timeKeeper(app.clock, app.app);
      const end = await occupy(app, staged.plan);
      const wait = async () => {
        const plan = staged.plan({ route: 'value' });
        const call = app.call(plan.path);
        await until(() => plan.visited.length);
        return (await pass(), Object.assign(call, { plan }));
      };
      const late = await wait();
      await pass(2500, 250);
      await late.ended;
      expect([late.status, (await app.limiter.peek(calls, 'k')).used]).toEqual([429, 1]);
      const [leaving, served] = [await wait(), await wait()];
      await leaving.hangUp();
      await end();
      await served.ended;
      expect([served.status, leaving.plan.visited]).toEqual([200, ['guard']]);
      await app.slots.become(0);
    });

    test("takes its key, cost and plan from the app's guards, and can be skipped", async () => {
      const limit = ConcurrencyLimit({
        capacity: 1,
        key: (req) => req.user.id,
        cost: (req) => Number(req.headers.cost ?? 1),
        plan: (req) => ({ pro: { capacity: 3 }, banned: { capacity: 0 }, staff: { capacity: Infinity } })[req.user.id],
        skipIf: (req) => req.user.id === 'robot',
      });
      const held = gate();
      const hold = UseInterceptors({ intercept: async (_, next) => (await held.pass(), next.handle()) });
      const app = await start(route(UseGuards(AuthGuard), limit, hold));
      const refused: string[] = [];
      const users = ['free', 'pro', 'banned', 'staff', 'robot', 'heavy'];
      const all = atOnce(24, async (i) => {
        const user = users[i % 6];
        if ((await app.request('/', { user, cost: user === 'heavy' ? 0.5 : 1 })).status === 429) refused.push(user);
      });
      await until(() => held.arrived + refused.length === 24);
      held.open();
      await all;
      expect(users.map((user) => refused.filter((each) => each === user).length)).toEqual([3, 1, 4, 0, 0, 2]);
    });

    test('as a dry run, it reports and refuses nobody', async () => {
      const staged = stagedApp(ConcurrencyLimit({ ...slots, capacity: 1, dryRun: true }));
      const app = await start(staged);
      const events = recordEvents(app.limiter, 'decision');
      const ends = [await occupy(app, staged.plan), await occupy(app, staged.plan)];
      await Promise.all(ends.map((end) => end()));
      await until(() => app.slots.counts.released === 1);
      await (
        await occupy(app, staged.plan)
      )();
      expect(events.map(({ allowed, dryRun }) => dryRun && allowed)).toEqual([true, false, true]);
    });

    test('a request that leaves while a leaky bucket holds it frees its slot', async () => {
      const staged = stagedApp(ConcurrencyLimit(slots), LeakyBucket({ capacity: 5, rate: 1 }));
      const app = await start(staged);
      await app.request(staged.plan({ route: 'value' }).path);
      const plan = staged.plan({ route: 'value' });
      const call = app.call(plan.path);
      await until(() => plan.visited.length);
      await app.slots.become(1);
      await call.hangUp();
      await app.slots.become(0);
    });

    test('an interceptor that answers by itself frees the slot', async () => {
      const configure = (app) => app.useGlobalInterceptors({ intercept: () => of('cached') });
      const app = await start({ ...route(ConcurrencyLimit(slots)), configure });
      expect((await app.request('/')).body).toBe('cached');
      await app.slots.become(0);
      expect(app.slots.counts).toEqual({ taken: 1, released: 1 });
    });

    test.each(['value', 'raw', 'file'])(
      'as middleware, a client that leaves /%s frees its slot at the end',
      async (route) => {
        const staged = stagedApp();
        const configure = (app) => app.use(app.get(RateLimitService).middleware(slots));
        const app = await start({ ...staged, configure });
        const plan = staged.plan({ route, stage: 'handler' });
        const call = app.call(plan.path);
        await plan.gate.reached();
        await call.hangUp();
        await app.slots.stay(1);
        plan.gate.open();
        // Nest does not try to send a file to a client that has left.
        if (route === 'file') app.clock.advance(60_000);
        await until(() => app.slots.counts.released === 1, 2000);
      },
    );

    test('as middleware, a client that leaves while it is checked keeps no slot', async () => {
      const lookUp = gate();
      const limit = { ...slots, plan: () => lookUp.pass() as any };
      const app = await start({ ...route(), configure: (app) => app.use(app.get(RateLimitService).middleware(limit)) });
      const call = app.call('/');
      await lookUp.reached();
      await call.hangUp();
      lookUp.open();
      await until(() => app.slots.counts.released === 1, 2000);
    });

    test('a shutdown waits for a handler that still runs, and then frees its slot', async () => {
      const [options, staged] = [redis.options(), stagedApp(ConcurrencyLimit(slots))];
      const app = await start(staged, options);
      const plan = staged.plan({ route: 'value', stage: 'handler' });
      const call = app.call(plan.path);
      await plan.gate.reached();
      await call.hangUp();
      const closed = app.app.close();
      await app.slots.stay(1);
      plan.gate.open();
      await closed;
      expect(await redis.server.callerKeys(options.prefix)).toEqual([]);
    });
  });

  describe('a quota', () => {
    test("has headers that point at the period's end, and starts again then", async () => {
      const app = await start(route(Quota({ capacity: 2, per: 'month' })), { headers: 'both' });
      expect((await app.request('/')).headers).toMatchObject({
        'ratelimit-policy': `"default";q=2;w=${28 * 86_400}`,
        ratelimit: '"default";r=1;t=129600',
        'x-ratelimit-reset': '129600',
      });
      await app.request('/');
      expect(await app.request('/')).toMatchObject({ status: 429, headers: { 'retry-after': '129600' } });
      app.clock.advance(129_600_000 - 1);
      expect(await app.request('/')).toMatchObject({ status: 429, headers: { 'retry-after': '1' } });
      app.clock.advance(1);
      expect(await app.statuses(3, '/')).toEqual([200, 200, 429]);
    });

    test('takes its capacity, zone and anchor from a plan. A bad one is a server error that names the limit', async () => {
      const plans = {
        pro: { capacity: 3, anchor: new Date('2025-12-31T00:00:00Z'), timeZone: null },
        tokyo: { timeZone: 'Asia/Tokyo' },
        zone: { timeZone: 'Mars/Olympus' },
        anchor: { anchor: 'soon' },
      };
      const limit = { name: 'calls', capacity: 1, key: (req) => req.user.id, plan: (req) => plans[req.user.id] };
      const app = await start(route(UseGuards(AuthGuard), Quota({ ...limit, per: 'month' })));
      const header = async (user) => (await app.request('/', { user })).headers.ratelimit;
      expect(await header('pro')).toBe(`"calls";r=2;t=${12 * 3600}`);
      expect(await header('tokyo')).toBe(`"calls";r=0;t=${27 * 3600}`);
      for (const user of ['zone', 'anchor']) expect((await app.request('/', { user })).status).toBe(500);
      expect(logs.filter(({ level }) => level === 'error').map(({ text }) => text)).toEqual([
        expect.stringMatching(/"calls".*"timeZone"/s),
        expect.stringMatching(/"calls".*"anchor"/s),
      ]);
    });

    test('count, blockFor and a stacked bucket', async () => {
      const calls = quota({
        name: 'q',
        capacity: 2,
        per: 'minute',
        key: () => 'k',
        count: 'successes',
        blockFor: '1h',
        beforeGuards: true,
      });
      const app = await start(
        route(Quota(calls), TokenBucket(daily(1, { key: (req) => req.headers.ip })), UseGuards(AuthGuard)),
      );
      const status = async (ip, user = '') => (await app.request('/', { ip, user })).status;
      expect([await status('a'), await status('b', 'ann'), await status('b', 'ann')]).toEqual([401, 200, 429]);
      expect((await app.limiter.peek(calls, 'k')).used).toBe(1);
      expect([await status('c', 'ann'), await status('d', 'ann')]).toEqual([200, 429]);
      app.clock.advance(3_599_000);
      expect((await app.request('/', { ip: 'd' })).headers['retry-after']).toBe('1');
      app.clock.advance(1000);
      expect(await status('d', 'ann')).toBe(200);
    });
  });
});

test.each([
  [Quota({ capacity: 1, per: 'day', timeZone: 'Mars/Olympus' }), /@Quota on Shop.list.*"timeZone"/s],
  [Quota({ capacity: 1, per: 'day', anchor: 'soon' }), /@Quota on Shop.list.*"anchor"/s],
  [ConcurrencyLimit({ capacity: 1, count: 'failures' } as any), /@ConcurrencyLimit on Shop.list.*count/s],
])('a mistake stops the boot (%#)', async (decorator, message) => {
  await expect(startApp({}, route(decorator))).rejects.toThrow(message);
});

test('Swagger describes both kinds', async () => {
  const monthly = Quota({ name: 'calls', capacity: 100, per: 'month', timeZone: 'Asia/Tokyo', anchor: '2026-01-31' });
  const { app } = await startApp({}, route(monthly, ConcurrencyLimit(slots)));
  const { paths }: any = withRateLimitResponses(app, () =>
    SwaggerModule.createDocument(app, new DocumentBuilder().build()),
  );
  expect(paths['/'].get.description.split('\n').slice(2).sort()).toEqual([
    '- calls: 100 in each month (Asia/Tokyo, counted from 2026-01-30T15:00:00.000Z), for each address.',
    '- slots: 2 running at once.',
  ]);
  expect(paths['/'].get).toMatchObject({ operationId: 'Shop_list', responses: { 429: {} } });
});
