// The recipes as docs/recipes/paid-apis.md has them, and the options that they rely on.
import { inspect } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import {
  concurrencyLimit,
  leakyBucket,
  ManualClock,
  Quota,
  quota,
  RateLimitService,
  SlidingWindow,
  slidingWindow,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { of } from 'rxjs';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import {
  admitted,
  atOnce,
  bothStores,
  ownRedis,
  recordEvents,
  sharedRedis,
  startApp,
  startService,
} from '../support/harness.js';
import { until } from '../support/net.mjs';
import { importRecipes } from '../support/recipes.js';

const redis = sharedRedis();
const [NOW, DAY] = [Date.parse('2026-03-20T00:00:00Z'), 86_400_000];
const subscribedAt = new Date('2026-01-15T00:00:00Z');
const recipes = await importRecipes('recipes/paid-apis.md', {
  loadPlan: async (orgId) => ({ calls: 20, subscribedAt, allowsOverage: orgId.startsWith('flex') }),
  complete: async (prompt) => (prompt ? { text: 'Hi', tokens: 123 } : Promise.reject(new Error('no prompt'))),
  stream: () => of({ text: 'a', tokens: 5 }, { text: 'b', tokens: 6 }),
});

describe('the recipes', () => {
  async function start(more = {}) {
    const clock = new ManualClock(NOW);
    const options = { ...redis.options(), clock, ...more };
    const authenticate = (context) => {
      const req = context.switchToHttp().getRequest();
      return Boolean((req.user = { orgId: req.headers.org, isPaying: req.headers.org === 'flex' }));
    };
    const parts = {
      controllers: [recipes.ReportsController, recipes.ChatController, recipes.StreamController],
      providers: [recipes.Billing, { provide: APP_GUARD, useValue: { canActivate: authenticate } }],
    };
    const apps = [await startApp(options, parts), await startApp(options, parts)];
    const list = (count, org) => atOnce(count, async (i) => (await apps[i % 2].request('/reports', { org })).status);
    return { ...apps[0], clock, list, limiters: apps.map(({ limiter }) => limiter) };
  }

  test('the guard, the dashboard and a support engineer all see the plan', async () => {
    const { request, list, limiter } = await start();
    await request('/export', { org: 'acme' }, { method: 'POST' });
    expect((await list(15, 'acme')).filter((status) => status === 200)).toHaveLength(10);
    const { body } = await request('/usage', { org: 'acme' });
    expect([body.used, body.capacity]).toEqual([20, 20]);
    expect(await limiter.peek('calls', 'acme')).toMatchObject({ allowed: false, capacity: 20, resetAfterMs: 26 * DAY });
    expect(await limiter.adjust('calls', 'acme', -5)).toMatchObject({ capacity: 20, remaining: 5 });
  });

  /** The app's own table. It gives the overage of the period that `NOW` is in, and of the next. */
  function keepUsage(limiters) {
    const rows: any[] = [];
    const sumUsage = async (orgId, from, until) =>
      rows.reduce((sum, row) => sum + (row.orgId === orgId && from <= row.at && row.at < until ? row.cost : 0), 0);
    Object.assign(globalThis, { saveUsage: async (row) => rows.push(row), sumUsage });
    limiters.forEach(recipes.recordUsage);
    const starts = ['2026-03-15', '2026-04-15', '2026-05-15'].map((day) => new Date(day));
    return (orgId) => atOnce(2, (i) => recipes.overageOf(orgId, starts[i], starts[i + 1]));
  }

  test('overage is billed exactly, by two processes, also under a scale', async () => {
    const { request, list, limiters } = await start();
    const overageOf = keepUsage(limiters);
    await limiters[0].override('calls', { scale: 0.5 });
    await Promise.all([list(15, 'flex'), list(30, 'fixed')]);
    await request('/export', { org: 'flex' }, { method: 'POST' });
    expect(new Set(await list(12, 'flex'))).toEqual(new Set([200]));
    // The concurrency limit refuses this one, so it is not billed.
    await limiters[0].block('ReportsController.export', 'flex', '1h');
    const { status, headers } = await request('/export', { org: 'flex' }, { method: 'POST' });
    await limiters[0].consume({ ...recipes.calls, dryRun: true }, 'flex');
    expect(status).toBe(429);
    expect(headers.ratelimit).toContain('"calls";r=0;');
    expect(await overageOf('flex')).toEqual([17, 0]);
    expect(await overageOf('fixed')).toEqual([0, 0]);
  });

  test('a plan without overage is not billed for what an override allows', async () => {
    const { limiter } = await start();
    const overageOf = keepUsage([limiter]);
    await limiter.override('calls', { capacity: 100 }, { key: 'fixed' });
    expect((await limiter.consume('calls', 'fixed', 50)).allowed).toBe(true);
    expect(await overageOf('fixed')).toEqual([0, 0]);
  });

  test('a credit is a row in the table, and `adjust` does not give it a second time', async () => {
    const { limiter } = await start();
    const overageOf = keepUsage([limiter]);
    await limiter.consume('calls', 'flex', 32);
    await (globalThis as any).saveUsage({ orgId: 'flex', cost: -5, at: new Date(NOW) });
    expect((await limiter.adjust('calls', 'flex', -5)).used).toBe(27);
    expect(await overageOf('flex')).toEqual([7, 0]);
  });

  test('140 calls past the plan are billed, though all came in an outage', async () => {
    const server = await ownRedis();
    const { list, limiters } = await start({ redis: server.url, instances: 2 });
    const overageOf = keepUsage(limiters);
    await server.kill();
    await until(() => limiters.every(({ status }) => status === 'degraded'));
    expect(new Set(await list(160, 'flex'))).toEqual(new Set([200]));
    await server.launch();
    await until(async () => (await limiters[0].peek('calls', 'flex')).used === 160);
    expect(await overageOf('flex')).toEqual([140, 0]);
  });

  test('a refund and a settled cost are billed in the period of their charge', async () => {
    const { limiter, clock } = await start();
    const overageOf = keepUsage([limiter]);
    const entry = { limit: 'calls', key: 'flex', cost: 10 };
    await limiter.consume('calls', 'flex', 20);
    await limiter.run(entry, ([usage]) => usage.settle(0));
    await limiter.run(entry, async ([usage]) => {
      await usage.settle(4);
      clock.advance(26 * DAY);
      await limiter.consume('calls', 'flex', 23);
      await usage.settle(35);
      await usage.settle(35);
    });
    expect(await overageOf('flex')).toEqual([35, 3]);
  });

  test('a call that `count` refunds is not billed', async () => {
    const { request, limiter } = await start();
    const events = recordEvents(limiter, 'decision', 'correction');
    await request('/chat', { org: 'acme', 'content-type': 'application/json' }, { method: 'POST', body: '{}' });
    expect(events.map(({ cost, at, key }) => [cost, at, key])).toEqual([
      [4000, NOW, 'acme'],
      [-4000, NOW, 'acme'],
    ]);
    expect(inspect(events)).not.toContain('acme');
  });

  test('the warning is sent once in each period, by two processes', async () => {
    const { list, limiters, clock } = await start();
    const warned: string[] = [];
    (globalThis as any).sendWarning = (org) => warned.push(org);
    limiters.forEach(recipes.warnAt80);
    for (const count of [1, 2]) {
      await Promise.all([list(30, 'acme'), list(15, 'small')]);
      await until(() => warned.length >= count);
      await list(2, 'acme');
      expect(warned).toEqual(Array(count).fill('acme'));
      clock.advance(26 * DAY);
    }
  });

  test.each([{ scale: 0.1 }, { capacity: 0 }])('an incident with %j does not use up the warning', async (numbers) => {
    const { list, limiter } = await start();
    const warned: string[] = [];
    (globalThis as any).sendWarning = (org) => warned.push(org);
    recipes.warnAt80(limiter);
    await limiter.consume('calls', 'acme', 15);
    await limiter.override('calls', numbers, { for: '1m' });
    expect(await list(1, 'acme')).toEqual([429]);
    expect((await limiter.peek(recipes.warnings, 'acme')).used).toBe(0);
    await limiter.clearOverride('calls');
    await limiter.consume('calls', 'acme');
    await until(() => warned.length > 0);
    expect(warned).toEqual(['acme']);
  });

  test('the app-wide limit skips paying customers', async () => {
    const { list, statuses } = await start(recipes.options[0]);
    await statuses(100, '/usage', { org: 'free' });
    expect([await list(1, 'other'), await list(1, 'flex')]).toEqual([[429], [200]]);
  });

  test('an LLM call costs what it used, and one that fails costs nothing', async () => {
    const { request, limiter } = await start();
    const headers = { org: 'acme', 'content-type': 'application/json' };
    for (const prompt of ['Hello', ''])
      await request('/chat', headers, { method: 'POST', body: JSON.stringify({ prompt }) });
    await request('/stream', headers);
    await until(async () => (await limiter.peek('llm', 'acme')).used === 123 + 11);
  });
});

describe.each(bothStores(redis))('on %s', (_, store) => {
  const start = async () => (await startService({ ...store(), clock: new ManualClock(NOW) })).limiter;
  const soft = quota({ name: 'soft', capacity: 5, per: 'day', soft: 'true' });

  test('a soft quota admits any cost, until it is blocked or overridden', async () => {
    const limiter = await start();
    expect(await limiter.acquire(soft, 'k', { cost: 50 })).toMatchObject({ allowed: true, used: 50, remaining: 0 });
    const allowedUnder = async (numbers) =>
      (await limiter.override(soft, numbers), await limiter.peek(soft, 'k')).allowed;
    const answers = [await allowedUnder({ capacity: 0 }), await allowedUnder({ capacity: 0, soft: true })];
    expect([...answers, await allowedUnder({ soft: false })]).toEqual([false, true, false]);
    expect(limiter.overrides()).toEqual([{ name: 'soft', soft: false, setAt: expect.any(Date) }]);
    await limiter.clearOverride(soft);
    await limiter.block(soft, 'k', '1s');
    expect((await limiter.consume(soft, 'k')).reason).toBe('blocked');
  });

  test.each<any>([
    tokenBucket({ name: 'token', capacity: 10, rate: 10 }),
    slidingWindow({ name: 'window', capacity: 10, per: '1m' }),
    quota({ name: 'quota', capacity: 10, per: 'day' }),
    concurrencyLimit({ name: 'slots', capacity: 10 }),
  ])("scale halves each caller's own numbers for a $name", async (declared) => {
    const limiter = await start();
    const limit = { ...declared, planByKey: (key) => (key === 'free' ? undefined : { capacity: key, rate: 100 }) };
    const capacities = () => Promise.all(['free', 100, 1, 0, 'Infinity'].map((key) => limiter.peek(limit, key)));
    await limiter.override(limit, { scale: '0.5' });
    expect((await capacities()).map(({ capacity }) => capacity)).toEqual([5, 50, 1, 0, Infinity]);
    expect(limiter.overrides()).toEqual([{ name: limit.name, scale: 0.5, setAt: expect.any(Date) }]);
    await limiter.override(limit, { scale: 0 });
    expect(admitted(await capacities())).toBe(0);
    await expect(limiter.override(limit, { scale: 2, capacity: 1 })).rejects.toThrow('With "scale", give no other');
  });

  test('scale halves a rate', async () => {
    const [limiter, paced] = [await start(), leakyBucket({ name: 'paced', capacity: 4, rate: 10 })];
    await limiter.override(paced, { scale: 0.5 });
    expect((await atOnce(3, () => limiter.consume(paced, 'k'))).map((d) => d.reason ?? d.delayMs)).toEqual([
      0,
      200,
      'exhausted',
    ]);
  });
});

test('an event has its cost and its key, but does not show the key in a log', async () => {
  const { limiter } = await startService();
  const events = recordEvents(limiter, 'decision');
  await limiter.consume(tokenBucket({ name: 'n', ...daily(5) }), 'secret-key', 3);
  expect([events[0].key, events[0].cost, events[0].charged]).toEqual(['secret-key', 3, true]);
  expect(inspect(events) + JSON.stringify(events)).not.toContain('secret');
});

test('a limit has plan or planByKey, not both', () => {
  const both = { name: 'n', capacity: 1, per: 'day', plan: () => undefined, planByKey: () => undefined };
  expect(() => quota(both)).toThrow(/"planByKey".*either/s);
});

describe.each(['express', 'fastify'])('on %s', (platform) => {
  test("the module's skipIf applies to every limit, beside its own", async () => {
    const app = tokenBucket({ name: 'app', ...daily(1) });
    const configure = (nest) =>
      nest.use(nest.get(RateLimitService).middleware(tokenBucket({ name: 'edge', ...daily(9) })));
    const own = Quota({ capacity: 1, per: 'day', skipIf: (req) => req.headers.own });
    const { statuses, request } = await startApp(
      { limits: [app], skipIf: async (req) => req.headers.probe === 'yes' },
      { platform, configure, ...route(TokenBucket(daily(1)), own) },
    );
    expect(new Set(await statuses(12, '/', { probe: 'yes' }))).toEqual(new Set([200]));
    expect((await request('/', { own: 'yes' })).headers.ratelimit.split(', ')).toHaveLength(3);
    expect(await statuses(1, '/')).toEqual([429]);
  });

  test('a window sends its headers, refunds what does not count, and limits password guesses', async () => {
    const limit = {
      capacity: 2,
      per: '1 Minute',
      key: (req) => req.user?.id ?? 'nobody',
      count: (status) => status !== 200,
    };
    const clock = new ManualClock(NOW);
    const { request, statuses } = await startApp(
      { ...redis.options(), clock },
      { platform, ...route(UseGuards(AuthGuard), SlidingWindow(limit)) },
    );
    expect((await request('/', { user: 'ann' })).headers).toMatchObject({
      'ratelimit-policy': '"default";q=2;w=60',
      ratelimit: '"default";r=2;t=0',
    });
    expect(await statuses(3, '/', { user: 'ann' })).toEqual([200, 200, 200]);
    expect(await statuses(3, '/', { authorization: 'Basic x' })).toEqual([401, 401, 429]);
  });
});
