import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Injectable, Query, UnauthorizedException, UseGuards } from '@nestjs/common';
import { LeakyBucket, ManualClock, RateLimitUsage, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import { atOnce, bothStores, inTurn, logs, ourLogs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';

const redis = sharedRedis();
const setups = bothStores(redis).flatMap(([name, store]) =>
  ['express', 'fastify'].map((platform) => [name, platform, store] as const),
);

describe.each(setups)('on %s and %s', (_, platform, store) => {
  async function start(metadata) {
    const clock = new ManualClock();
    return { clock, ...(await startApp({ ...store(), clock }, { platform, ...metadata })) };
  }

  describe('plan', () => {
    @Injectable()
    class Plans {
      byUser = new Map();
      find = async (user) => this.byUser.get(user);
    }
    async function startWithPlans() {
      const plan = (req, ctx) => ctx.get(Plans).find(req.user.id);
      const limit = TokenBucket({ name: 'quota', capacity: 2, rate: 2, per: '1d', key: (req) => req.user.id, plan });
      const started = await start({ ...route(UseGuards(AuthGuard), limit), providers: [Plans] });
      return { ...started, plans: started.app.get(Plans).byUser };
    }

    test('an upgrade helps on the next request', async () => {
      const { request, statuses, plans } = await startWithPlans();
      expect(await statuses(3, '/', { user: 'ada' })).toEqual([200, 200, 429]);
      plans.set('ada', { capacity: '1000', rate: 1000, title: 'Pro' });
      expect(await request('/', { user: 'ada' })).toMatchObject({
        status: 200,
        headers: { ratelimit: '"quota";r=997;t=87', 'ratelimit-policy': '"quota";q=1000;w=86400' },
      });
      expect(await statuses(3, '/', { user: 'bob' })).toEqual([200, 200, 429]);
    });

    test.each([
      { capacity: NaN, rate: 1 },
      { capacity: 5 },
      { capacity: 5, rate: 1, per: 60 },
      { capacity: 5, rate: 1, period: '1d' },
      'pro',
      false,
    ])('%j is a server error that names the limit', async (bad) => {
      const { statuses, plans } = await startWithPlans();
      plans.set('ada', bad);
      expect(await statuses(1, '/', { user: 'ada' })).toEqual([500]);
      expect(logs.at(-1)).toMatchObject({
        level: 'error',
        text: expect.stringContaining('The plan of rate limit "quota"'),
      });
    });
  });

  describe('count', () => {
    async function startLogin(options) {
      const login = { reached: 0, gate: Promise.resolve() };
      const limit = tokenBucket({ name: 'login', key: () => 'ada', ...daily(5, options) });
      @Controller()
      class Login {
        @Get()
        @TokenBucket(limit)
        async login(@Query('password') password) {
          login.reached++;
          await login.gate;
          if (password !== 'right') throw new UnauthorizedException();
        }
      }
      const started = await start({ controllers: [Login] });
      return { ...started, login, left: async () => (await started.limiter.peek(limit, 'ada')).remaining };
    }

    test("'failures': successes are free, and of 20 wrong guesses at once 5 reach the handler", async () => {
      const { request, statuses, login } = await startLogin({ count: 'failures' });
      expect(new Set(await statuses(8, '/?password=right'))).toEqual(new Set([200]));
      const guesses = await atOnce(20, () => request('/?password=wrong'));
      expect([guesses.filter(({ status }) => status === 401).length, login.reached]).toEqual([5, 8 + 5]);
    });

    test("'successes': failures are free", async () => {
      const { statuses, left } = await startLogin({ count: 'successes' });
      await statuses(8, '/?password=wrong');
      await statuses(2, '/?password=right');
      expect(await left()).toBe(3);
    });

    test.each([
      ['failures', 'wrong', 4],
      ['failures', 'right', 5],
      ['successes', 'wrong', 5],
      ['successes', 'right', 4],
    ])("'%s': a client that leaves early, with the %s password, leaves %d", async (count, password, expected) => {
      const { request, login, left } = await startLogin({ count });
      let open;
      login.gate = new Promise((resolve) => (open = resolve));
      const controller = new AbortController();
      const leaving = request(`/?password=${password}`, {}, { signal: controller.signal }).catch(() => {});
      await until(() => login.reached);
      controller.abort();
      await leaving;
      await request('/nowhere');
      open();
      await request('/nowhere');
      expect(await left()).toBe(expected);
    });

    test('blockFor keeps even the right password out, for that long', async () => {
      const { clock, request, statuses } = await startLogin({ count: 'failures', per: '1s', blockFor: '15m' });
      expect(await statuses(6, '/?password=wrong')).toEqual([401, 401, 401, 401, 401, 429]);
      clock.advance(14 * 60_000);
      expect((await request('/?password=right')).headers).toMatchObject({
        'retry-after': '60',
        ratelimit: '"login";r=0;t=60',
      });
      clock.advance(60_000);
      expect(await statuses(1, '/?password=right')).toEqual([200]);
    });
  });

  test('a dry run never refuses, holds or fails a request, and reports what it would do', async () => {
    const { statuses, limiter } = await start(
      route(
        LeakyBucket(daily(2, { name: 'trial', dryRun: true, maxWait: '9d' })),
        TokenBucket(daily(1, { name: 'broken', dryRun: true, key: (req) => req.user.id })),
      ),
    );
    const events = recordEvents(limiter, 'decision');
    expect(await statuses(3, '/')).toEqual([200, 200, 200]);
    expect(events.map(({ allowed, delayMs }) => [allowed, delayMs])).toEqual([
      [true, 0],
      [true, 86_400_000],
      [false, 0],
    ]);
    expect(ourLogs().filter(({ level }) => level === 'error')).toMatchObject([
      { text: expect.stringContaining('"broken"') },
    ]);
  });

  describe('settle', () => {
    const tokens = tokenBucket({
      name: 'tokens',
      key: () => 'ada',
      skipIf: (req) => 'free' in req.query,
      ...daily(1000, { cost: 400 }),
    });
    @Controller()
    class Chat {
      @Get()
      @TokenBucket(daily(100))
      @TokenBucket({ ...tokens, count: 'successes' })
      async ask(@Query('used') used, @Query('fail') fail, @RateLimitUsage('tokens') usage: RateLimitUsage) {
        const after = await Promise.all(used.split(',').map((cost) => usage.settle(Number(cost))));
        if (fail) throw new UnauthorizedException();
        return { before: usage.decision.remaining, after: after[0].remaining };
      }
    }

    test.each([
      ['used=100', { before: 600, after: 900 }, 900],
      ['used=100,100', { before: 600, after: 900 }, 900],
      ['used=100,250', { before: 600, after: 900 }, 750],
      ['used=5000', { before: 600, after: 0 }, 0],
      ['used=700&fail=1', { statusCode: 401 }, 300],
      ['used=-1', { before: 600, after: 600 }, 600],
      ['used=100&free', { before: 1000, after: 1000 }, 1000],
    ])('?%s answers %j and leaves %d', async (query, body, left) => {
      const { request, limiter } = await start({ controllers: [Chat] });
      expect((await request(`/?${query}`)).body).toMatchObject(body);
      expect((await limiter.peek(tokens, 'ada')).remaining).toBe(left);
    });

    test.each(['tokens', undefined])('named %s, corrects the enforced limit and not a nearer dry run', async (name) => {
      @Controller()
      class Trial {
        @Get()
        @TokenBucket(tokens)
        @TokenBucket({ ...tokens, capacity: 500, dryRun: true })
        ask(@RateLimitUsage(name) usage: RateLimitUsage) {
          return usage.settle(100);
        }
      }
      const { request, limiter } = await start({ controllers: [Trial] });
      await request('/');
      expect((await limiter.peek(tokens, 'ada')).remaining).toBe(900);
    });

    test('belongs to its own request', async () => {
      const { request, limiter } = await start({ controllers: [Chat] });
      await inTurn(3, () => atOnce(2, (i) => request(`/?used=${10 + i}`)));
      expect((await limiter.peek(tokens, 'ada')).remaining).toBe(1000 - 63);
    });
  });
});
