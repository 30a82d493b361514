import { request as httpRequest } from 'node:http';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { describe, expect, test } from '@jest/globals';
import { Catch, Controller, Get, HttpException, Inject, Post, Query, Res } from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import {
  LeakyBucket,
  ManualClock,
  RateLimitException,
  RateLimitGuard,
  RateLimitModule,
  RateLimitService,
  RateLimitUsage,
  SkipRateLimit,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { daily, route } from '../support/app-parts.js';
import { cleanUp, inTurn, ourLogs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

describe.each(['express', 'fastify'])('on %s', (platform) => {
  const start = (metadata, options = {}) =>
    startApp({ ...redis.options(), clock: new ManualClock(), ...options }, { platform, ...metadata });

  test('a page on another origin can read our headers, and those that the app exposes', async () => {
    const origin = { origin: 'https://example.com' };
    const exposed = async (configure) => {
      const { request } = await start({ ...route(TokenBucket(daily(1))), configure });
      return inTurn(2, async () => (await request('/', origin)).headers['access-control-expose-headers']);
    };
    expect(await exposed((app) => app.enableCors({ exposedHeaders: ['X-Own', 'ratelimit'] }))).toEqual([
      'X-Own, ratelimit, RateLimit-Policy',
      'X-Own, ratelimit, Retry-After, RateLimit-Policy',
    ]);
    expect((await exposed((app) => app.enableCors()))[1]).toBe('Retry-After, RateLimit, RateLimit-Policy');
    expect(await exposed(() => {})).toEqual([undefined, undefined]);
  });

  test("the app's own filter can send the headers of an exception that the app threw", async () => {
    @Controller()
    class Outbound {
      constructor(@Inject(RateLimitService) private readonly limiter) {}
      @Get() async call() {
        throw new RateLimitException(await this.limiter.adjust(tokenBucket({ name: 'partner', ...daily(1) }), 'k', 1));
      }
    }
    @Catch(RateLimitException)
    class OwnFilter {
      catch(exception, host) {
        const response = host.switchToHttp().getResponse();
        for (const [name, value] of Object.entries(exception.headers)) response.header(name, value);
        response.status(exception.getStatus()).send('Slow down');
      }
    }
    const { request } = await start({
      controllers: [Outbound],
      providers: [{ provide: APP_FILTER, useClass: OwnFilter }],
    });
    expect(await request('/')).toMatchObject({ status: 429, body: 'Slow down', headers: { 'retry-after': '86400' } });
  });

  test('a plan of 0 refuses with no Retry-After, and one of Infinity admits', async () => {
    const { request, statuses } = await start(
      route(TokenBucket(daily(1, { plan: (req) => ({ capacity: Number(req.query.capacity) }) }))),
    );
    const { status, headers } = await request('/?capacity=0');
    expect([status, headers['retry-after']]).toEqual([429, undefined]);
    expect(await statuses(3, '/?capacity=Infinity')).toEqual([200, 200, 200]);
  });

  describe('a charge', () => {
    const tokens = tokenBucket({ name: 'tokens', key: () => 'k', count: 'successes', ...daily(10_000, { cost: 100 }) });
    @Controller()
    @TokenBucket(tokens)
    class Chat {
      stream: any;
      @Get() async ask(@Query('status') status, @RateLimitUsage() usage) {
        await usage.settle(9000);
        throw new HttpException('', Number(status));
      }
      @Get('cut') cut(@RateLimitUsage() usage) {
        void usage.settle(undefined);
      }
      @Get('stream') open(@Query('status') status, @Res() res, @RateLimitUsage() usage) {
        this.stream = { response: res.raw ?? res, usage };
        this.stream.response.writeHead(Number(status)).write('first');
      }
    }
    async function startChat() {
      const app = await start({ controllers: [Chat] }, { headers: 'both' });
      return { ...app, chat: app.app.get(Chat), used: async () => (await app.limiter.peek(tokens, 'k')).used };
    }

    test.each([200, 422])('that was settled stands after a %d, and the headers show it', async (status) => {
      const { request, used } = await startChat();
      const { headers } = await request(`/?status=${status}`);
      expect([headers.ratelimit, headers['x-ratelimit-remaining'], await used()]).toEqual([
        '"tokens";r=1000;t=86400',
        '1000',
        9000,
      ]);
    });

    test('stays at its estimate, with a log line, if settle gets no cost', async () => {
      const { statuses, used } = await startChat();
      expect([await statuses(1, '/cut'), await used()]).toEqual([[200], 100]);
      expect(ourLogs()).toMatchObject([{ level: 'error', text: expect.stringContaining('settle got undefined') }]);
    });

    test('is refunded as soon as the status is sent, and can still be settled after that', async () => {
      const { url, chat, used } = await startChat();
      await fetch(`${url}/stream?status=500`);
      expect(await used()).toBe(0);
      await chat.stream.usage.settle(7);
      chat.stream.response.end();
      expect(await used()).toBe(7);
    });
  });

  test.each(['overrideGuard', 'overrideProvider'])(
    '%s lifts every limit, and @RateLimitUsage still works',
    async (override) => {
      @Controller()
      class Chat {
        @Get('plain') plain() {}
        @Get('own') @SkipRateLimit() @TokenBucket(daily(1, { key: (req) => req.user.id })) ask(
          @RateLimitUsage() usage,
        ) {
          return usage.settle(5);
        }
      }
      const imports = [RateLimitModule.forRoot({ limits: [tokenBucket({ name: 'app', ...daily(1) })] })];
      const builder = Test.createTestingModule({ imports, controllers: [Chat] });
      const module = await builder[override](RateLimitGuard)
        .useValue({ canActivate: () => true })
        .compile();
      const app = module.createNestApplication(...(platform === 'fastify' ? [new FastifyAdapter()] : []), {
        forceCloseConnections: true,
      });
      cleanUp(() => app.close());
      await app.listen(0, '127.0.0.1');
      const url = await app.getUrl();
      expect(await inTurn(4, async (i) => (await fetch(`${url}/${i < 2 ? 'plain' : 'own'}`)).status)).toEqual([
        200, 200, 200, 200,
      ]);
    },
  );

  test('held requests give up their places and their bodies as soon as their clients leave', async () => {
    const bodies: WeakRef<object>[] = [];
    const skipIf = (req) => (bodies.push(new WeakRef(req.body)), false);
    let served = 0;
    @Controller()
    class Uploads {
      @Post()
      @LeakyBucket({ name: 'uploads', capacity: 6, rate: 1, key: (req) => req.method && 'k', skipIf })
      upload() {
        served++;
      }
    }
    const clock = new ManualClock();
    const { app, url, limiter } = await start({ controllers: [Uploads] }, { clock });
    const [decisions, pass] = [recordEvents(limiter, 'decision'), timeKeeper(clock, app)];
    const post = async () => {
      const before = decisions.length;
      const client = httpRequest(url, {
        method: 'POST',
        agent: false,
        headers: { 'content-type': 'application/json' },
      });
      client.on('error', () => {}).end(JSON.stringify({ text: 'x'.repeat(90_000) }));
      await until(() => decisions.length > before);
      await pass();
      return client;
    };
    await post();
    const leaving = await inTurn(4, post);
    const left = bodies.splice(0).slice(2);
    await post();
    expect([served, left.length, (await limiter.peek('uploads', 'k')).used]).toEqual([1, 8, 6]);

    for (const client of leaving) client.destroy();
    await until(async () => (await limiter.peek('uploads', 'k')).used === 2);
    await until(() => (collectGarbage(), left.every((body) => !body.deref())), 3000);
    await pass(5000, 500);
    expect(served).toBe(2);
  });
});
