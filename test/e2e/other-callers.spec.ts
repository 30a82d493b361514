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
import { APP_GUARD, ContextIdFactory, ModuleRef } from '@nestjs/core';
import { ManualClock, Quota, TokenBucket } from 'nestjs-buckets';
import { daily } from '../support/app-parts.js';
import { atOnce, inTurn, logs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { bearer, checks, closeGate, FORGED, JwtGuard, lookUps, strategies } from '../support/passport.js';
import { importRecipes } from '../support/recipes.js';
import { gate } from '../support/slots.js';

const redis = sharedRedis();
const recipes = await importRecipes('recipes/authentication.md');
const userOrAddress = (req) => req.user?.id ?? req.ip;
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
    expect(await inTurn(21, () => post({ 'x-forwarded-for': '192.0.2.1' }))).toEqual([...times(20, 401), 429]);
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

  test('a refusal for guessing has a name of its own', async () => {
    const limit = TokenBucket(daily(1, { name: 'api', key: userOrAddress }));
    const { post, request, limiter } = await start(api(UseGuards(JwtGuard), limit));
    const events = recordEvents(limiter, 'decision');
    await post();
    expect(await request('/', {}, { method: 'POST' })).toMatchObject({
      status: 429,
      headers: { ratelimit: '"api:rejected";r=0;t=86400', 'retry-after': '86400' },
    });
    expect(events).toMatchObject([{ name: 'api:rejected', allowed: false }]);
  });

  describe('the login recipe', () => {
    async function startLogin() {
      const app = await start({ controllers: [recipes.LoginController] });
      return { ...app, login: (password) => app.post({}, { username: 'Ann', password }, '/login') };
    }

    test('locks an account for 15 minutes after five wrong passwords', async () => {
      const { login, limiter } = await startLogin();
      const events = recordEvents(limiter, 'decision');
      expect([await inTurn(5, () => login('wrong')), await login('right')]).toEqual([times(5, 401), 429]);
      expect(events.find(({ allowed }) => !allowed).retryAfterMs).toBe(900_000);
    });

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
      const { statuses } = await start({ controllers: [recipes.OrdersController] }, recipes.options[0]);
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
    const call = post().catch(() => {});
    await slow.reached();
    app.getHttpServer().closeAllConnections();
    await call;
    slow.open();
    await request('/');
    expect(await post()).toBe(429);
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
      expect(logs.at(-1)!.text).toContain(
        'await ctx.get(ModuleRef).resolve(Tenant, ContextIdFactory.getByRequest(req), { strict: false })',
      );
      const advised = async (req, ctx) =>
        (await ctx.get(ModuleRef).resolve(Tenant, ContextIdFactory.getByRequest(req), { strict: false })).plan;
      expect(await (await startWith(advised)).statuses(3, '/')).toEqual([200, 200, 429]);
    });
  });
});
