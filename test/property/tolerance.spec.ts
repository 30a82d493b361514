import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ManualClock, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { Limiter } from '../../lib/limiter/limiter.js';
import { atOnce, cleanUp, cleanUpNow, sharedRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { seeded } from '../support/seed.js';
import { startProxy } from '../support/tcp-proxy.js';

const redis = sharedRedis();
const CAPACITY = 120;
const MINUTE = 60_000;

const steps = (...types: string[]) =>
  fc.array(
    fc.record({
      type: fc.constantFrom(...types, 'calls', 'calls', 'calls', 'calls', 'calls', 'all call', 'all call'),
      process: fc.nat(3),
      count: fc.constantFrom(1, 1, 3, 10, 40),
      cost: fc.constantFrom(1, 1, 1, 0.5, 4),
      isInTurn: fc.boolean(),
      delayMs: fc.constantFrom(0, 0, 1, 3),
      advanceMs: fc.constantFrom(1, 200, 900, 2500, 20_000),
    }),
    { minLength: 15, maxLength: 30 },
  );
const fleet = {
  kind: fc.constantFrom('bucket', 'window', 'quota'),
  tolerance: fc.constantFrom(0.05, 0.1, 0.3, 1),
  processes: fc.integer({ min: 1, max: 4 }),
};

/** Runs the steps on several apps, each behind a link of its own, and closes them. Returns what they admitted. */
async function run({ processes, steps }, limit, options) {
  const links = await atOnce(processes, () => startProxy(redis.server.port));
  for (const link of links) cleanUp(link.close);
  // With 'deny', an outage admits nothing by itself.
  const start = (i) => startService({ ...options, redis: links[i].url, instances: processes, onOutage: 'deny' });
  const apps = await atOnce(processes, start);
  const admissions: { at: number; cost: number }[] = [];
  const running: Promise<unknown>[][] = apps.map(() => []);
  let degraded = 0;

  async function call(i, cost) {
    const at = options.clock?.now() ?? 0;
    const decision = await apps[i].limiter.consume(limit, 'caller', cost);
    if (decision.allowed) admissions.push({ at, cost });
    if (decision.degraded) degraded++;
  }
  async function calls(i, { count, cost, isInTurn }) {
    if (!isInTurn) return atOnce(count, () => call(i, cost));
    for (let made = 0; made < Math.min(count, 10); made++) await call(i, cost);
  }
  const finish = (i) => Promise.all(running[i].splice(0));

  for (const step of steps) {
    const i = step.process % processes;
    if (step.type === 'all call') {
      for (const each of apps.keys()) running[each].push(calls(each, step));
    } else if (step.type === 'calls') {
      await finish(i);
      running[i].push(calls(i, step));
    } else if (step.type === 'delay') {
      links[i].roundTripMs = step.delayMs;
    } else if (step.type === 'outage') {
      links[i].cut();
    } else if (step.type === 'restart') {
      await finish(i);
      await apps[i].app.close();
      apps[i] = await start(i);
    } else {
      // A call that crosses this moment would show Redis a clock that steps back.
      await atOnce(processes, finish);
      await Promise.all(apps.map(({ app }) => app.get(Limiter).engine.backend.store.payAll()));
      options.clock.advance(step.advanceMs);
    }
  }

  await atOnce(processes, finish);
  await until(() => apps.every(({ limiter }) => limiter.status === 'up'));
  await Promise.all(apps.map(({ app }) => app.close()));
  return { admissions, degraded };
}

const sumOf = (admissions) => admissions.reduce((sum, { cost }) => sum + cost, 0);

test('the processes admit at most the tolerance too much, and Redis ends with every charge once', () => {
  const LIMITS = {
    bucket: (options) => tokenBucket({ ...options, rate: 1, per: '1000d' }),
    window: (options) => slidingWindow({ ...options, per: '1d' }),
    quota: (options) => quota({ ...options, per: 'year', anchor: new Date(Date.now() - MINUTE) }),
  };
  const plans = fc.record({ ...fleet, steps: fc.oneof(steps('delay', 'restart'), steps('delay', 'outage')) });

  const property = fc.asyncProperty(plans, async (plan) => {
    const limit = LIMITS[plan.kind]({ name: 'api', capacity: CAPACITY, tolerance: plan.tolerance });
    // A slow machine must not start an outage.
    const options = { ...redis.options(), timeout: '20s' };
    const { admissions } = await run(plan, limit, options);

    // A call whose answer is lost may be lost itself, and with it one process's share.
    const outages = plan.steps.filter(({ type }) => type === 'outage').length;
    const tolerated = plan.tolerance * CAPACITY;
    const lost = (outages * tolerated) / plan.processes;
    expect(sumOf(admissions)).toBeLessThanOrEqual(CAPACITY + tolerated + lost);

    const { limiter } = await startService(options);
    const { used } = await limiter.peek(limit, 'caller');
    expect(used).toBeGreaterThanOrEqual(Math.floor(sumOf(admissions) - lost));
    if (outages === 0) expect(used).toBe(Math.ceil(sumOf(admissions)));
  });
  return fc.assert(property.afterEach(cleanUpNow), seeded(8));
}, 300_000);

test('the bound holds for any span of time, while room comes back', () => {
  const LIMITS = {
    bucket: (options) => tokenBucket({ ...options, rate: 20 }),
    window: (options) => slidingWindow({ ...options, per: '2s' }),
    quota: (options) => quota({ ...options, per: 'minute' }),
  };
  /** The most that an exact limit admits from one time to another. */
  const EXACT = {
    bucket: (from, to) => CAPACITY + ((to - from) * 20) / 1000,
    window: (from, to) => (to - from < 2000 ? CAPACITY : Infinity),
    quota: (from, to) => (Math.floor(from / MINUTE) === Math.floor(to / MINUTE) ? CAPACITY : Infinity),
  };
  const plans = fc.record({ ...fleet, steps: steps('advance', 'advance', 'advance', 'delay', 'restart') });

  const property = fc.asyncProperty(plans, async (plan) => {
    const limit = LIMITS[plan.kind]({ name: 'api', capacity: CAPACITY, tolerance: plan.tolerance });
    const options = { ...redis.options(), timeout: '20s', clock: new ManualClock(MINUTE - 3000) };
    const { admissions, degraded } = await run(plan, limit, options);
    expect(degraded).toBe(0);

    const times = [...new Set(admissions.map(({ at }) => at))];
    for (const from of times) {
      for (const to of times.filter((time) => time >= from)) {
        const inSpan = sumOf(admissions.filter(({ at }) => at >= from && at <= to));
        expect(inSpan).toBeLessThanOrEqual(EXACT[plan.kind](from, to) + plan.tolerance * CAPACITY);
      }
    }
  });
  return fc.assert(property.afterEach(cleanUpNow), seeded(8));
}, 300_000);
