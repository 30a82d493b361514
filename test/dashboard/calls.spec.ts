import { describe, expect, test } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { ManualClock, RateLimit, RateLimitService, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { route } from '../support/app-parts.js';
import { BODIES, calls, startDashboard } from '../support/dashboard.js';
import { atOnce, bothStores, inTurn, ourLogs, ownRedis, sharedRedis } from '../support/harness.js';

const redis = sharedRedis();

describe.each(bothStores(redis))('on %s', (_, store) => {
  const start = (options = {}, more = {}) =>
    startDashboard({ options: { ...store(), clock: new ManualClock(), ...options }, ...more });

  test('the overview has the limits, their traffic and the overrides', async () => {
    const { limiter, call } = await start();
    await inTurn(12, () => limiter.consume('calls', 'acme'));
    await limiter.override('calls', { capacity: Infinity }, { key: 'acme', note: 'ticket 481' });
    await limiter.override('logins', { scale: 2 }, { for: '1h' });
    const { health, limits, traffic, overrides } = await call('overview');
    expect(health).toEqual({
      enabled: true,
      store: 'redis' in store() ? 'redis' : 'memory',
      status: 'up',
      shedLoad: false,
    });
    expect(limits).toMatchObject([{ name: 'calls', kind: 'quota', capacity: 10, per: 'month' }, { name: 'logins' }]);
    expect(traffic).toMatchObject([
      { name: 'calls', admitted: [...Array(59).fill(0), 10], refused: [...Array(59).fill(0), 2] },
    ]);
    expect(overrides).toMatchObject({
      total: 2,
      items: [
        { name: 'logins', scale: 2 },
        { name: 'calls', capacity: null, key: 'acme', note: 'ticket 481' },
      ],
    });
  });

  test('a search says whether an unblock will help', async () => {
    const { limiter, call } = await start();
    await inTurn(3, () => limiter.consume('logins', 'ann'));
    await limiter.consume('calls', 'ann', 4);
    await call('block', { name: 'calls', key: 'ann', for: '1d' });
    expect(await call('inspect', { key: 'ann' })).toMatchObject([
      { name: 'calls', reason: 'blocked', blockedMs: 86_400_000, used: 4, hasRoom: true },
      { name: 'logins', reason: 'blocked', blockedMs: 900_000, used: 2, hasRoom: false },
    ]);
    await call('unblock', { name: 'calls', key: 'ann' });
    await call('reset', { name: 'logins', key: 'ann' });
    expect(await call('inspect', { key: 'ann' })).toMatchObject([
      { allowed: true, used: 4 },
      { allowed: true, used: 0 },
    ]);
  });

  test('a customer whose key is hidden is listed, found and changed by their id', async () => {
    const { limiter, call } = await start();
    await inTurn(3, () => limiter.consume('logins', 'ann'));
    const { ranking } = await call('callers', { name: 'logins' });
    expect(JSON.stringify(ranking)).not.toContain('"ann"');
    const [{ id }] = ranking.blocked.items;
    expect(await call('inspect', { id })).toContainEqual(expect.objectContaining({ name: 'logins', used: 2 }));
    await call('override', { name: 'logins', id, numbers: { capacity: 'Infinity' } });
    await call('unblock', { name: 'logins', id });
    expect((await limiter.consume('logins', 'ann')).allowed).toBe(true);
    expect((await call('callers', { name: 'logins' })).ranking.blocked.total).toBe(0);
  });

  test('a limit that counts addresses is offered only for an address, and a dry run hides no enforced limit', async () => {
    const byAddress = slidingWindow({ name: 'app', capacity: 5, per: '1m' });
    const { call, request } = await start(
      { limits: [{ ...byAddress, dryRun: true, capacity: 1 }, byAddress] },
      route(),
    );
    await request('/');
    const namesFor = async (key) => (await call('inspect', { key })).map(({ name }) => name).sort();
    expect(await namesFor('acme')).toEqual(['calls', 'logins']);
    expect(await namesFor('127.0.0.1')).toEqual(['app', 'calls', 'logins']);
    const { limits, traffic } = await call('overview');
    expect([limits.filter(({ name }) => name === 'app'), traffic]).toMatchObject([
      [{ capacity: 5 }],
      [{ name: 'app' }],
    ]);
  });
});

test("onChange gets each change with the admin's request, and a failure of it is logged", async () => {
  const log: any[] = [];
  const onChange = async ({ req, ...change }, { get }) => {
    log.push({ admin: req.admin, status: get(RateLimitService).status, ...change });
    if (change.action === 'resetAll') throw new Error('The log is full');
  };
  const { call, post } = await startDashboard({ dashboard: { onChange } });
  for (const name of ['inspect', 'block', 'unblock', 'reset', 'resetAll']) await call(name);
  await call('override', { ...BODIES.override, for: '7d', note: 'ticket 481' });
  const [override] = (await call('overview')).overrides.items;
  await call('clearOverride', { ...override, key: 'someone else' });
  await post('block', { name: 'unknown', key: 'acme', for: '1h' });
  const common = { admin: 'ada', status: 'up', name: 'calls' };
  expect(log).toEqual([
    { ...common, action: 'block', key: 'acme', for: '1h' },
    { ...common, action: 'unblock', key: 'acme' },
    { ...common, action: 'reset', key: 'acme' },
    { ...common, action: 'resetAll' },
    { ...common, action: 'override', key: 'acme', numbers: { capacity: 20 }, for: '7d', note: 'ticket 481' },
    { ...common, action: 'clearOverride', key: 'acme', id: expect.anything() },
  ]);
  expect(ourLogs()).toContainEqual(expect.objectContaining({ text: expect.stringContaining('The log is full') }));
});

test('a search knows that some requests cost more than the usual one', async () => {
  @Controller()
  class Shop {
    @Get('a') @RateLimit('calls', { cost: 4 }) a() {}
    @Get('b') @RateLimit('logins', { cost: () => 2 }) b() {}
  }
  const { call, limiter } = await startDashboard({ controllers: [Shop] });
  await limiter.consume('calls', 'acme', 8);
  expect(limiter.limits()).toMatchObject([{ largestCost: 4 }, { largestCost: Infinity }]);
  expect((await call('inspect'))[0]).toMatchObject({ allowed: true, remaining: 2, limit: { largestCost: 4 } });
});

test('bad input gets a 400 that says what is wrong, and no override is wider than it was meant', async () => {
  const { post, limiter } = await startDashboard();
  const numbers = { capacity: 0 };
  const cases: [string, unknown, string][] = [
    ['override', { name: 'calls', numbers }, '"key"'],
    ['override', { name: 'calls', numbers, key: null, everyone: true }, '"key"'],
    ['override', { name: 'calls', key: 'a', numbers: { capacity: -1 } }, 'a number of 0 or more'],
    ['override', { name: 'calls', key: 'a', numbers: [] }, '"numbers"'],
    ['override', { name: 'calls', key: 'a', numbers, note: 'x'.repeat(501) }, 'note'],
    ['block', { name: 'call', key: 'a', for: '1h' }, 'nearest names are: calls'],
    ['block', { name: 'calls', key: 'a', for: '5' }, 'no unit'],
    ['inspect', { key: { toString: 'a' } }, '"key"'],
    ['inspect', { id: 'made up' }, 'id'],
    ['inspect', [], 'JSON object'],
    ['callers', { name: 'unknown' }, 'No limit is named'],
    ['clearOverride', { name: 'calls' }, '"setAt"'],
  ];
  for (const [name, body, message] of cases) {
    expect(await post(name, body)).toMatchObject({ status: 400, body: { error: expect.stringContaining(message) } });
  }
  expect(limiter.overrides()).toEqual([]);
});

test('the overview has only the first 50 overrides, with those for everyone first', async () => {
  const { limiter, call } = await startDashboard();
  await limiter.override('calls', { scale: 2 });
  await atOnce(60, (key) => limiter.override('calls', { capacity: 5 }, { key }));
  const { items, total } = (await call('overview')).overrides;
  expect([items.length, total, items[0].scale]).toEqual([50, 61, 2]);
});

test('while Redis is down, the page loads, a search is marked, and the rest says why it fails', async () => {
  const server = await ownRedis();
  const definitions = [calls, tokenBucket({ name: 'other', capacity: 1, rate: 1 })];
  const { limiter, call, post } = await startDashboard({ options: { redis: server.url, definitions } });
  await limiter.consume('calls', 'acme');
  await server.kill();
  await limiter.consume('calls', 'acme');
  const error = expect.stringContaining('Redis, which keeps the counts, is not answering');
  expect(await call('overview')).toMatchObject({ health: { status: 'degraded' }, trafficError: error });
  expect(await call('inspect')).toMatchObject([{ degraded: true }, { degraded: true }]);
  for (const name of ['callers', 'block', 'unblock', 'reset', 'resetAll', 'override']) {
    expect([name, await post(name)]).toMatchObject([name, { status: 503, body: { error } }]);
  }
});
