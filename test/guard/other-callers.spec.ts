// Nobody is refused for what others did, or for what did not count.
import { AsyncLocalStorage } from 'node:async_hooks';
import { beforeEach, describe, expect, test } from '@jest/globals';
import {
  All,
  applyDecorators,
  Controller,
  Get,
  HttpCode,
  HttpException,
  Injectable,
  Scope,
  StreamableFile,
  UseGuards,
} from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { ManualClock, Quota, SlidingWindow, TokenBucket } from 'nestjs-buckets';
import { daily } from '../support/app-parts.js';
import { atOnce, inTurn, logs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { bearer, checks, closeGate, FORGED, JwtGuard, lookUps, strategies } from '../support/passport.js';
import { importRecipes } from '../support/recipes.js';
import { gate } from '../support/slots.js';

const redis = sharedRedis();
const readme = await importRecipes('../README.md');
const recipes = await importRecipes('recipes/authentication.md');
const userOrAddress = (req) => req.user?.id ?? req.ip;
const GUESS = { password: 'a guess' };
const times = (count, value) => Array(count).fill(value);

beforeEach(() => {
  Object.assign(checks, { count: 0, gate: undefined });
  lookUps.next = () => {};
});

describe.each(['express', 'fastify'])('on %s', (platform) => {
  async function start(parts, options = {}) {
    const providers = [...strategies, ...(parts.providers ?? [])];
    const app = await startApp(
      { ...redis.options(), clock: new ManualClock(), ...options },
      { platform, ...parts, providers },
    );
    const post = async (headers = {}, body = {}, path = '/', signal?) => {
      const init = { method: 'POST', body: JSON.stringify(body), signal };
      return (await app.request(path, { 'content-type': 'application/json', ...headers }, init)).status;
    };
    return { ...app, post };
  }

  function api(...decorators) {
    @Controller()
    class Api {
      @All() @HttpCode(200) @applyDecorators(...decorators) call() {}
    }
    return { controllers: [Api] };
  }

  test('100 expired tokens leave a quota alone', async () => {
    const key = (req) => req.user?.orgId ?? req.ip;
    const limit = Quota({ capacity: 100, per: 'month', key, plan: () => ({ capacity: 1e6 }) });
    const { post } = await start(api(UseGuards(JwtGuard), limit));
    expect(await atOnce(100, () => post(FORGED))).toEqual(times(100, 401));
    expect([await post(FORGED), await post(bearer('ann', { orgId: 'acme' }))]).toEqual([401, 200]);
  });

  test('under the recipe for anonymous callers, a tab with an expired token does not stop a colleague', async () => {
    const providers = [{ provide: APP_GUARD, useClass: JwtGuard }];
    const { statuses } = await start({ controllers: [recipes.ArticlesController], providers });
    expect(await statuses(20, '/articles', FORGED)).toEqual(times(20, 401));
    expect(await statuses(101, '/articles', bearer('ann'))).toEqual([...times(100, 200), 429]);
  });

  test('strangers who share a key with a payer are counted by their own address', async () => {
    const limit = TokenBucket(daily(20, { key: () => 'free', skipIf: (req) => req.user?.pays }));
    const { post } = await start(api(UseGuards(JwtGuard), limit), { trustProxy: 1 });
    expect(await inTurn(21, () => post({ 'x-forwarded-for': '192.0.2.1' }, GUESS))).toEqual([...times(20, 401), 429]);
    expect(await post({ 'x-forwarded-for': '192.0.2.2', ...bearer('ann', { pays: true }) })).toBe(200);
  });

  test('80 valid requests are all in a slow guard at once', async () => {
    const limit = TokenBucket(daily(10, { key: userOrAddress, plan: () => daily(100) }));
    const [{ post }, open] = [await start(api(UseGuards(JwtGuard), limit)), closeGate()];
    const statuses = atOnce(80, () => post(bearer('ann')));
    await until(() => checks.count === 80);
    open();
    expect(await statuses).toEqual(times(80, 200));
  });

  test.each([
    ['an expired token', FORGED, 401],
    ['a missing role', bearer('ann'), 403],
    ['a guard that fails', bearer('ann', { crashes: true }), 500],
  ])('30 POSTs with %s do not stop a colleague at that address', async (_, headers, status) => {
    const isAdmin = {
      canActivate(context) {
        const { user } = context.getArgByIndex(0);
        if (user.crashes) throw new Error('The database is down');
        return user.isAdmin === true;
      },
    };
    const cost = (req) => req.body.cost;
    const { post } = await start(
      api(UseGuards(JwtGuard, isAdmin), TokenBucket(daily(20, { key: userOrAddress, cost }))),
    );
    expect(await inTurn(30, () => post(headers, { cost: 1e9, passengers: 2 }))).toEqual(times(30, status));
    expect(await post(bearer('bob', { isAdmin: true }), { cost: 1 })).toBe(200);
    expect(await post(bearer('bob', { isAdmin: true }), { cost: 1, newPassword: 'secret' })).toBe(200);
  });

  test('a rejected password whose cost callback gives a billion costs 1', async () => {
    const limit = TokenBucket(daily(20, { name: 'api', key: userOrAddress, cost: (req) => req.body.cost }));
    const { post, limiter } = await start(api(UseGuards(JwtGuard), limit));
    expect(await post(FORGED, { cost: 1e9, ...GUESS })).toBe(401);
    expect((await limiter.peek('api', '127.0.0.1')).used).toBe(1);
  });

  test("a refusal for guessing is the limit's own: peek shows it, and reset undoes it", async () => {
    const limit = TokenBucket(daily(1, { name: 'api', key: userOrAddress }));
    const { post, request, limiter } = await start(api(UseGuards(JwtGuard), limit));
    await post({}, GUESS);
    const events = recordEvents(limiter, 'decision');
    expect(await request('/?pin=1234')).toMatchObject({
      status: 429,
      headers: { ratelimit: '"api";r=0;t=86400', 'retry-after': '86400' },
    });
    expect(events).toMatchObject([{ name: 'api', allowed: false }]);
    expect(await limiter.peek('api', '127.0.0.1')).toMatchObject({ allowed: false, used: 1 });
    expect([await limiter.reset('api', '127.0.0.1'), await post({}, GUESS)]).toEqual([true, 401]);
  });

  test('a key that reads only async context is not used up by anonymous callers', async () => {
    const store = new AsyncLocalStorage<any>();
    const guard = { canActivate: (context) => ((store.getStore().id = context.getArgByIndex(0).headers.user), true) };
    const limit = TokenBucket(daily(2, { key: () => store.getStore().id ?? 'anonymous' }));
    const configure = (app) => app.use((_, __, next) => store.run({}, next));
    const { statuses } = await start({ ...api(UseGuards(guard), limit), configure });
    expect([await statuses(3, '/'), await statuses(1, '/', { user: 'ann' })]).toEqual([[200, 200, 429], [200]]);
  });

  test.each([
    ['planByKey', { planByKey: () => daily(10) }],
    ['a plan that needs the user', { plan: (req) => req.user.id && daily(10) }],
  ])('with %s, requests with a password can use all of the plan', async (_, plan) => {
    const limit = TokenBucket(daily(2, { key: (req) => req.headers.org, ...plan }));
    const { post } = await start(api(UseGuards(JwtGuard), limit));
    expect(await inTurn(11, () => post({ org: 'acme', ...bearer('ann') }, GUESS))).toEqual([...times(10, 200), 429]);
  });

  test.each([
    ['by address', { plan: (req) => req.user && { capacity: 3, per: '1d' } }, bearer('ann')],
    ['by user or address', { key: userOrAddress, plan: (req) => ({ capacity: req.user ? 9 : 3, per: '1d' }) }, {}],
  ])("a password does not wipe the day's use from a window %s", async (_, more, headers) => {
    const clock = new ManualClock();
    const limit = SlidingWindow({ capacity: 2, per: '1m', ...more });
    const guards = 'authorization' in headers ? [UseGuards(JwtGuard)] : [];
    const { post } = await start(api(...guards, limit), { clock });
    const statuses = await inTurn(4, () => (clock.advance(120_000), post(headers, GUESS)));
    expect(statuses).toEqual([200, 200, 200, 429]);
  });

  test("a user's own override holds for a request with a password, though the limit is overridden to 0", async () => {
    const { post, limiter } = await start(
      api(UseGuards(JwtGuard), TokenBucket(daily(1, { name: 'api', key: userOrAddress }))),
    );
    await limiter.override('api', { capacity: 0 });
    await limiter.override('api', daily(1), { key: 'ann' });
    expect([await post(bearer('ann'), GUESS), await post(FORGED, GUESS), await post(FORGED, GUESS)]).toEqual([
      200, 401, 429,
    ]);
  });

  describe('the login recipe', () => {
    async function startLogin() {
      const app = await start({ controllers: [recipes.LoginController] });
      return { ...app, login: (password) => app.post({}, { username: 'Ann', password }, '/login') };
    }

    test('locks an account for 5 minutes after five wrong passwords', async () => {
      const { login, limiter } = await startLogin();
      const events = recordEvents(limiter, 'decision');
      expect([await inTurn(5, () => login('wrong')), await login('right')]).toEqual([times(5, 401), 429]);
      expect(events.find(({ allowed }) => !allowed).retryAfterMs).toBe(300_000);
    });

    test('locks it for longer each time', async () => {
      const clock = new ManualClock();
      const { request } = await start({ controllers: [recipes.LoginController] }, { clock });
      const init = { method: 'POST', body: JSON.stringify({ username: 'ann', password: 'wrong' }) };
      const guess = () => request('/login', { 'content-type': 'application/json' }, init);
      const minutes = await inTurn(4, async () => {
        const { headers } = await until(async () => [await guess()].find(({ status }) => status === 429));
        clock.advance(1000 * Number(headers['retry-after']));
        return Number(headers['retry-after']) / 60;
      });
      expect(minutes).toEqual([5, 15, 60, 60]);
    });

    test('lets five of 200 guesses at once reach the password check, from any addresses and in any letter case', async () => {
      const { post } = await start({ controllers: [recipes.LoginController] }, { trustProxy: 1 });
      let checked = 0;
      lookUps.next = () => checked++;
      const guess = (i) => ({ username: ['ann', 'Ann', ' ANN '][i % 3], password: `guess ${i}` });
      const statuses = await atOnce(200, (i) => post({ 'x-forwarded-for': `192.0.2.${i}` }, guess(i), '/login'));
      expect([checked, statuses.filter((status) => status === 429).length]).toEqual([5, 195]);
    });

    test.each([[{ username: ['x'] }], [{ username: { a: 1 } }], [{ username: '' }], [{ username: 0 }], [{}], [[]]])(
      'answers 400 to the body %j, so that Passport does not take the name from the query',
      async (body) => {
        const { post } = await startLogin();
        lookUps.next = () => Promise.reject(new Error('The password was checked'));
        expect(await post({}, body, '/login?username=ann&password=wrong')).toBe(400);
      },
    );

    test.each([0, 4])('does not lock it for correct logins that overlap, after %d wrong ones', async (wrong) => {
      const { login } = await startLogin();
      await inTurn(wrong, () => login('wrong'));
      const database = gate();
      lookUps.next = database.pass;
      const running = atOnce(5 - wrong, () => login('right'));
      await database.reached(5 - wrong);
      expect(await login('right')).toBe(429);
      database.open();
      expect([await running, await login('right')]).toEqual([times(5 - wrong, 201), 201]);
    });

    test('does not lock it for server errors', async () => {
      const { login } = await startLogin();
      lookUps.next = () => Promise.reject(new Error('The database is down'));
      expect(await inTurn(6, () => login('right'))).toEqual(times(6, 500));
      lookUps.next = () => {};
      expect(await login('right')).toBe(201);
    });
  });

  describe('the recipe for bad API keys', () => {
    test('refuses an address after 50 of them', async () => {
      const { statuses } = await start({ controllers: [readme.OrdersController] }, recipes.options[0]);
      expect(await statuses(51, '/orders', FORGED)).toEqual([...times(50, 401), 429]);
    });

    test.each(['value', 'file', 'guard'])('does not count 50 clients that time out at a slow %s', async (stage) => {
      const slow = gate();
      @Controller()
      class Slow {
        @Get('value') value() {
          return slow.pass().then(() => 'ok');
        }
        @Get('file') file() {
          return slow.pass().then(() => new StreamableFile(Buffer.from('ok')));
        }
        @Get('guard')
        @UseGuards({ canActivate: () => slow.pass().then(() => true) })
        @TokenBucket(daily(99, { afterGuards: true }))
        guard() {}
      }
      const { app, request, limiter } = await start({ controllers: [Slow] }, recipes.options[0]);
      const clients = times(50, 0).map(() => new AbortController());
      const calls = clients.map(({ signal }) => request(`/${stage}`, {}, { signal }).catch(() => {}));
      await slow.reached(50);
      for (const client of clients) client.abort();
      await Promise.all(calls);
      app.getHttpServer().closeAllConnections();
      slow.open();
      const address = limiter.addressOf({ headers: {}, ip: '127.0.0.1' });
      await until(async () => (await limiter.peek('bad-keys', address)).used === 0, 3000);
      expect((await request('/value')).status).toBe(200);
    });
  });

  test('a guess counts though its client leaves before the answer', async () => {
    const slow = gate();
    const guard = { canActivate: () => slow.pass().then(() => Promise.reject(new HttpException('no', 401))) };
    const { app, post, request } = await start(api(UseGuards(guard), TokenBucket(daily(1, { key: userOrAddress }))));
    const call = post({}, GUESS).catch(() => {});
    await slow.reached();
    app.getHttpServer().closeAllConnections();
    await call;
    slow.open();
    await request('/');
    expect(await post({}, GUESS)).toBe(429);
  });

  describe('a plan', () => {
    test('runs once, after the guards, on the real request, and may read async context', async () => {
      const storage = new AsyncLocalStorage<any>();
      const seen: boolean[] = [];
      const guard = { canActivate: (context) => Boolean((storage.getStore().req = context.getArgByIndex(0))) };
      const plan = (req) => (seen.push(req === storage.getStore().req), storage.getStore().req && daily(3));
      const configure = (app) => app.use((_, __, next) => storage.run({}, next));
      const limit = TokenBucket(daily(1, { key: (req) => req.headers.org, plan }));
      const { statuses } = await start({ ...api(UseGuards(guard), limit), configure });
      expect([await statuses(4, '/', { org: 'acme' }), seen]).toEqual([[200, 200, 200, 429], times(4, true)]);
    });

    test.each([
      [TokenBucket, { capacity: 2, rate: 1, periodEnd: new Date(), window_start: 3, durationOfTrial: 30 }],
      [TokenBucket, { capacity: 2, rate: 1, per: null, interval: null }],
      [Quota, { capacity: 2, rate: null, per: null, timeZone: null, anchor: null }],
    ])('of %p may be the database row %j', async (decorate: any, row) => {
      const limit = decorate({
        capacity: 1,
        per: 'day',
        ...(decorate === TokenBucket && { rate: 1 }),
        plan: () => row,
      });
      expect(await (await start(api(limit))).statuses(3, '/')).toEqual([200, 200, 429]);
    });

    test('that asks for a request-scoped provider is told what to do, and that works', async () => {
      @Injectable({ scope: Scope.REQUEST })
      class Tenant {
        plan = daily(2);
      }
      const startWith = (plan) => start({ ...api(TokenBucket(daily(1, { plan }))), providers: [Tenant] });
      expect(await (await startWith((_, ctx) => ctx.get(Tenant).plan)).statuses(1, '/')).toEqual([500]);
      expect(logs.at(-1)!.text).toContain('await ctx.resolve(Tenant)');
      const advised = async (_, ctx) => (await ctx.resolve(Tenant)).plan;
      expect(await (await startWith(advised)).statuses(3, '/')).toEqual([200, 200, 429]);
    });
  });
});
