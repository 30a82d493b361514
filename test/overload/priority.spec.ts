import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Headers, UseGuards } from '@nestjs/common';
import { ConcurrencyLimit, LeakyBucket, ManualClock, Priority, TokenBucket } from 'nestjs-buckets';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import { atOnce, inTurn, logs, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { gate } from '../support/slots.js';

const redis = sharedRedis();
const isPayer = (req) => req.user.id.startsWith('payer');
const shared = daily(3, { name: 'shared', reserved: 2 });

describe.each(['express', 'fastify'])('on %s', (platform) => {
  const start = (parts, options = {}) =>
    startApp({ ...redis.options(), clock: new ManualClock(), ...options }, { platform, ...parts });

  test.each([
    ['@Priority', [Priority(isPayer)], {}],
    ["the module's priority", [], { priority: (req) => (isPayer(req) ? '1' : undefined) }],
  ])('%s may read the user, and opens what is reserved', async (_, decorators, options) => {
    const { request } = await start(route(UseGuards(AuthGuard), TokenBucket(shared), ...decorators), options);
    const responses = await inTurn(5, (i) => request('/', { user: i < 2 ? 'free' : 'payer' }));
    expect(responses.map(({ status, headers }) => [status, /r=(\d+)/.exec(headers.ratelimit)![1]])).toEqual([
      [200, '0'],
      [429, '0'],
      [200, '1'],
      [200, '0'],
      [429, '0'],
    ]);
  });

  test("a method's priority comes before its class's, and that before the module's", async () => {
    @Controller()
    @Priority(0)
    @TokenBucket(shared)
    class Api {
      @Get('low') low() {}
      @Get('high') @Priority('1') high() {}
    }
    const { statuses } = await start({ controllers: [Api] }, { priority: 5 });
    expect([await statuses(2, '/low'), await statuses(3, '/high')]).toEqual([
      [200, 429],
      [200, 200, 429],
    ]);
  });

  test('requests that wait for a slot get it by priority, and maxQueue refuses one more', async () => {
    const [work, served] = [gate(), [] as string[]];
    @Controller()
    class Api {
      @Get()
      @UseGuards(AuthGuard)
      @Priority(isPayer)
      @ConcurrencyLimit({ name: 'slot', capacity: 1, maxWait: Infinity, maxQueue: 3, key: () => 'k' })
      call(@Headers('user') user) {
        served.push(user);
        return work.pass();
      }
    }
    const { request, limiter } = await start({ controllers: [Api] });
    const calls: Promise<unknown>[] = [];
    for (const user of ['first', 'free 1', 'free 2', 'payer']) {
      calls.push(request('/', { user }));
      await until(() => work.arrived === 1 && limiter.waiting('slot', 'k') === calls.length - 1);
    }
    expect((await request('/', { user: 'free 3' })).status).toBe(429);
    work.open();
    await Promise.all(calls);
    expect(served).toEqual(['first', 'payer', 'free 1', 'free 2']);
  });

  test('maxQueue bounds the requests that a leaky bucket holds', async () => {
    const limit = LeakyBucket({ name: 'held', capacity: 9, rate: 1, maxQueue: 2, key: () => 'k' });
    const { request, limiter } = await start(route(limit));
    await request('/');
    void atOnce(2, () => request('/')).catch(() => {});
    await until(() => limiter.waiting('held', 'k') === 2);
    expect([(await request('/')).status, (await limiter.peek('held', 'k')).used]).toEqual([429, 3]);
  });

  test('a priority that is no number is a server error that names its place', async () => {
    const { statuses } = await start(
      route(
        TokenBucket(shared),
        Priority(() => 'high'),
      ),
    );
    expect(await statuses(1, '/')).toEqual([500]);
    expect(logs.at(-1)!.text).toContain('@Priority on Shop.list: "priority" is \'high\'');
  });
});

test.each([
  [Priority('high'), /@Priority on Shop.list: "priority"/],
  [TokenBucket(daily(3, { reserved: 3 })), /"reserved" is 3.*below capacity/],
  [TokenBucket(daily(3, { maxQueue: -1 })), /"maxQueue" is -1/],
])('a mistake stops the boot (%#)', async (decorator, message) => {
  await expect(startApp({}, route(decorator))).rejects.toThrow(message);
});
