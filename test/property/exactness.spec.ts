import { describe, expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { leakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import { Notices } from '../../lib/store/outage/notices.js';
import { bothStores, cleanUp, sharedRedis, startService } from '../support/harness.js';
import { seeded } from '../support/seed.js';
import { ExactBucket } from './exact-model.js';

const redis = sharedRedis();
const SEEDED = seeded(200);

const size = fc.oneof(fc.integer({ min: 1, max: 12 }), fc.integer({ min: 1, max: 1_000_000 }));
const terms = fc
  .record({
    leaky: fc.boolean(),
    capacity: size,
    rate: size,
    perMs: fc.oneof(fc.constantFrom(1000, 60_000, 3_600_000, 86_400_000), fc.integer({ min: 1, max: 100_000 })),
    immediate: size,
    maxWaitMs: fc.constantFrom(0, 777, 30_000, 1e10),
    blockMs: fc.constantFrom(0, 0, 0, 1234),
  })
  .map((drawn) => ({ ...drawn, immediate: Math.min(drawn.immediate, drawn.capacity) }));

/** Costs and times are drawn as shares of a limit's capacity and refill, so that they land near its edges. */
const share = fc.integer({ min: 0, max: 110 }).map((percent) => percent / 100);
const costOf = ({ capacity }, part) => Math.ceil(capacity * part ** 3);
const timeOf = ({ capacity, rate, perMs }, part) => Math.min(1e9, Math.round(((capacity * perMs) / rate) * part ** 3));

function limitOf(name, { leaky, capacity, rate, perMs, immediate, maxWaitMs, blockMs }, more = {}) {
  const options = { name, capacity, rate, per: `${perMs}ms`, blockFor: `${blockMs}ms`, ...more };
  return leaky ? leakyBucket({ ...options, immediate, maxWait: `${maxWaitMs}ms` }) : tokenBucket(options);
}

const numbers = ({ allowed, reason, delayMs, retryAfterMs, remaining, resetAfterMs }: any) => ({
  allowed,
  reason,
  delayMs,
  retryAfterMs,
  remaining,
  resetAfterMs,
});

describe.each(bothStores(redis))('on %s', (_, store) => {
  let key = 0;

  test('decisions equal those of exact fractions', async () => {
    const clock = new ManualClock();
    const { limiter } = await startService({ ...store(), clock });
    const step = fc.tuple(fc.constantFrom('one', 'one', 'both', 'wait', 'wait', 'charge', 'refund'), share, share);
    const property = fc.asyncProperty(
      terms,
      terms,
      fc.array(step, { minLength: 10, maxLength: 40 }),
      async (a, b, steps) => {
        const limits = [limitOf('a', a), limitOf('b', b)];
        const models = [new ExactBucket(a), new ExactBucket(b)];
        key++;
        for (const [action, x, y] of steps) {
          const costs = [costOf(a, x), costOf(b, y)];
          if (action === 'wait') {
            for (const timed of [clock, ...models]) timed.advance(timeOf(a, x));
          } else if (action === 'one') {
            expect(numbers(await limiter.consume(limits[0], key, costs[0]))).toEqual(models[0].consume(costs[0]));
          } else if (action === 'both') {
            const fit = models.every((model, i) => model.fits(costs[i]));
            const { decisions } = await limiter.consumeAll(limits.map((limit, i) => ({ limit, key, cost: costs[i] })));
            expect(decisions.map(numbers)).toEqual(models.map((model, i) => model.consume(costs[i], fit)));
          } else {
            const amount = action === 'charge' ? costs[0] : -costs[0];
            await limiter.adjust(limits[0], key, amount);
            models[0].adjust(amount);
          }
        }
      },
    );
    await fc.assert(property, SEEDED);
  });

  test('waiting retryAfterMs is enough and 1 ms less is not, also after a change of numbers', async () => {
    const clock = new ManualClock();
    const { limiter } = await startService({ ...store(), clock });
    const property = fc.asyncProperty(
      terms,
      fc.option(terms, { freq: 2 }),
      share,
      share,
      async (before, after, idle, part) => {
        const limit = limitOf('a', after ?? before, { blockFor: undefined });
        const cost = Math.min(costOf(limit, part), limit.capacity);
        await limiter.adjust(limitOf('a', before), ++key, before.capacity);
        clock.advance(timeOf(before, idle / 2));
        const { allowed, retryAfterMs } = await limiter.consume(limit, key, cost);
        // A level of thousands of times the new capacity is past the documented precision.
        fc.pre(!allowed && retryAfterMs < 1e10 && before.capacity <= 1000 * limit.capacity);
        expect(retryAfterMs).toBeLessThanOrEqual(Math.ceil((before.capacity * before.perMs) / before.rate));
        clock.advance(retryAfterMs - 1);
        expect(await limiter.consume(limit, key, cost)).toMatchObject({ allowed: false, retryAfterMs: 1 });
        clock.advance(1);
        expect((await limiter.consume(limit, key, cost)).allowed).toBe(true);
      },
    );
    await fc.assert(property, SEEDED);
  });
});

test('the stores decide identically, with fractions, changing numbers, batches and a clock that steps back', async () => {
  // Both stores must get the same reads, because the first read after a step back restarts a block's countdown. But
  // after a reset of a block, a process on Redis reads its other blocks again, at a moment that depends on real time.
  const follow = jest.spyOn(Notices.prototype, 'follow').mockResolvedValue();
  cleanUp(() => follow.mockRestore());

  const clock = new ManualClock();
  const stores = [await startService({ clock }), await startService({ ...redis.options(), clock })];
  const call = fc.record({
    action: fc.constantFrom('consume', 'consume', 'both', 'dry', 'peek', 'charge', 'refund', 'block', 'reset'),
    plan: fc.nat(1),
    who: fc.nat(1),
    part: share,
  });
  const round = fc.tuple(fc.array(call, { maxLength: 12 }), fc.integer({ min: -10, max: 60 }));
  let run = 0;
  const property = fc.asyncProperty(
    terms,
    terms,
    fc.array(round, { minLength: 4, maxLength: 10 }),
    async (a, b, rounds) => {
      const plans = [a, { ...b, rate: b.rate / 7 }];
      run++;
      const perform = (limiter, { action, plan, who, part }) => {
        const [limit, key, cost] = [
          limitOf('a', plans[plan], who ? { plan: () => undefined } : {}),
          `${run} ${who}`,
          plans[plan].capacity * part ** 3,
        ];
        // A copy says that these are the caller's numbers, which a peek at a limit with a plan cannot know.
        if (action === 'peek') return limiter.peek({ ...limit }, key, cost);
        if (action === 'block') return limiter.block(limit, key, '1s');
        if (action === 'charge' || action === 'refund')
          return limiter.adjust(limit, key, action === 'charge' ? cost : -cost);
        if (action !== 'both' && action !== 'dry') return limiter[action](limit, key, cost);
        return limiter.consumeAll([
          { limit: limitOf('b', b, { dryRun: action === 'dry' }), key },
          { limit, key, cost },
        ]);
      };
      for (const [calls, percent] of rounds) {
        const [memory, remote] = await Promise.all(
          stores.map(({ limiter }) => Promise.all(calls.map((c) => perform(limiter, c)))),
        );
        expect(remote).toEqual(memory);
        // Forward past the refusal cache, and short of the sweep that forgets what a step back would revive.
        clock.advance(percent < 0 ? -5000 : 100 + percent * 7.25);
      }
      clock.advance(-10_000);
    },
  );
  await fc.assert(property, SEEDED);
});
