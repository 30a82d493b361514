import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { concurrencyLimit, leakyBucket, ManualClock, RateLimitException, tokenBucket } from 'nestjs-buckets';
import { Limiter } from '../../lib/limiter/limiter.js';
import { atOnce, settled, sharedRedis, startService } from '../support/harness.js';
import { seeded } from '../support/seed.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
/** The promised margins: for turns that go together, and for a block to reach the waiters. */
const [TOGETHER_MS, BLOCK_MS] = [20, 100];
const [CAPACITY, SLOTS, STEP_MS] = [5, 2, 25];

const index = fc.nat(59);
const action = fc.oneof(
  {
    weight: 6,
    arbitrary: fc.record({
      type: fc.constant('call'),
      app: index,
      times: fc.integer({ min: 1, max: 4 }),
      uses: fc.subarray([0, 1, 2], { minLength: 1 }),
      cost: fc.constantFrom(0, 0.5, 1, 1, 1, 2, CAPACITY, CAPACITY + 1),
      group: fc.constantFrom(undefined, 'a', 'b'),
      priority: fc.integer({ min: -1, max: 1 }),
      maxWaitMs: fc.constantFrom(0, 150, 700, 3_600_000, 3_600_000),
      workMs: fc.constantFrom(0, 60),
    }),
  },
  { weight: 2, arbitrary: fc.record({ type: fc.constant('cancel'), call: index }) },
  { weight: 3, arbitrary: fc.record({ type: fc.constant('pass'), ms: fc.integer({ min: 0, max: 200 }) }) },
  // A few steps of the calls under way, so that the next action meets them at any stage.
  { weight: 2, arbitrary: fc.record({ type: fc.constant('ticks'), count: fc.nat(12) }) },
  fc.record({ type: fc.constant('stall'), ms: fc.integer({ min: 100, max: 1500 }), whileAsking: fc.boolean() }),
  fc.record({ type: fc.constant('block'), app: index, limit: fc.nat(2), ms: fc.integer({ min: 1, max: 600 }) }),
  fc.record({ type: fc.constant('override'), app: index, limit: fc.nat(1), divisor: fc.constantFrom(1, 2) }),
  fc.record({ type: fc.constant('settle'), call: index, cost: fc.constantFrom(0, 1, 4) }),
);
const scenario = fc.record({
  rates: fc.tuple(fc.constantFrom(10, 40, 200), fc.constantFrom(10, 40, 200)),
  actions: fc.array(action, { minLength: 5, maxLength: 30, size: 'max' }),
});

/** A bucket that sees only the calls that leave, as a provider does. */
class Meter {
  level = 0;
  private at = 0;
  private readonly calls: { tokens: number; at: number }[] = [];

  constructor(readonly perMs: number) {}

  add(tokens: number, now: number): void {
    const before = Math.max(0, this.level - (now - this.at) * this.perMs);
    this.calls.push({ tokens, at: now });
    [this.level, this.at] = [Math.max(0, before + tokens), now];
  }

  /** Calls that leave together can do so in another order than they were charged in, so any may be the last. */
  largestWithin(ms: number): number {
    return Math.max(...this.calls.filter(({ at }) => at >= this.at - ms).map(({ tokens }) => tokens));
  }
}

test.each([
  ['one app on memory', 1, () => ({}), 150],
  ['one app on Redis', 1, redis.options, 8],
  ['two apps on Redis', 2, redis.options, 12],
  ['three apps on Redis', 3, redis.options, 8],
])('%s: limits hold as calls leave, every wait ends, and nothing is left', async (_, count, store, runs) => {
  const clock = new ManualClock(0);
  const options = { ...store(), clock };
  const apps = await atOnce(count, () => startService(options));
  const pass = timeKeeper(clock, ...apps.map(({ app }) => app));
  let [key, callsLeft] = [0, 0];

  async function play({ rates, actions }) {
    key++;
    const limits = [
      tokenBucket({ name: 'token', capacity: CAPACITY, rate: rates[0] }),
      leakyBucket({ name: 'leaky', capacity: CAPACITY, rate: rates[1] }),
      concurrencyLimit({ name: 'slots', capacity: SLOTS }),
    ];
    const meters = rates.map((rate) => new Meter(rate / 1000));
    const [calls, blocks, faults]: any[][] = [[], [], []];
    const startedAt = clock.now();
    let running = 0;
    // A call with two buckets is charged in both at once, and then waits for the later turn. Others may pass it.
    const hasTwoBuckets = actions.some(({ uses }) => uses?.includes(0) && uses.includes(1));

    /** A cost that is settled does not move the turn of a call that was admitted a moment before. */
    const settles: any[] = [];
    const settledLately = (limit) =>
      settles.reduce(
        (sum, each) => sum + (each.limit === limit && clock.now() - each.at <= 2 * TOGETHER_MS ? each.tokens : 0),
        0,
      );

    function onLeave({ uses, cost, controller }) {
      const now = clock.now();
      callsLeft++;
      for (const i of uses.filter((i) => i < 2)) {
        const meter = meters[i];
        meter.add(cost, now);
        const largest = meter.largestWithin(hasTwoBuckets ? TOGETHER_MS : 0);
        const most = (i === 0 ? CAPACITY : Math.max(1, largest)) + TOGETHER_MS * meter.perMs + settledLately(i);
        if (meter.level > most + 1e-6) faults.push(`${limits[i].name} was at ${meter.level}, over ${most}`);
      }
      if (uses.includes(2) && ++running > SLOTS) faults.push('too many ran at once');
      if (blocks.some(({ limit, at, ms }) => uses.includes(limit) && now > at + BLOCK_MS && now < at + ms))
        faults.push('a call left during a block');
      if (controller.abortedAt < now) faults.push('a cancelled call left');
    }

    function call({ app, uses, cost, priority, group, maxWaitMs, workMs }) {
      const own: any = { uses, cost, controller: new AbortController(), hasEnded: false };
      const entries = uses.map((i) => ({ limit: limits[i], key, cost: i < 2 ? cost : 1 }));
      const work = async (usages) => {
        onLeave(own);
        own.usages = usages;
        if (workMs > 0) await new Promise<void>((resolve) => clock.schedule(workMs, resolve));
        if (uses.includes(2)) running--;
      };
      const mayBeRefused = maxWaitMs < 1000 || (cost > CAPACITY && uses[0] < 2);
      void apps[app % count].limiter
        .run(entries, work, { priority, group, maxWait: `${maxWaitMs}ms`, signal: own.controller.signal })
        .catch((error) => {
          const isRight = error instanceof RateLimitException ? mayBeRefused : own.controller.signal.aborted;
          if (!isRight) faults.push(`a call failed with ${error} (${error.decision?.reason})`);
        })
        .finally(() => (own.hasEnded = true));
      calls.push(own);
    }

    const perform = {
      call: (given) => Array.from({ length: given.times }, () => call(given)),
      cancel({ call }) {
        const { controller } = calls[call % calls.length] ?? {};
        if (controller) Object.assign(controller, { abortedAt: clock.now() }).abort();
      },
      pass: ({ ms }) => pass(ms, STEP_MS),
      async ticks({ count }) {
        for (let i = 0; i < count; i++) await undefined;
      },
      async stall({ ms, whileAsking }) {
        // A call that has lost a turn once may go late the next time, so only the first stall can hit a round trip.
        // And only with one app: to Redis, another app's earlier call would look like a clock that steps back.
        await (whileAsking && count === 1 && clock.now() === startedAt ? settled() : pass());
        clock.advance(ms);
      },
      async block({ app, limit, ms }) {
        blocks.push({ limit, ms, at: clock.now() });
        await apps[app % count].limiter.block(limits[limit], key, `${ms}ms`);
      },
      // Never above the declared rate, so the meters still bound what leaves.
      override: ({ app, limit, divisor }) =>
        apps[app % count].limiter.override(limits[limit], { rate: rates[limit] / divisor }, { key }),
      async settle({ call, cost }) {
        await pass();
        const own = calls[call % calls.length];
        if (!own?.usages || own.uses[0] === 2) return;
        meters[own.uses[0]].add(cost - own.cost, clock.now());
        settles.push({ limit: own.uses[0], tokens: Math.abs(cost - own.cost), at: clock.now() });
        own.cost = cost;
        await own.usages[0].settle(cost);
      },
    };
    for (const each of actions) await perform[each.type](each);
    for (let ms = 0; ms < 120_000 && calls.some(({ hasEnded }) => !hasEnded); ms += 100) await pass(100, 100);
    // A take that was sent early for a cancelled call is given back at its turn.
    await pass(100);

    expect(faults).toEqual([]);
    expect(calls.filter(({ hasEnded }) => !hasEnded).length).toBe(0);
    for (const { app, limiter } of apps) {
      const { table, sender, waiters } = app.get(Limiter).queue as any;
      expect([table.lines.size, table.flows.size, sender.inFlight.size, waiters.size]).toEqual([0, 0, 0, 0]);
      expect((await limiter.peek(limits[2], key)).used).toBe(0);
    }
    // No claim is left behind: every limit has its whole room again in due time.
    clock.advance(Math.max(1000, ...meters.map(({ level, perMs }) => (2 * (level + CAPACITY)) / perMs)));
    const entries = limits.map((limit) => ({ limit, key, cost: limit.capacity }));
    await apps[0].limiter.run(entries, () => {}, { maxWait: '0s' });
  }

  await fc.assert(fc.asyncProperty(scenario, play), { ...seeded(runs), endOnFailure: true });
  expect(callsLeft).toBeGreaterThan(runs);
});

const arrival = fc.record({
  app: index,
  afterMs: fc.constantFrom(0, 0, 0, 50, 150),
  cost: fc.constantFrom(0.5, 1, 1, 2),
  group: fc.constantFrom(undefined, 'a', 'b'),
  priority: fc.integer({ min: 0, max: 1 }),
  givesUp: fc.constantFrom('abort', 'maxWait'),
  patienceMs: fc.constantFrom(50, 100, 300, 60_000),
});

test.each([
  ['one app on memory', 1, () => ({}), 40],
  ['three apps on Redis', 3, redis.options, 4],
])('%s: no turn is wasted while somebody waits', async (_, count, store, runs) => {
  const clock = new ManualClock(0);
  const options = { ...store(), clock };
  const apps = await atOnce(count, () => startService(options));
  const pass = timeKeeper(clock, ...apps.map(({ app }) => app));
  const limit = leakyBucket({ name: 'paced', capacity: 2, rate: 10 });
  let [key, wastedMs] = [0, 0];

  async function play(arrivals) {
    key++;
    let [waiting, freeAt, idleMs, excusedMs] = [0, clock.now(), 0, 0];
    async function step() {
      await pass();
      if (waiting > 0 && clock.now() > freeAt) idleMs += 10;
      await pass(10, 10);
    }
    for (const { app, afterMs, cost, group, priority, givesUp, patienceMs } of arrivals) {
      for (let ms = 0; ms < afterMs; ms += 10) await step();
      const controller = new AbortController();
      if (givesUp === 'abort') clock.schedule(patienceMs, () => controller.abort());
      const maxWait = givesUp === 'abort' ? Infinity : `${patienceMs}ms`;
      waiting++;
      const { limiter } = apps[app % count];
      void limiter
        .acquire(limit, key, { cost, group, priority, maxWait, signal: controller.signal })
        .then(() => (freeAt = Math.max(freeAt, clock.now()) + cost * 100))
        // An app whose last call gives up may have just taken a turn. It gives that back, but cannot tell the others.
        .catch(() => (excusedMs += count > 1 && limiter.waiting(limit, key) === 0 ? cost * 100 : 0))
        .finally(() => waiting--);
    }
    while (waiting > 0) await step();
    wastedMs += Math.max(0, idleMs - excusedMs);
    // In about one run in 40, an app leaves room for a call that has given up, until its next check 100 ms later.
    expect(wastedMs).toBeLessThanOrEqual(count > 1 ? 300 * Math.ceil(key / 20) : 0);
  }

  const arrivals = fc.array(arrival, { minLength: 5, maxLength: 25, size: 'max' });
  await fc.assert(fc.asyncProperty(arrivals, play), { ...seeded(runs), endOnFailure: true });
});
