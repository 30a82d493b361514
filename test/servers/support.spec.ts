import { randomUUID } from 'node:crypto';
import { inspect } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { Cluster } from 'ioredis';
import {
  callerId,
  concurrencyLimit,
  ipKey,
  leakyBucket,
  ManualClock,
  quota,
  slidingWindow,
  tokenBucket,
} from 'nestjs-buckets';
import { route } from '../support/app-parts.js';
import { addressOf } from '../support/deployments.js';
import { atOnce, bothStores, inTurn, recordEvents, sharedRedis, startApp, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startCluster } from '../support/redis-server.mjs';
import { gate } from '../support/slots.js';

const redis = sharedRedis();
let nodes;
beforeAll(async () => {
  nodes = await startCluster();
});
afterAll(() => Promise.all(nodes.map((node) => node.stop())));
const cluster = () => ({ redis: new Cluster([addressOf(nodes[0])], { lazyConnect: true }), prefix: randomUUID() });

const [MINUTE, HOUR] = [60_000, 3_600_000];
const NOON = Date.parse('2026-03-28T12:00:00Z');
const daily = (name, more = {}) => tokenBucket({ name, capacity: 10, rate: 1, per: '1d', ...more });
const KINDS = [
  daily('token', { showKeys: true }),
  leakyBucket({ name: 'leaky', capacity: 10, rate: 1, per: '1d', maxWait: Infinity, showKeys: true }),
  slidingWindow({ name: 'window', capacity: 10, per: '1d', showKeys: true }),
  quota({ name: 'quota', capacity: 10, per: 'day', showKeys: true }),
];

async function list(limiter, limit) {
  const callers: any[] = [];
  for await (const caller of limiter.callers(limit)) callers.push(caller);
  return callers.sort((a, b) => a.used - b.used);
}

@Controller()
class Shop {
  @Get('a') a() {}
  @Get('b') b() {}
}
const perHandler = daily('each', { capacity: 2, perHandler: true, showKeys: true });

describe.each([...bothStores(redis), ['a Cluster', cluster] as const])('in %s', (_, store) => {
  async function start(definitions, more = {}) {
    const clock = new ManualClock(NOON);
    return { clock, ...(await startService({ ...store(), clock, definitions, ...more })) };
  }

  test('inspect explains every kind, and callers lists it', async () => {
    const slots = concurrencyLimit({ name: 'slots', capacity: 10, showKeys: true });
    const { limiter } = await start([...KINDS, slots]);
    const work = gate();
    const running = limiter.run({ limit: slots, key: 'ann', cost: 10 }, work.pass);
    for (const limit of KINDS) await limiter.consume(limit, 'ann', 10);
    for (const limit of KINDS) await limiter.consume(limit, 'bob', 3);
    await work.reached();

    const entries = await limiter.inspect('ann');
    expect(entries.map(({ name, kind }) => `${name} ${kind}`)).toEqual(
      limiter.limits().map(({ name, kind }) => `${name} ${kind}`),
    );
    for (const entry of entries) {
      expect(entry).toMatchObject({ key: 'ann', used: 10, capacity: 10, remaining: 0, blockedMs: 0, overrides: [] });
      expect(entry).toMatchObject({ allowed: false, reason: 'exhausted', degraded: false });
    }
    expect(entries.slice(0, 4).map(({ retryAfterMs }) => retryAfterMs! / HOUR)).toEqual([24, 24, 24, 12]);
    for (const { name } of KINDS) {
      expect(await list(limiter, name)).toMatchObject([
        { name, key: 'bob', used: 3, remaining: 7 },
        { name, key: 'ann', used: 10, remaining: 0 },
      ]);
    }
    expect(await list(limiter, slots)).toMatchObject([{ key: 'ann', used: 10 }]);
    work.open();
    await running;
    expect(await list(limiter, slots)).toEqual([]);
  });

  test.each(KINDS)('unblock lifts a block of a $name, and keeps the use', async (limit) => {
    const { limiter } = await start([limit]);
    await limiter.consume(limit, 'ann', 9);
    await limiter.block(limit, 'ann', '1h');
    expect((await limiter.consume(limit, 'ann')).reason).toBe('blocked');
    expect(await list(limiter, limit)).toMatchObject([{ used: 9, blockedMs: HOUR }]);

    expect(await inTurn(2, () => limiter.unblock(limit, 'ann'))).toEqual([true, false]);
    expect(await limiter.consume(limit, 'ann')).toMatchObject({ allowed: true, used: 10 });
  });

  test('an unblock serves the calls that wait for the end of the block', async () => {
    const { limiter } = await start([daily('api')]);
    await limiter.block('api', 'ann', '10s');
    const waiting = limiter.acquire('api', 'ann');
    await until(() => limiter.waiting('api', 'ann') === 1);
    await limiter.unblock('api', 'ann');
    expect(await waiting).toMatchObject({ allowed: true, delayMs: 0 });
  });

  test('without showKeys no key is shown, and an id works wherever a key does', async () => {
    const { limiter } = await start([daily('api')]);
    const events = recordEvents(limiter, 'change');
    await limiter.consume('api', 'secret', 4);
    const [caller] = await list(limiter, 'api');
    const id = callerId(JSON.parse(JSON.stringify(caller)).id);

    expect((await limiter.consume('api', id)).used).toBe(5);
    await limiter.override('api', { capacity: 50 }, { key: id });
    expect(await limiter.peek('api', 'secret')).toMatchObject({ used: 5, capacity: 50 });
    // A client who sends the text of an id as their key is somebody else.
    expect((await limiter.peek('api', String(id))).used).toBe(0);

    const shown = [caller, await limiter.inspect(id), limiter.overrides(), events];
    expect(inspect(shown, { depth: 9 })).not.toContain('secret');
    expect(await limiter.reset('api', limiter.overrides()[0].id!)).toBe(true);
    await expect(limiter.peek('api', callerId('x'.repeat(20)))).rejects.toThrow(/id is not from this store/);
  });

  test('keys stay text, and one of over 256 characters is not shown', async () => {
    const { limiter } = await start([KINDS[0]]);
    const keys = [
      '<b>"a b"\n\0é😀',
      '{#brace',
      '12 34',
      'x'.repeat(256),
      42,
      ipKey('::ffff:192.0.2.1'),
      'x'.repeat(257),
    ];
    await atOnce(keys.length, (i) => limiter.consume('token', keys[i], i + 1));
    const callers = await list(limiter, 'token');
    expect(callers.map(({ key }) => key)).toEqual([...keys.slice(0, 4), '42', '192.0.2.1', undefined]);
    expect(await limiter.inspect(callerId(String(callers[0].id)))).toMatchObject([{ key: keys[0], used: 1 }]);
  });

  test('a key is shown until the last moment of its state, however long that is', async () => {
    const { limiter, clock } = await start([KINDS[0]]);
    const blocksMs = [1, 15_999, 16_001, HOUR, 40 * 24 * HOUR, 250 * 365 * 24 * HOUR];
    for (const ms of blocksMs) await limiter.block('token', `for ${ms}`, `${ms}ms`);

    for (const [i, ms] of blocksMs.entries()) {
      clock.advance(NOON + ms - 1 - clock.now());
      const keys = (await list(limiter, 'token')).map(({ key }) => key);
      expect(new Set(keys)).toEqual(new Set(blocksMs.slice(i).map((left) => `for ${left}`)));
    }
  });

  test('resetAll forgets every caller of one limit, and their histories of blocks', async () => {
    const login = daily('login', { capacity: 1, per: '1m', blockFor: ['1m', '1h'] });
    const { limiter, clock } = await start([login, daily('other')]);
    await inTurn(2, () => limiter.consume(login, 'returns'));
    clock.advance(2 * MINUTE);
    await atOnce(1200, (key) => limiter.consume(login, key));
    await limiter.consume('other', 1);
    expect(new Set((await list(limiter, login)).map(({ id }) => String(id))).size).toBe(1200);

    expect(await limiter.resetAll(login)).toBe(1201);
    expect(await list(limiter, login)).toEqual([]);
    expect(await list(limiter, 'other')).toHaveLength(1);
    const [, refused] = await inTurn(2, () => limiter.consume(login, 'returns'));
    expect(refused.retryAfterMs).toBe(MINUTE);
  });

  test('the numbers of a plan that needs a request are never guessed', async () => {
    const limit = slidingWindow({ name: 'api', capacity: 10, per: '1m', plan: () => undefined });
    const { limiter, clock } = await start([limit]);
    const pro = { ...limit, capacity: 100, per: '1h' };
    await limiter.consume(pro, 'ann', 50);
    clock.advance(10 * MINUTE);

    await expect(limiter.peek('api', 'ann')).rejects.toThrow(/"plan".*"planByKey"/);
    await expect(limiter.peek(limit, 'ann')).rejects.toThrow(TypeError);
    expect((await limiter.peek(pro, 'ann')).remaining).toBe(50);
    const [entry] = await limiter.inspect('ann');
    expect(entry).toMatchObject({ used: 50, unknownPlan: expect.stringContaining('planByKey') });
    for (const state of [entry, ...(await list(limiter, limit))]) {
      expect(Object.keys(state).filter((field) => /capacity|remaining|allowed|After/.test(field))).toEqual([]);
    }

    await limiter.override(limit, { capacity: 60 }, { key: 'ann' });
    expect(await limiter.inspect('ann')).toMatchObject([{ used: 50, capacity: 60, remaining: 10, allowed: true }]);
    await limiter.block(limit, 'bob', '1m');
    expect(await limiter.inspect('bob')).toMatchObject([{ allowed: false, reason: 'blocked', blockedMs: MINUTE }]);
  });

  test('inspect calls planByKey, and goes on if that fails', async () => {
    const planByKey = (key) => ({ ann: { capacity: 100 } })[key] ?? Promise.reject(new Error(`no plan for ${key}`));
    const planned = (name, showKeys) => quota({ name, capacity: 10, per: 'day', planByKey, showKeys });
    const { limiter } = await start([planned('shown', true), planned('hidden', false)]);
    await limiter.consumeAll(['shown', 'hidden'].map((limit) => ({ limit, key: 'ann', cost: 50 })));

    expect(await limiter.inspect('ann')).toMatchObject([{ remaining: 50 }, { remaining: 50 }]);
    expect((await limiter.inspect('bob'))[0].unknownPlan).toContain('no plan for bob');
    const id = callerId(String((await list(limiter, 'hidden'))[0].id));
    expect(await limiter.inspect(id, ['hidden'])).toMatchObject([{ unknownPlan: expect.any(String) }]);
    const [hidden, shown] = await limiter.inspect(id, ['hidden', 'shown']);
    expect([hidden.capacity, hidden.key, hidden.id.key, shown.key]).toEqual([100, undefined, undefined, 'ann']);
    await expect(limiter.consume('hidden', id)).rejects.toThrow(/"planByKey" needs the key/);
  });

  test('each override has its note, and is cleared alone', async () => {
    const { limiter } = await start([KINDS[0]]);
    await limiter.override('token', { capacity: 50 }, { key: 'ann', note: 'contract' });
    await limiter.override('token', { capacity: 500 }, { key: 'ann', for: '7d', note: ' ticket <481> ' });
    await limiter.override('token', { scale: 0.5 }, { note: '' });
    const [{ override, overrides, capacity }] = await limiter.inspect('ann');
    expect(overrides.map(({ note }) => note)).toEqual(['ticket <481>', 'contract', undefined]);
    expect([capacity, override]).toMatchObject([250, { key: 'ann', capacity: 500, setAt: expect.any(Date) }]);

    const sent = JSON.parse(JSON.stringify(override));
    expect(await inTurn(2, () => limiter.clearOverride(sent))).toEqual([true, false]);
    expect((await limiter.peek('token', 'ann')).capacity).toBe(25);

    await limiter.override('token', { capacity: 70 }, { key: 'ann' });
    expect(await limiter.clearOverride(overrides[1])).toBe(false);
    expect(limiter.overrides()).toHaveLength(2);
    await expect(limiter.override('token', { scale: 1 }, { note: 'x'.repeat(501) })).rejects.toThrow(/"note".*500/s);
  });

  test.each([{}, { for: '1h' }])('an address gets one override in a limit with a key, with %j', async (terms) => {
    const { limiter } = await start([daily('api', { key: (req) => req.user })]);
    const capacities = async () => [
      (await limiter.peek('api', ipKey('192.0.2.1'))).capacity,
      (await limiter.consume('api', '192.0.2.1', 0)).capacity,
    ];
    await limiter.override('api', { capacity: 50 }, { key: '192.0.2.1', ...terms });
    expect([await capacities(), limiter.overrides().length]).toEqual([[50, 50], 1]);

    await limiter.consume('api', ipKey('192.0.2.1'));
    const [{ override }] = await limiter.inspect('192.0.2.1');
    expect(await limiter.clearOverride(override!)).toBe(true);
    expect([await capacities(), limiter.overrides()]).toEqual([[10, 10], []]);

    await limiter.override('api', { capacity: 50 }, { key: '192.0.2.1', ...terms });
    await limiter.override('api', { capacity: 70 }, { key: limiter.overrides()[0].id, ...terms });
    expect([await capacities(), limiter.overrides().length]).toEqual([[50, 70], 2]);
  });

  test('each change is an event', async () => {
    const { limiter } = await start([daily('api')]);
    const events = recordEvents(limiter, 'change');
    await limiter.block('api', 'ann', '1h');
    await limiter.unblock('api', 'ann');
    await limiter.reset('api', 'ann');
    await limiter.consume('api', 'bob');
    await limiter.resetAll('api');
    await limiter.override('api', { capacity: 5 }, { key: 'ann', note: 'why' });
    await limiter.clearOverride(limiter.overrides()[0]);
    await limiter.clearOverride('api');

    const [{ id }] = await limiter.inspect('ann');
    expect(events).toMatchObject([
      { action: 'block', name: 'api', id, durationMs: HOUR },
      { action: 'unblock', id, changed: true },
      { action: 'reset', id, changed: false },
      { action: 'resetAll', count: 1 },
      { action: 'override', id, override: { capacity: 5, note: 'why' } },
      { action: 'clearOverride', id, changed: true, override: { note: 'why' } },
      { action: 'clearOverride', id: undefined, changed: false },
    ]);
    expect(events.slice(0, 5).map(({ key }) => key)).toEqual(['ann', 'ann', 'ann', undefined, 'ann']);
  });

  test('a logged change does not show the key, even under showKeys', async () => {
    const { limiter } = await start([KINDS[0]]);
    const events = recordEvents(limiter, 'change');
    await limiter.override('token', { capacity: 5 }, { key: 'ann@example.com' });
    await limiter.clearOverride(events[0].override);
    expect(events[1]).toMatchObject({ changed: true });
    expect(JSON.stringify(events) + inspect(events, { depth: 9 })).not.toContain('ann@');
    expect(events[0].override.key).toBe('ann@example.com');
  });

  test('stats count an hour, by limit and minute', async () => {
    const trial = daily('api', { capacity: 1, dryRun: true });
    const { limiter, clock } = await start([daily('api'), daily('roomy')], { stats: 'true' });
    await inTurn(12, () => limiter.consume('api', 'ann'));
    clock.advance(59 * MINUTE);
    await limiter.consumeAll(['api', 'roomy'].map((limit) => ({ limit, key: 'ann' })));
    await limiter.acquire('api', 'ann').catch(() => {});
    await limiter.acquire('api', 'bob');
    await inTurn(3, () => limiter.consume(trial, 'ann'));

    const [api, ...others] = await limiter.stats();
    expect(api).toMatchObject({ name: 'api', dryRun: false, admitted: 11, refused: 4, minutes: { length: 60 } });
    expect(api.minutes[0]).toEqual({ at: new Date(NOON), admitted: 10, refused: 2 });
    expect(api.minutes[59]).toMatchObject({ admitted: 1, refused: 2 });
    expect(others).toMatchObject([
      { name: 'api', dryRun: true, admitted: 1, refused: 2 },
      { name: 'roomy', admitted: 0, refused: 0 },
    ]);
    clock.advance(MINUTE);
    expect((await limiter.stats())[0]).toMatchObject({ admitted: 1, refused: 2 });
  });

  test("under perHandler, each handler's count is shown", async () => {
    const { limiter, statuses } = await startApp({ ...store(), limits: [perHandler] }, { controllers: [Shop] });
    await statuses(3, '/a');
    await statuses(1, '/b');
    const expected = [
      { handler: 'Shop.b', key: '127.0.0.1', used: 1 },
      { handler: 'Shop.a', key: '127.0.0.1', used: 2 },
    ];
    expect(await list(limiter, 'each')).toMatchObject(expected);
    expect(await limiter.inspect('127.0.0.1')).toMatchObject(expected.toReversed());
    expect(limiter.limits()).toMatchObject([{ perHandler: true, showKeys: true, hasPlan: false, countsBy: 'address' }]);
    expect(await limiter.resetAll('each')).toBe(2);
  });
});

test('stats that are off say how to turn them on', async () => {
  const { limiter } = await startService();
  await expect(limiter.stats()).rejects.toThrow(/"stats: true"/);
  limiter.startStats();
  expect(await limiter.stats()).toEqual([]);
});

describe.each([['Redis', redis.options] as const, ['a Cluster', cluster] as const])('on %s', (_, store) => {
  test('a process with no controllers sees and undoes what another has counted', async () => {
    const prefix = `${randomUUID()}[é*]`;
    const options = () => ({ ...store(), prefix, stats: true });
    const web = await startApp({ ...options(), limits: [perHandler] }, { controllers: [Shop] });
    const { limiter } = await startService({ ...options(), definitions: [perHandler] });
    await web.statuses(3, '/a');
    await web.limiter.block('each', '127.0.0.1', '1h');

    expect(await limiter.inspect('127.0.0.1')).toContainEqual(expect.objectContaining({ used: 2, reason: 'blocked' }));
    expect(await limiter.unblock('each', '127.0.0.1')).toBe(true);
    expect(await web.statuses(1, '/b')).toEqual([200]);
    await web.app.close();
    expect((await list(limiter, 'each')).map(({ key }) => key)).toEqual(['127.0.0.1', '127.0.0.1']);
    expect(await limiter.stats()).toMatchObject([{ name: 'each', admitted: 3, refused: 1 }]);
    expect(await limiter.reset('each', '127.0.0.1')).toBe(true);
    expect(await list(limiter, 'each')).toEqual([]);
  });

  test('inspect and clearOverride know at once of an override that another process has set', async () => {
    const prefix = randomUUID();
    const options = () => ({ ...store(), prefix, timeout: '10s', definitions: [daily('api')] });
    const [one, other] = await atOnce(2, () => startService(options()));
    await one.limiter.override('api', { capacity: 0 }, { key: 'ann' });
    expect(await atOnce(2, () => other.limiter.inspect('ann'))).toMatchObject(Array(2).fill([{ allowed: false }]));

    await one.limiter.override('api', { capacity: 5 }, { key: 'ann' });
    expect(await other.limiter.clearOverride(one.limiter.overrides()[0])).toBe(true);
    expect(await one.limiter.inspect('ann')).toMatchObject([{ capacity: 10, overrides: [] }]);
  });

  test('clearOverride spares an override that another process has just put in its place', async () => {
    const prefix = randomUUID();
    const [one, other] = await atOnce(2, () => startService({ ...store(), prefix, definitions: [daily('api')] }));
    await one.limiter.override('api', { capacity: 1 });
    const [old] = one.limiter.overrides();
    await other.limiter.override('api', { capacity: 2 });

    expect(await one.limiter.clearOverride(old)).toBe(false);
    const { limiter } = await startService({ ...store(), prefix });
    expect(limiter.overrides()).toMatchObject([{ capacity: 2 }]);
  });
});

test('under a manual clock, a shown key does not expire in real time before its state', async () => {
  const options = redis.options();
  const limit = tokenBucket({ name: 'quick', capacity: 10, rate: 10, showKeys: true });
  const { limiter } = await startService({ ...options, clock: new ManualClock(NOON), definitions: [limit] });
  await limiter.consume(limit, 'ann');
  await list(limiter, limit);

  const [hash] = await redis.server.admin.keys(`${options.prefix}:{?}*:keys:*`);
  expect(await redis.server.admin.pttl(hash)).toBeGreaterThan(24 * HOUR);
});

test('only showKeys puts a key into Redis, once for many decisions, and for as long as the state needs', async () => {
  const options = redis.options();
  const limit = quota({ name: 'shown', capacity: 1000, per: 'year', showKeys: true });
  const { limiter } = await startApp({ ...options, definitions: [limit, daily('hidden')] }, route());
  const { admin } = redis.server;
  await limiter.consume('hidden', 'secret');
  await limiter.override('hidden', { capacity: 5 }, { key: 'secret' });
  await limiter.consume(limit, 'ann');
  await list(limiter, limit);

  const [hash, ...others] = await admin.keys(`${options.prefix}:{?}*:keys:*`);
  expect([await admin.hvals(hash), others]).toEqual([['ann'], []]);
  const [caller] = await admin.hkeys(hash);
  const [state] = await admin.keys(`${options.prefix}:{${caller}}*`);
  expect(await admin.pttl(hash)).toBeGreaterThan(await admin.pttl(state));
  expect(await admin.pttl(hash)).toBeLessThan(3 * 366 * 24 * HOUR + MINUTE);
  expect(JSON.stringify(await admin.hgetall(`${options.prefix}:{0}overrides`))).not.toContain('secret');

  await admin.del(hash);
  await inTurn(100, () => limiter.consume(limit, 'ann'));
  expect(await list(limiter, limit)).not.toMatchObject([{ key: 'ann' }]);
  await limiter.block(limit, 'ann', '2000d');
  expect(await list(limiter, limit)).toMatchObject([{ key: 'ann', used: 101 }]);
});
