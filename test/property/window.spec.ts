import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ManualClock, slidingWindow } from 'nestjs-buckets';
import { charge } from '../support/charging.js';
import { bothStores, sharedRedis, startService } from '../support/harness.js';
import { seeded } from '../support/seed.js';

const redis = sharedRedis();
const PLANS = [
  { capacity: 10, perMs: 10_000 },
  { capacity: 25, perMs: 10_000 },
  { capacity: 6, perMs: 1000 },
  { capacity: 40, perMs: 60_000 },
  { capacity: 101, perMs: 10_000 },
];
const cost = fc.constantFrom(0, 0.25, 0.5, 1, 1, 1, 2, 5);
const action = fc.oneof(
  { weight: 8, arbitrary: fc.record({ type: fc.constant('take'), cost }) },
  {
    weight: 5,
    arbitrary: fc.record({ type: fc.constant('pass'), ms: fc.constantFrom(1, 19, 150, 199, 999, 3000, 9000) }),
  },
  { weight: 3, arbitrary: fc.record({ type: fc.constant('settle'), pick: fc.nat(5), cost }) },
  fc.record({ type: fc.constant('stepBack'), ms: fc.constantFrom(1, 700, 100_000) }),
  fc.record({ type: fc.constant('plan'), pick: fc.nat(PLANS.length - 1) }),
  fc.record({ type: fc.constant('retry'), cost }),
);

test.each(bothStores(redis))(
  'on %s, a window agrees with an exact log, and above a capacity of 100, but for 2%% of its length',
  async (name, store) => {
    const clock = new ManualClock(1e12);
    const { app, limiter } = await startService({ ...store(), clock });
    let [key, refusals] = [0, 0];

    async function play([plans, actions]) {
      key++;
      /** On a clock that never steps back. A charge must count until `until`, and may until `atMost`. */
      const log: any[] = [];
      let [now, plan, hasSteppedBack] = [0, plans[0], false];
      const longestMs = Math.max(...plans.map(({ perMs }) => perMs));
      const slack = plans.some(({ capacity }) => capacity > 100) ? 1.02 : 1;
      const limit = () => slidingWindow({ name: 'w', capacity: plan.capacity, per: `${plan.perMs}ms` });
      const sum = (end) => log.reduce((total, each) => total + (each[end] > now ? each.cost : 0), 0);
      const pass = (ms) => (clock.advance(ms), (now += ms));

      function peek(cost?) {
        // A shorter window frees charges at once.
        for (const each of log) each.until = Math.min(each.until, each.at + plan.perMs);
        return limiter.peek(limit(), key, cost);
      }

      async function take(cost) {
        const { allowed, used, retryAfterMs } = await peek(cost);
        expect(used).toBeGreaterThanOrEqual(sum('until'));
        expect(used).toBeLessThanOrEqual(Math.ceil(sum('atMost')));
        if (allowed) expect(sum('until') + cost).toBeLessThanOrEqual(plan.capacity);
        else expect(sum('atMost') + cost).toBeGreaterThan(plan.capacity);
        const charged = await charge(app, limit(), key, cost);
        expect(charged !== undefined).toBe(allowed);
        if (!charged) return (refusals++, retryAfterMs);
        const atMost = now + slack * longestMs;
        log.push({ cost, at: now, until: now + plan.perMs, atMost, usage: charged.toUsage() });
        return 0;
      }

      for (const { type, cost, ms, pick } of actions) {
        if (type === 'take') await take(cost);
        if (type === 'pass') pass(ms);
        if (type === 'plan') plan = plans[pick % plans.length];
        if (type === 'retry') {
          const retryAfterMs = await take(cost);
          if (retryAfterMs > 0) expect(await take((pass(retryAfterMs), cost))).toBe(0);
        }
        if (type === 'stepBack') {
          // The store sees a step only from what it wrote last, so write just before it, and look just after.
          await limiter.block(limit(), key, '1ms');
          clock.advance(-ms);
          await peek();
          pass(1);
          hasSteppedBack = true;
        }
        // An empty key is deleted, and with it the record of the step. Then nobody knows how old these charges are.
        if (hasSteppedBack && sum('until') === 0) for (const each of log) each.usage = undefined;
        const earlier = log.at(-1 - pick);
        if (type === 'settle' && earlier?.usage) {
          await earlier.usage.settle(cost);
          earlier.cost = cost;
        }
      }
    }

    const scenario = fc.tuple(
      fc.shuffledSubarray(PLANS, { minLength: 1, maxLength: 3 }),
      fc.array(action, { minLength: 20, maxLength: 80, size: 'max' }),
    );
    await fc.assert(fc.asyncProperty(scenario, play), seeded(name === 'memory' ? 200 : 25));
    expect(refusals).toBeGreaterThan(10);
  },
);
