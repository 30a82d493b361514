import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { describe, expect, test } from '@jest/globals';
import { Catch, Controller, Get, Inject } from '@nestjs/common';
import { APP_FILTER, HttpAdapterHost } from '@nestjs/core';
import {
  concurrencyLimit,
  leakyBucket,
  ManualClock,
  RateLimitException,
  RateLimitService,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { daily, route } from '../support/app-parts.js';
import { atOnce, cleanUp, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';

const redis = sharedRedis();
const edge = tokenBucket({ name: 'edge', ...daily(2) });

describe.each(['express', 'fastify'])('the middleware on %s', (platform) => {
  function start(limits, metadata: any = route(), options = {}) {
    const configure = (app) => {
      metadata.configure?.(app);
      app.use(app.get(RateLimitService).middleware(...limits));
    };
    return startApp({ ...redis.options(), clock: new ManualClock(), ...options }, { platform, ...metadata, configure });
  }

  test("limits 404s, with the guard's 429", async () => {
    const refusals: any[] = [];
    const { statuses, request } = await start(['edge'], route(), {
      definitions: [edge],
      onRefused: (refusal) => refusals.push(refusal),
    });
    expect(await statuses(2, '/wp-admin')).toEqual([404, 404]);
    expect(await request('/wp-admin')).toMatchObject({
      status: 429,
      headers: { 'retry-after': '86400', ratelimit: '"edge";r=0;t=86400' },
      body: { statusCode: 429, message: 'Too Many Requests', retryAfter: 86_400 },
    });
    expect(refusals).toMatchObject([{ decision: { name: 'edge' } }]);
  });

  test('lets exactly the exempt paths pass, uncounted', async () => {
    const { limiter, statuses } = await start([edge]);
    limiter.exemptFromMiddleware('/health');
    expect(await statuses(3, '/health?full')).toEqual([404, 404, 404]);
    expect(await statuses(3, '/health/more')).toEqual([404, 404, 429]);
    expect(() => limiter.exemptFromMiddleware('health')).toThrow('whole paths');
  });

  test('takes a parameter in an exempt path for any one segment', async () => {
    const { limiter, statuses } = await start([edge]);
    limiter.exemptFromMiddleware('/:region/health');
    expect(await statuses(3, '/eu/health')).toEqual([404, 404, 404]);
    expect(await statuses(3, '/eu/west/health')).toEqual([404, 404, 429]);
  });

  test('does so outside a global prefix too', async () => {
    const { request } = await start([{ ...edge, capacity: 1 }], {
      ...route(),
      configure: (app) => app.setGlobalPrefix('api'),
    });
    await request('/api');
    expect(await request('/wp-admin')).toMatchObject({ status: 429, body: { retryAfter: 86_400 } });
  });

  test('refuses before the body has been sent', async () => {
    const { url, statuses } = await start([edge]);
    await statuses(2, '/');
    const upload = httpRequest(url, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'content-length': 5e6 },
    });
    cleanUp(() => upload.on('error', () => {}).destroy());
    upload.write('[');
    expect((await once(upload, 'response'))[0].statusCode).toBe(429);
  });

  test('shares one set of headers with the guard, and a limit that both have is charged once', async () => {
    const { request } = await start([edge], route(TokenBucket(daily(9))), { limits: [edge] });
    expect((await request('/')).headers).toMatchObject({
      ratelimit: '"edge";r=1;t=86400, "default";r=8;t=86400',
      'ratelimit-policy': '"edge";q=2;w=172800, "default";q=9;w=777600',
    });
  });

  test("counts the guard's addresses", async () => {
    const { statuses } = await start([edge], route(), { trustProxy: 1 });
    const from = (address) => statuses(3, '/', { 'x-forwarded-for': address });
    expect([await from('203.0.113.1'), await from('203.0.113.2')]).toEqual([
      [200, 200, 429],
      [200, 200, 429],
    ]);
  });

  test('runs callbacks, and can count failures alone', async () => {
    const { statuses } = await start([{ ...edge, count: 'failures', key: (req) => req.headers['x-api-key'] }]);
    const headers = { 'x-api-key': 'a' };
    expect([await statuses(3, '/', headers), await statuses(3, '/no', headers), await statuses(1, '/')]).toEqual([
      [200, 200, 200],
      [404, 404, 429],
      [200],
    ]);
  });

  test("hands its refusal to the app's global filter", async () => {
    @Catch(RateLimitException)
    class Teapot {
      constructor(@Inject(HttpAdapterHost) private readonly host) {}
      catch(_, host) {
        this.host.httpAdapter.reply(host.getArgByIndex(1), {}, 418);
      }
    }
    const { statuses } = await start([edge], { ...route(), providers: [{ provide: APP_FILTER, useClass: Teapot }] });
    expect(await statuses(3, '/')).toEqual([200, 200, 418]);
  });

  test('holds requests for a leaky bucket', async () => {
    const clock = new ManualClock();
    const held = route();
    const { request } = await start([leakyBucket({ name: 'even', capacity: 2, rate: 1 })], held, { clock });
    const statuses: number[] = [];
    const all = atOnce(3, async () => statuses.push((await request('/')).status));
    await until(() => statuses.length === 2);
    clock.advance(1000);
    await all;
    expect([statuses.sort(), held.served.length]).toEqual([[200, 200, 429], 2]);
  });

  test('keeps a slot until the handler has answered, though its client has left', async () => {
    let finish;
    @Controller()
    class Slow {
      @Get() work() {
        return new Promise((resolve) => (finish = resolve));
      }
    }
    const slot = concurrencyLimit({ name: 'slot', capacity: 1, key: () => 'all' });
    const { request, statuses, limiter } = await start([slot], { controllers: [Slow] });
    const controller = new AbortController();
    const leaving = request('/', {}, { signal: controller.signal }).catch(() => {});
    await until(() => finish);
    controller.abort();
    await leaving;
    expect(await statuses(2, '/')).toEqual([429, 429]);
    finish('done');
    await until(async () => (await limiter.peek(slot, 'all')).used === 0);
  });

  test('admits everything when the limits are off', async () => {
    expect(await (await start([edge], route(), { enabled: false })).statuses(3, '/')).toEqual([200, 200, 200]);
  });
});
