import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ManualClock, tokenBucket } from 'nestjs-buckets';
import { charge } from '../support/charging.js';
import { atOnce, sharedRedis, startService } from '../support/harness.js';
import { seeded } from '../support/seed.js';

const redis = sharedRedis();
const SEEDED = seeded(60);
const STEPS = 200;
const STEP_MS = 10;
/**
 * In tokens. It covers only the error of the doubles in `largestExcess`. The doubt that a crowded bucket forgives does
 * not arise here, because a charge has drained either nothing or at least 0.001 tokens.
 */
const ROUNDING = 1e-9;

/** The most by which the uses in any span of time exceed its refill. They are in order of time. */
function largestExcess(uses, perMs) {
  let level = 0;
  let at = 0;
  let largest = 0;
  for (const use of uses) {
    level = Math.max(0, level - (use.at - at) * perMs) + use.tokens;
    at = use.at;
    // A raise is never refused, so it may go into debt.
    if (!use.isRaise) largest = Math.max(largest, level - use.capacity);
  }
  return largest;
}

describe.each([
  ['memory', 1, () => ({})],
  ['Redis', 1, redis.options],
  ['two apps on one Redis', 2, redis.options],
])('on %s', (_, appCount, store) => {
  let key = 0;
  async function start() {
    const clock = new ManualClock(0);
    const options = store();
    const apps = await atOnce(appCount, () => startService({ ...options, clock }));
    return { clock, apps };
  }

  test('the use that counts, in any span of time, is at most capacity plus refill', async () => {
    const { clock, apps } = await start();
    // No caller is on these numbers, and they would drain any bucket at once.
    const declared = tokenBucket({ name: 'mixed', capacity: 1e6, rate: 1e6 });
    const plan = fc.record({ capacity: fc.integer({ min: 4, max: 20 }), rate: fc.integer({ min: 1, max: 4 }) });
    const action = fc.constantFrom(
      'charge',
      'charge',
      'fill',
      'wait',
      'wait',
      'refund',
      'refund',
      'settle',
      'block',
      'plan',
    );
    const steps = fc.array(fc.tuple(action, fc.nat(10), fc.nat(99)), { minLength: 15, maxLength: 40 });
    const property = fc.asyncProperty(plan, plan, steps, async (first, second, steps) => {
      let current = first;
      const uses: any[] = [];
      const open: any[] = [];
      const take = async (app, cost) => {
        const reservation = await charge(app, { ...declared, ...current }, key, cost);
        const use = { at: clock.now(), tokens: cost, capacity: current.capacity };
        if (!reservation) return;
        uses.push(use);
        open.push({ reservation, parts: [use] });
      };
      const moveTo = ({ parts }, cost) => {
        let left = cost;
        for (const part of parts) {
          part.tokens = Math.min(part.tokens, left);
          left -= part.tokens;
        }
        if (left === 0) return;
        const raise = { at: clock.now(), tokens: left, isRaise: true };
        uses.push(raise);
        parts.push(raise);
      };
      key++;
      for (const [action, size, which] of [...steps, ['fill', 0, 0] as const]) {
        const { app, limiter } = apps[which % appCount];
        const chosen = open[which % open.length];
        if (action === 'wait') clock.advance(size ** 2 * 50);
        else if (action === 'plan') current = second;
        else if (action === 'block') await limiter.block(declared, key, `${size}ms`);
        else if (action === 'charge') await take(app, size + 1);
        else if (action === 'fill') for (const cost of [16, 8, 4, 2, 1]) await take(app, cost);
        else if (chosen && action === 'settle') {
          await chosen.reservation.toUsage().settle(size);
          moveTo(Object.assign(chosen, { isSettled: true }), size);
        } else if (chosen) {
          await chosen.reservation.refund();
          if (!chosen.isSettled) moveTo(chosen, 0);
        }
      }
      const rate = Math.max(first.rate, current.rate) / 1000;
      expect(largestExcess(uses, rate)).toBeLessThan(ROUNDING);
    });
    await fc.assert(property, SEEDED);
  });

  /** Keeps `overlap` requests running, which all succeed. Gives the level that is left, to a millisecond of drain. */
  async function succeed({ clock, apps }, { overlap, failures, rate, next }) {
    const limit = tokenBucket({ name: 'login', capacity: overlap + failures, rate });
    const running: any[] = [];
    key++;
    await charge(apps[0].app, limit, key, failures);
    for (let i = 0; i < STEPS; i++) {
      running.push(await charge(apps[i % appCount].app, limit, key));
      expect(running.at(-1)).toBeDefined();
      clock.advance(STEP_MS);
      if (running.length === overlap) await running.splice(next(i), 1)[0].refund();
    }
    // One at a time, because the result depends on the order, and two apps would race.
    for (const reservation of running) await reservation.refund();
    return ((await apps[0].limiter.peek(limit, key)).resetAfterMs * rate) / 1000;
  }

  test.each([
    [2, 0, 10],
    [3, 5, 1],
    [12, 5, 1],
  ])('%d successes at a time are all admitted, and %d failures drain meanwhile', async (overlap, failures, rate) => {
    // Mostly the oldest ends first, but not always.
    const left = await succeed(await start(), { overlap, failures, rate, next: (i) => Number(i % 3 === 0) });
    expect(left).toBe(Math.max(0, failures - (STEPS * STEP_MS * rate) / 1000));
  });

  describe('more successes at a time than the log of refunds holds are all admitted too', () => {
    // In each of these, 10 tokens drain.
    const crowd = { overlap: 40, rate: 5 };
    const picks = fc.sample(fc.noBias(fc.nat(39)), { seed: 20270101, numRuns: STEPS });

    test('and failures drain at the full rate if the requests end in order', async () => {
      expect(await succeed(await start(), { ...crowd, failures: 30, next: () => 0 })).toBe(20);
    });

    test('and failures drain more slowly if they end in any order', async () => {
      const left = await succeed(await start(), { ...crowd, failures: 30, next: (i) => picks[i] });
      // Below 20, a refund would have created tokens. 24 is what the estimate gives for this order. A better one may
      // give less.
      expect(left).toBeGreaterThanOrEqual(20);
      expect(left).toBeLessThanOrEqual(24);
    });

    test('and they add nothing to failures that are too few to tell from the error of the estimate', async () => {
      expect(await succeed(await start(), { ...crowd, failures: 5, next: (i) => picks[i] })).toBe(5);
    });
  });
});

test('in a crowd, refunds create no tokens, and are the same on both stores', async () => {
  const clock = new ManualClock(0);
  const stores = [await startService({ clock }), await startService({ ...redis.options(), clock })];
  const step = fc.record({ ms: fc.constantFrom(0, 1, 7, 300), arrive: fc.nat(12), leave: fc.array(fc.nat(999)) });
  let key = 0;
  const property = fc.asyncProperty(
    fc.constantFrom(1, 10, 50),
    fc.array(step, { minLength: 60, maxLength: 60 }),
    async (rate, steps) => {
      const limit = tokenBucket({ name: 'crowd', capacity: 50, rate });
      const uses: any[] = [];
      const running: any[] = [];
      key++;
      for (const { ms, arrive, leave } of steps) {
        clock.advance(ms);
        const refunds = leave.flatMap((pick) => {
          const [ended] = running.splice(pick % running.length, 1);
          if (!ended || pick % 10 === 0) return [];
          ended.use.tokens = 0;
          return ended.reservations.map((reservation) => reservation.refund());
        });
        const arrivals = await atOnce(arrive, () => Promise.all(stores.map(({ app }) => charge(app, limit, key))));
        await Promise.all(refunds);
        for (const reservations of arrivals.filter(([admitted]) => admitted)) {
          uses.push({ at: clock.now(), tokens: 1, capacity: limit.capacity });
          running.push({ use: uses.at(-1), reservations });
        }
        const [memory, remote] = await Promise.all(stores.map(({ limiter }) => limiter.peek(limit, key)));
        expect(remote).toEqual(memory);
        // What could still be admitted counts as use too.
        const room = { at: clock.now(), tokens: memory.remaining, capacity: limit.capacity };
        expect(largestExcess([...uses, room], rate / 1000)).toBeLessThan(ROUNDING);
      }
    },
  );
  await fc.assert(property, { ...SEEDED, numRuns: 6, endOnFailure: true });
});
