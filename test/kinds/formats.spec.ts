// Two releases run side by side on these keys and bytes. If a test here must change, the format needs new keys.
import { describe, expect, test } from '@jest/globals';
import { concurrencyLimit, ManualClock, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { FORMATS } from '../../lib/store/redis/lua/kinds.js';
import { ourLogs, sharedRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';

const redis = sharedRedis();
const NOW = Date.parse('2026-01-31T12:00:00Z');
const MONTH_END = Date.parse('2026-02-01T00:00:00Z');

const monthly = quota({ name: 'api', capacity: 10, per: 'month' });
const slots = concurrencyLimit({ name: 'api', capacity: 3 });
const bucket = tokenBucket({ name: 'api', capacity: 10, rate: 1 });
const window = slidingWindow({ name: 'api', capacity: 10, per: '1m' });
const CALLER = '{bzTZCcmsL-2Fu6RT}';
const KEYS = {
  quota: `${CALLER}j35Vflq8-`,
  slots: `${CALLER}8VhC3bUCV`,
  claims: `${CALLER}8VhC3bUCV:q`,
  refunds: `${CALLER}YpXi-5uKp:r`,
  window: `${CALLER}SyDNGg48n`,
};

const doubles = (...numbers) => Buffer.from(Float64Array.from(numbers).buffer).toString('hex');
const quotaValue = (level, at, resetAt, blockedMs) => `c1${doubles(level, at, resetAt, blockedMs)}`;
const lease = (id, count, expiresAt, waiting = '00') => doubles(id, count, expiresAt) + waiting;
const slotsValue = (at, blockedMs, ...leases) => `d1${doubles(at, blockedMs)}0${leases.length}000000${leases.join('')}`;

const windowValue = (level, blockedMs, perMs, offsetMs, ...entries) =>
  `a1${doubles(level, NOW, blockedMs, perMs, offsetMs)}0${entries.length}00${doubles(...entries.flat())}`;

async function start() {
  const [clock, options, { admin }] = [new ManualClock(NOW), redis.options(), redis.server];
  const { limiter } = await startService({ ...options, clock });
  const read = async (key) => (await admin.getBuffer(`${options.prefix}:${key}`))?.toString('hex');
  const write = (key, hex) => admin.set(`${options.prefix}:${key}`, Buffer.from(hex, 'hex'));
  const keys = async () => (await redis.server.callerKeys(options.prefix)).map((key) => key.slice(37));
  return { clock, limiter, read, write, keys };
}

test('a quota is its level, the time, the end of its period and its block', async () => {
  const { limiter, read, keys } = await start();
  await limiter.consume(monthly, 'ann', 2.5);
  await limiter.block(monthly, 'ann', '1s');
  expect(await keys()).toEqual([KEYS.quota]);
  expect(await read(KEYS.quota)).toBe(quotaValue(2.5, NOW, MONTH_END, 1000));
});

test('a window is its level, the time, its block, its length, its offset, and an entry for each slice', async () => {
  const { limiter, clock, read, keys } = await start();
  const large = { ...window, capacity: 1000 };
  for (const ms of [100, 4900, 50]) await limiter.consume(large, 'ann', 2.5).then(() => clock.advance(ms));
  await limiter.block(window, 'ann', '1s');
  clock.advance(-5050);
  await limiter.peek(window, 'ann');
  expect(await keys()).toEqual([KEYS.window]);
  const entries = [
    [NOW, NOW + 100, 5],
    [NOW + 5000, NOW + 5000, 2.5],
  ];
  expect(await read(KEYS.window)).toBe(windowValue(7.5, 1000, 60_000, 5050, ...entries));
});

test('a small window keeps the slices that 0.3.0 stored, and adds an entry for each charge in the same format', async () => {
  const { limiter, read, write } = await start();
  const slices = [
    [NOW - 59_000, NOW - 58_900, 4],
    [NOW, NOW + 1, 3],
  ];
  await write(KEYS.window, windowValue(7, 0, 60_000, 2, ...slices));
  expect(await limiter.peek(window, 'ann', 4)).toMatchObject({ used: 7, retryAfterMs: 1098 });
  await limiter.consume(window, 'ann');
  expect(await read(KEYS.window)).toBe(windowValue(8, 0, 60_000, 2, ...slices, [NOW + 2, NOW + 2, 1]));
});

test('a concurrency limit is the time, its block, and its leases', async () => {
  const { limiter, read, keys } = await start();
  await limiter.run({ limit: slots, key: 'ann', cost: 2 }, async () => {
    const value = await read(KEYS.slots);
    const id = Buffer.from(value, 'hex').readDoubleLE(21);
    expect(value).toBe(slotsValue(NOW, 0, lease(id, 2, NOW + 14_000)));
    expect(await keys()).toEqual([KEYS.slots]);
  });
  expect(await keys()).toEqual([]);
});

test('the place in the queue that release 0.3.0 writes holds no slot, and stays for its owner', async () => {
  const { limiter, read, write } = await start();
  const theirs = slotsValue(NOW, 0, lease(7, 3, NOW + 1000, '01'), lease(8, 1, NOW + 14_000));
  await write(KEYS.slots, theirs);
  const used = await limiter.run({ limit: slots, key: 'ann', cost: 2 }, ([usage]) => usage.decision.used);
  expect([used, await read(KEYS.slots)]).toEqual([3, theirs]);
});

test('claims are the progress, and for each process its id, its wish, its share and its expiry', async () => {
  const { limiter, read, keys } = await start();
  await limiter.run({ limit: slots, key: 'ann', cost: 2 }, async () => {
    const leave = new AbortController();
    const waiting = limiter.run({ limit: slots, key: 'ann', cost: 3 }, () => {}, { signal: leave.signal, priority: 5 });
    const value = await until(() => read(KEYS.claims));
    const owner = Buffer.from(value, 'hex').readDoubleLE(9);
    expect(value).toBe(`91${doubles(0, owner, 5, 3, 3, Infinity, 0, NOW + 260)}`);
    leave.abort();
    await expect(waiting).rejects.toThrow('aborted');
  });
  expect(await keys()).toEqual([]);
});

test.each([
  ['cut short', `91${doubles(0, 7, 9, 3, 3, Infinity, 0)}`],
  ['of another format', `92${doubles(0, 7, 9, 3, 3, Infinity, 0, NOW + 100)}`],
  ['with no number', `91${doubles(NaN, 7, 9, NaN, 3, Infinity, 0, NOW + 100)}`],
  ['that would never end', `91${doubles(0, 7, 9, 3, 3, Infinity, 0, Infinity)}`],
])('claims %s hold up nobody', async (_, value) => {
  const { limiter, write, keys } = await start();
  await write(KEYS.claims, value);
  await limiter.run({ limit: slots, key: 'ann' }, () => {}, { maxWait: '0s' });
  expect(await keys()).toEqual([]);
});

test("a bucket's refund log is a count, its expiry, its paid span, and its refunds with the newest first", async () => {
  const { limiter, clock, read, keys } = await start();
  await limiter.consume(bucket, 'ann', 3);
  await limiter.run({ limit: bucket, key: 'ann', cost: 4 }, async ([usage]) => {
    await usage.settle(3);
    clock.advance(500);
    await usage.settle(1);
  });
  expect(await keys()).toContain(KEYS.refunds);
  const value = await read(KEYS.refunds);
  // Orders count this process's operations, so only their sequence is fixed.
  const [second, charge, first] = [42, 58, 82].map((offset) => Buffer.from(value, 'hex').readDoubleLE(offset));
  expect([charge < first, first < second]).toEqual([true, true]);
  const entries = doubles(2, NOW + 500, second, NOW, charge) + doubles(1, NOW, first, NOW, charge);
  expect(value).toBe(`b302${doubles(NOW + 7000, 0, 0)}${entries}`);
});

describe('a damaged value counts as missing', () => {
  const full = quotaValue(10, NOW, MONTH_END, 0);
  test.each([
    ['whole, for comparison', full, 10],
    ['empty', '', 1],
    ['cut short', full.slice(0, -2), 1],
    ['too long', `${full}00`, 1],
    ['in another format', `b2${full.slice(2)}`, 1],
    ['a level that is not a number', quotaValue(NaN, NOW, MONTH_END, 0), 1],
    ['a negative level', quotaValue(-5, NOW, MONTH_END, 0), 1],
    ['an endless level', quotaValue(Infinity, NOW, MONTH_END, 0), 1],
    ['no time', quotaValue(10, NaN, MONTH_END, 0), 1],
    ['an endless period', quotaValue(10, NOW, Infinity, 0), 1],
    ['a period of a thousand years', quotaValue(10, NOW, NOW + 3e13, 0), 1],
    ['an endless block', quotaValue(10, NOW, MONTH_END, Infinity), 1],
  ])('a quota: %s', async (_, value, used) => {
    const { limiter, read, write } = await start();
    await write(KEYS.quota, value);
    expect(await limiter.consume(monthly, 'ann')).toMatchObject({ allowed: used === 1, used, degraded: false });
    expect(await read(KEYS.quota)).toBe(quotaValue(used, NOW, MONTH_END, 0));
    expect(ourLogs()).toEqual([]);
  });

  const entry = [NOW - 10, NOW - 5, 4];
  test.each([
    ['whole, for comparison', windowValue(4, 0, 60_000, 0, entry), 5],
    ['cut short', windowValue(4, 0, 60_000, 0, entry).slice(0, -2), 1],
    ['in another format', `a2${windowValue(4, 0, 60_000, 0, entry).slice(2)}`, 1],
    ['a level that is not a number', windowValue(NaN, 0, 60_000, 0, entry), 1],
    ['an endless length', windowValue(4, 0, Infinity, 0, entry), 1],
    ['a negative offset', windowValue(4, 0, 60_000, -1e9, entry), 1],
    ['an entry with no time', windowValue(4, 0, 60_000, 0, [NaN, NaN, 4]), 1],
    ['tokens that are not a number', windowValue(4, 0, 60_000, 0, [0, 0, 1], [NOW, NOW, NaN]), 1],
  ])('a window: %s', async (_, value, used) => {
    const { limiter, write } = await start();
    await write(KEYS.window, value);
    expect(await limiter.consume(window, 'ann')).toMatchObject({ used, degraded: false });
    expect(ourLogs()).toEqual([]);
  });

  const good = lease(1, 1, NOW + 5000);
  test.each([
    ['whole, for comparison', slotsValue(NOW, 0, good), 2],
    ['empty', '', 1],
    ['cut short', slotsValue(NOW, 0, good).slice(0, -2), 1],
    ['more leases than its count', slotsValue(NOW, 0, good) + good, 1],
    ['in another format', `c1${slotsValue(NOW, 0, good).slice(2)}`, 1],
    ['no time', slotsValue(NaN, 0, good), 1],
    ['an endless block', slotsValue(NOW, Infinity, good), 1],
    ['slots that are not a number', slotsValue(NOW, 0, good, lease(2, NaN, NOW + 5000)), 1],
    ['negative slots', slotsValue(NOW, 0, good, lease(2, -9, NOW + 5000)), 1],
    ['endless slots', slotsValue(NOW, 0, good, lease(2, Infinity, NOW + 5000)), 1],
    ['a lease of a year', slotsValue(NOW, 0, good, lease(2, 3, NOW + 3e10)), 1],
  ])('a concurrency limit: %s', async (_, value, used) => {
    const { limiter, write } = await start();
    await write(KEYS.slots, value);
    const decision = await limiter.run({ limit: slots, key: 'ann' }, ([usage]) => usage.decision, { maxWait: '0s' });
    expect(decision).toMatchObject({ used, degraded: false });
    expect((await limiter.peek(slots, 'ann')).used).toBe(used - 1);
    expect(ourLogs()).toEqual([]);
  });

  test.each([
    ['text', '6a756e6b'],
    ['cut short', `b302${doubles(NOW, 0, 0, 1, NOW, 2, NOW, 1)}`],
    ['in another format', `b401${doubles(NOW, 0, 0, 1, NOW, 2, NOW, 1)}`],
    ['tokens that are not a number', `b301${doubles(NOW, 0, 0, NaN, NOW, 2, NOW, 1)}`],
    ['a paid span that is not a number', `b301${doubles(NOW, NaN, NOW, 1, NOW, 2, NOW, 1)}`],
    ['negative tokens', `b301${doubles(NOW, 0, 0, -9, NOW, 2, NOW, 1)}`],
  ])('a refund log: %s', async (_, value) => {
    const { limiter, read, write } = await start();
    await limiter.consume(bucket, 'ann', 3);
    await write(KEYS.refunds, value);
    const decision = await limiter.run({ limit: bucket, key: 'ann', cost: 4 }, ([usage]) => usage.settle(1));
    expect(decision).toMatchObject({ used: 4, degraded: false });
    expect(await read(KEYS.refunds)).toMatch(new RegExp(`^b301${doubles(NOW + 7000, 0, 0, 3, NOW)}`));
  });
});

test('each format has keys of its own', () => {
  const keySpaces = FORMATS.map(({ keySpace }) => keySpace);
  expect(keySpaces).toEqual([...new Set(keySpaces)]);
});
