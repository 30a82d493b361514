import { describe, expect, test } from '@jest/globals';
import { ipKey, leakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import { admitted, atOnce, bothStores, inTurn, sharedRedis, startService } from '../support/harness.js';

const redis = sharedRedis();
const token = (capacity, rate, per = '1s', more = {}) => tokenBucket({ name: 'limit', capacity, rate, per, ...more });
const leaky = (capacity, rate, more = {}) => leakyBucket({ name: 'limit', capacity, rate, ...more });
const DAY = 86_400_000;

describe.each(bothStores(redis))('on %s', (_, store) => {
  async function start(options = {}) {
    const clock = new ManualClock();
    const { limiter } = await startService({ ...store(), clock, ...options });
    const burst = async (count, limit, key: any = 'k') =>
      admitted(await atOnce(count, () => limiter.consume(limit, key)));
    return { clock, limiter, burst };
  }

  describe('a token bucket', () => {
    test('reports every number', async () => {
      const { limiter } = await start();
      const common = {
        name: 'limit',
        capacity: 10,
        used: 7,
        remaining: 3,
        delayMs: 0,
        resetAfterMs: 2334,
        degraded: false,
      };
      expect(await limiter.consume(token(10, 3), 'k', 7)).toStrictEqual({ ...common, allowed: true, retryAfterMs: 0 });
      expect(await limiter.consume(token(10, 3), 'k', 4)).toStrictEqual({
        ...common,
        allowed: false,
        retryAfterMs: 334,
        reason: 'exhausted',
      });
    });

    test('gains no more than its capacity from idle time', async () => {
      const { clock, limiter, burst } = await start();
      await limiter.consume(token(10, 1), 'k');
      clock.advance(100_000);
      expect(await limiter.consume(token(10, 1), 'k', 50)).toMatchObject({
        allowed: false,
        reason: 'too-costly',
        retryAfterMs: Infinity,
      });
      expect(await burst(20, token(10, 1))).toBe(10);
    });

    test('is not charged for a refusal', async () => {
      const { limiter } = await start();
      const decisions = await inTurn(3, (i) => limiter.consume(token(1000, 1), 'k', [600, 600, 100][i]));
      expect(decisions.map(({ allowed }) => allowed)).toEqual([true, false, true]);
    });

    test('keeps admitting its rate under a steady overload', async () => {
      const { clock, limiter } = await start();
      const decisions = await inTurn(660, () => (clock.advance(1000 / 110), limiter.consume(token(10, 100), 'k')));
      expect(admitted(decisions)).toBe(10 + 599);
    });

    test('does not drift at 3 a second', async () => {
      const { clock, burst } = await start();
      const counts = await inTurn(300, () => (clock.advance(1000), burst(4, token(3, 3))));
      expect(new Set(counts)).toEqual(new Set([3]));
    });

    test.each([
      [0.1, 1, 10],
      [2 / 3, 2, 3],
      [0.07, 0.7, 10],
      [2 ** 38, 2 ** 40, 4],
    ])('fits a cost of %d into %d exactly %d times', async (cost, capacity, times) => {
      const { limiter } = await start();
      expect(admitted(await atOnce(20, () => limiter.consume(token(capacity, capacity, '30d'), 'k', cost)))).toBe(
        times,
      );
    });

    test('works at a fractional rate, and at many tokens a millisecond', async () => {
      const { clock, limiter } = await start();
      await limiter.consume(token(1, 0.1), 'slow');
      expect((await limiter.peek(token(1, 0.1), 'slow')).retryAfterMs).toBe(10_000);
      expect(admitted(await inTurn(8, () => (clock.advance(0.25), limiter.consume(token(1, 4000), 'fast'))))).toBe(8);
    });

    test("takes the limit's own cost by default, and admits a cost of 0 when empty", async () => {
      const { limiter } = await start();
      expect((await limiter.consume({ ...token(5, 1), cost: 5 }, 'k')).remaining).toBe(0);
      expect((await limiter.consume(token(5, 1), 'k', 0)).allowed).toBe(true);
    });
  });

  describe('a leaky bucket', () => {
    test.each([
      [{}, [0, 200, 400, 600, 'exhausted']],
      [{ immediate: 3 }, [0, 0, 0, 200, 'exhausted']],
      [{ immediate: 4 }, [0, 0, 0, 0, 'exhausted']],
      [{ maxWait: '399ms' }, [0, 200, 'exhausted', 'exhausted', 'exhausted']],
    ])('with %j gives the turns %j', async (options, turns) => {
      const { limiter } = await start();
      const decisions = await atOnce(5, () => limiter.consume(leaky(4, 5, options), 'k'));
      expect(decisions.map(({ reason, delayMs }) => reason ?? delayMs)).toEqual(turns);
    });

    test('lets a costly request go at once, and holds the next for it', async () => {
      const { limiter } = await start();
      expect((await limiter.consume(leaky(10, 5), 'k', 4)).delayMs).toBe(0);
      expect((await limiter.consume(leaky(10, 5), 'k')).delayMs).toBe(800);
    });
  });

  describe('consumeAll', () => {
    const second = tokenBucket({ name: 'second', capacity: 10, rate: 10 });
    const day = tokenBucket({ name: 'day', capacity: 1000, rate: 1000, per: '1d' });

    test('charges all or nothing', async () => {
      const { limiter } = await start();
      const results = await atOnce(50, () => limiter.consumeAll([day, second].map((limit) => ({ limit, key: 'k' }))));
      expect(admitted(results)).toBe(10);
      expect(results[49]).toMatchObject({
        retryAfterMs: 100,
        decisions: [{ allowed: true, remaining: 990 }, { allowed: false }],
      });
      expect((await limiter.peek(day, 'k')).remaining).toBe(990);
    });

    test('adds up entries for one bucket', async () => {
      const { limiter } = await start();
      const twice = (cost) => limiter.consumeAll([1, 2].map(() => ({ limit: second, key: 'k', cost })));
      expect(await twice(6)).toMatchObject({ allowed: false, retryAfterMs: Infinity });
      expect((await twice(4)).decisions.map(({ remaining }) => remaining)).toEqual([2, 2]);
    });

    test('takes from 0 to 256 entries, and refuses more by name', async () => {
      const { limiter } = await start();
      const list = (length) => Array.from({ length }, (_, key) => ({ limit: day, key }));
      expect(await limiter.consumeAll([])).toEqual({ allowed: true, retryAfterMs: 0, delayMs: 0, decisions: [] });
      expect(admitted((await limiter.consumeAll(list(256))).decisions)).toBe(256);
      await expect(limiter.consumeAll(list(100_000))).rejects.toThrow('at most 256 entries');
    });

    test('charges nothing when one entry is bad', async () => {
      const { limiter } = await start();
      await expect(
        limiter.consumeAll([
          { limit: day, key: 'k' },
          { limit: second, key: {} },
        ]),
      ).rejects.toThrow('"second": the key');
      expect((await limiter.peek(day, 'k')).remaining).toBe(1000);
    });
  });

  describe('corrections', () => {
    test('a refund never goes past full', async () => {
      const { clock, limiter } = await start();
      await limiter.consume(token(1000, 100), 'k', 900);
      clock.advance(9000);
      expect((await limiter.adjust(token(1000, 100), 'k', -800)).remaining).toBe(1000);
      expect(admitted(await atOnce(2, () => limiter.consume(token(1000, 100), 'k', 800)))).toBe(1);
    });

    test('a charge goes into debt, which must drain', async () => {
      const { clock, limiter, burst } = await start();
      expect(await limiter.adjust(token(10, 1), 'k', 25)).toMatchObject({ remaining: 0, retryAfterMs: 16_000 });
      clock.advance(15_999);
      expect(await burst(2, token(10, 1))).toBe(0);
      clock.advance(1);
      expect(await burst(2, token(10, 1))).toBe(1);
    });

    test('an absurd charge is still a debt', async () => {
      const { limiter } = await start();
      await limiter.adjust(token(10, 1, '1d'), 'k', 1e308);
      expect((await limiter.consume(token(10, 1, '1d'), 'k')).reason).toBe('exhausted');
    });

    test('peek charges nothing, and reset forgets use and blocks', async () => {
      const { limiter, burst } = await start();
      await atOnce(5, () => limiter.peek(token(2, 1), 'k'));
      expect(await burst(3, token(2, 1))).toBe(2);
      await limiter.block(token(2, 1), 'k', '1h');
      await limiter.reset(token(2, 1), 'k');
      expect(await burst(3, token(2, 1))).toBe(2);
    });
  });

  describe('blocks', () => {
    test('blockFor starts at the first refusal, and further tries do not extend it', async () => {
      const { clock, limiter } = await start();
      const limit = token(1, 1, '1s', { blockFor: '1m' });
      await limiter.consume(limit, 'k');
      expect(await limiter.consume(limit, 'k')).toMatchObject({ reason: 'exhausted', retryAfterMs: 60_000 });
      clock.advance(59_999);
      expect(await limiter.consume(limit, 'k')).toMatchObject({ reason: 'blocked', retryAfterMs: 1, remaining: 0 });
      clock.advance(1);
      expect((await limiter.consume(limit, 'k')).allowed).toBe(true);
    });

    test('block holds one key, and is not shortened by a refund or a shorter block', async () => {
      const { limiter } = await start();
      await limiter.block(token(5, 1), 'k', '1 Hour');
      await limiter.block(token(5, 1), 'k', '1s');
      await limiter.adjust(token(5, 1), 'k', -5);
      expect(await limiter.consume(token(5, 1), 'k')).toMatchObject({ reason: 'blocked', retryAfterMs: 3_600_000 });
      expect((await limiter.consume(token(5, 1), 'other')).allowed).toBe(true);
    });
  });

  test('a dry run reports, but refuses and holds nothing, and leaves an enforced limit of its name alone', async () => {
    const { limiter } = await start();
    const dry = leaky(2, 1, { dryRun: true });
    const real = token(4, 1);
    const results = await inTurn(5, () => limiter.consumeAll([dry, real].map((limit) => ({ limit, key: 'k' }))));
    expect(results.map(({ allowed }) => allowed)).toEqual([true, true, true, true, false]);
    expect(results.map(({ delayMs }) => delayMs)).toEqual([0, 0, 0, 0, 0]);
    expect(results[2].decisions[0]).toMatchObject({ allowed: true, reason: 'exhausted' });
  });

  describe('when the numbers change', () => {
    test('an upgrade helps at once, and what was used stays used', async () => {
      const { limiter, burst } = await start();
      expect(await burst(3, token(2, 2, '1d'))).toBe(2);
      expect(await limiter.consume(token(1000, 1000, '1d'), 'k')).toMatchObject({ allowed: true, remaining: 997 });
    });

    test('a downgrade holds a caller for less than one refill, then the new numbers rule', async () => {
      const { clock, limiter, burst } = await start();
      await limiter.consume(token(1000, 1000, '1d'), 'k', 900);
      await limiter.adjust(token(2, 2, '1d'), 'k', 1);
      const { retryAfterMs } = await limiter.consume(token(2, 2, '1d'), 'k');
      expect(retryAfterMs).toBe(0.9 * DAY);
      clock.advance(retryAfterMs);
      expect(await burst(3, token(2, 2, '1d'))).toBe(1);
      expect((await limiter.peek(token(2, 2, '1d'), 'k')).retryAfterMs).toBe(DAY / 2);
    });

    test("correcting a limit that has a plan keeps the caller's own rate", async () => {
      const { clock, limiter } = await start();
      const declared = token(100, 100, '1s', { plan: () => undefined });
      await limiter.consume(token(2, 2, '1d'), 'k', 2);
      await limiter.adjust(declared, 'k', 5);
      await limiter.block(declared, 'k', '1s');
      clock.advance(DAY / 2);
      expect((await limiter.peek(token(2, 2, '1d'), 'k')).resetAfterMs).toBe(3 * DAY);
    });

    test('a refusal under a smaller plan forgives nothing', async () => {
      const { limiter } = await start();
      await limiter.consume(token(1000, 1000, '1d'), 'k', 900);
      await limiter.consume(token(2, 2, '1d'), 'k');
      expect((await limiter.peek(token(1000, 1000, '1d'), 'k')).remaining).toBe(100);
    });
  });

  test('a clock that steps back mints nothing and locks nobody out', async () => {
    const { clock, limiter, burst } = await start();
    await burst(10, token(10, 1));
    await limiter.block(token(10, 1), 'blocked', '5s');
    clock.advance(-DAY);
    expect(await limiter.consume(token(10, 1), 'k')).toMatchObject({ allowed: false, retryAfterMs: 1000 });
    expect((await limiter.consume(token(10, 1), 'blocked')).retryAfterMs).toBe(5000);
    clock.advance(5000);
    expect([await burst(10, token(10, 1)), await burst(1, token(10, 1), 'blocked')]).toEqual([5, 1]);
  });

  describe('keys', () => {
    const id = new (class ObjectId {
      toString = () => '42';
    })();
    const sameSubnet = Array.from({ length: 256 }, (_, i) =>
      ipKey(`2001:db8:0:1${i.toString(16).padStart(2, '0')}::${i}`),
    );

    test.each([
      ['forms of one id', [42, '42', 42n, id], 1],
      [
        'forms of one address',
        ['203.0.113.9:5000', '203.0.113.9:5001', '::ffff:203.0.113.9', '[::ffff:cb00:7109]:1'].map(ipKey),
        1,
      ],
      ['an address with and without its zone', ['fe80::1%eth0', 'FE80::1'].map(ipKey), 1],
      ['one IPv6 /56', sameSubnet, 1],
      ['unreadable addresses', ['junk', 'more junk', undefined].map(ipKey), 1],
      ['two IPv6 /56', ['2001:db8:0:100::1', '2001:db8:0:200::1'].map(ipKey), 2],
      ['an address and its text', [ipKey('203.0.113.9'), '203.0.113.9', 'a203.0.113.9'], 3],
      ['texts that differ slightly', ['a', 'A', 'a ', '{a}', '\ud800', '\ud801', '__proto__', 0], 8],
      ['long texts', ['a', 'b'].map((last) => 'x'.repeat(2 ** 20) + last), 2],
    ])('%s', async (_, keys: any[], clients) => {
      const { limiter } = await start();
      expect(admitted(await Promise.all(keys.map((key) => limiter.consume(token(1, 1), key))))).toBe(clients);
    });

    test('ipv6Subnet sets the grouping', async () => {
      const { limiter } = await start({ ipv6Subnet: '64' });
      expect(admitted(await Promise.all(sameSubnet.map((key) => limiter.consume(token(1, 1), key))))).toBe(256);
    });

    test('bad keys and costs throw, and charge nothing', async () => {
      const { limiter } = await start();
      for (const key of [
        {},
        { toString: 'x' },
        Object.create(null),
        ['k'],
        '',
        null,
        undefined,
        NaN,
        true,
        Promise.resolve('k'),
      ]) {
        await expect(limiter.consume(token(1, 1), key)).rejects.toThrow('"limit": the key must be');
      }
      for (const cost of [-1, NaN, Infinity, '1', null] as any[]) {
        await expect(limiter.consume(token(1, 1), 'k', cost)).rejects.toThrow('"limit": the cost must be');
      }
      await expect(limiter.adjust(token(1, 1), 'k', NaN)).rejects.toThrow('finite number');
      await expect(limiter.consume({ name: 'x', capacity: 1, rate: 1 } as any, 'k')).rejects.toThrow('not a limit');
      expect((await limiter.peek(token(1, 1), 'k')).remaining).toBe(1);
    });
  });
});
