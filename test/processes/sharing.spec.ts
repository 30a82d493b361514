// Three processes, at unequal distances from Redis, always have calls waiting for one or two limits of any kinds.
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { concurrencyLimit, leakyBucket, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { keepCalling, startDistant } from '../support/distant.js';
import { sharedRedis } from '../support/harness.js';
import { seeded } from '../support/seed.js';

const redis = sharedRedis();
/** The shortest period that we try. A process learns of a free slot up to 250 ms late, so its work must take longer. */
const PERIODS_MS = { token: 2000, leaky: 2000, window: 2000, quota: 60_000, slots: 8000 };
const KINDS = Object.keys(PERIODS_MS);
const RATE = 120;
/** A call leaves after Redis has counted it: up to 10 ms for the reply, and up to 20 ms for its turn in another limit. */
const LEAVES_WITHIN_MS = 30;

type Call = { at: number; cost: number };
const sumOf = (calls: Call[]) => calls.reduce((sum, { cost }) => sum + cost, 0);

/** A limit that admits `rate` in each period. `allows` judges the calls from one of them up to the last. */
function limitOf(kind, name, rate, periodMs) {
  const per = `${periodMs}ms`;
  const spanOf = (calls) => calls.at(-1).at - calls[0].at;
  const drained = (calls) => (rate * (spanOf(calls) + LEAVES_WITHIN_MS)) / periodMs;
  return {
    token: {
      limit: tokenBucket({ name, capacity: rate / 2, rate, per }),
      allows: (calls) => sumOf(calls) <= rate / 2 + drained(calls),
    },
    leaky: {
      limit: leakyBucket({ name, capacity: rate / 2, rate, per }),
      allows: (calls) => sumOf(calls) <= Math.max(...calls.map(({ cost }) => cost)) + drained(calls),
    },
    window: {
      limit: slidingWindow({ name, capacity: rate, per }),
      allows: (calls) => sumOf(calls) <= rate || spanOf(calls) >= periodMs - LEAVES_WITHIN_MS,
    },
    quota: {
      limit: quota({ name, capacity: rate, per: 'minute' }),
      allows: (calls) =>
        sumOf(calls) <= rate || calls[0].at - LEAVES_WITHIN_MS < calls.at(-1).at - (calls.at(-1).at % 60_000),
    },
    // Each call works for one period.
    slots: {
      limit: concurrencyLimit({ name, capacity: rate }),
      allows: (calls) => sumOf(calls) <= rate || spanOf(calls) >= periodMs,
    },
  }[kind];
}

/** Runs for so many periods, and fails if a limit is exceeded. Gives the calls that left, by limit and by process. */
async function play({ kinds, rates, processes, periods }) {
  const periodMs = Math.max(...kinds.map((kind) => PERIODS_MS[kind]));
  const roundTripsMs = processes.map(({ roundTripMs }) => roundTripMs);
  const { limiters, clock, sleep, pass, close } = await startDistant(redis.options(), roundTripsMs);
  const limits = kinds.map((kind, i) => ({ ...limitOf(kind, `limit ${i}`, rates[i], periodMs), calls: [] as Call[] }));
  const timesByProcess = processes.map(() => [] as number[]);

  for (const [i, { uses, cost, callers }] of processes.entries()) {
    const entries = uses.map((used) => ({ limit: limits[used].limit, key: 'k', cost }));
    const work = () => {
      timesByProcess[i].push(clock.now() / periodMs);
      for (const used of uses) limits[used].calls.push({ at: clock.now(), cost });
      return uses.some((used) => kinds[used] === 'slots') && sleep(periodMs);
    };
    keepCalling(callers, (signal) => limiters[i].run(entries, work, { signal, maxWait: Infinity }));
  }
  await pass(periods * periodMs);
  const callsByLimit = limits.map(({ calls }) => [...calls]);
  const times = structuredClone(timesByProcess);
  await close();

  for (const [i, calls] of callsByLimit.entries()) {
    const { allows } = limits[i];
    for (let last = 0; last < calls.length; last++) {
      for (let first = last; first >= 0 && calls[last].at - calls[first].at <= periodMs; first--) {
        if (!allows(calls.slice(first, last + 1)))
          throw new Error(`Too much left from ${calls[first].at} to ${calls[last].at}`);
      }
    }
  }
  return { periodMs, callsByLimit, timesByProcess: times };
}

const kind = fc.constantFrom(...KINDS);
const roundTripMs = fc.constantFrom(0, 2, 6, 20);
const threeOf = (process) =>
  fc.uniqueArray(process, { minLength: 3, maxLength: 3, selector: (p: any) => p.roundTripMs });

test.each(KINDS)('97%% of the rate of a %s is used, in equal shares, alone or in a list of two', async (first) => {
  const scenario = fc.record({
    second: fc.option(kind, { nil: undefined }),
    processes: threeOf(fc.record({ roundTripMs, cost: fc.constantFrom(1, 2, 3) })),
  });
  const check = async ({ second, processes }) => {
    const { periodMs, callsByLimit, timesByProcess } = await play({
      kinds: second ? [first, second] : [first],
      rates: [RATE, 3 * RATE],
      processes: processes.map((each) => ({ ...each, uses: second ? [0, 1] : [0], callers: RATE / each.cost })),
      periods: 4.5,
    });
    // The time from each token to the one a whole period's worth later. A count would hide late bursts.
    const times = callsByLimit[0].flatMap(({ at, cost }) => Array(cost).fill(at)).slice(RATE);
    const spans = times.slice(RATE).map((at, i) => at - times[i]);
    const share = (periodMs * spans.length) / spans.reduce((a, b) => a + b);
    const tokens = timesByProcess.map((own, i) => own.filter((at) => at >= 1.5).length * processes[i].cost);
    expect(share).toBeGreaterThanOrEqual(0.97);
    // Each limit counts its own shares, and only while it is the one that a process waits for.
    expect(Math.min(...tokens) / Math.max(...tokens)).toBeGreaterThanOrEqual(second ? 0.2 : 0.6);
  };
  await fc.assert(fc.asyncProperty(scenario, check), { ...seeded(2), endOnFailure: true });
});

test('no call starves, whatever it costs and whichever limits it needs', async () => {
  const uses = fc.constantFrom([0], [1], [0, 1], [0, 1]);
  const size = fc.constantFrom({ cost: 6, callers: 40 }, { cost: 60, callers: 1 }, { cost: 50, callers: 4 });
  const scenario = fc.record({
    kinds: fc.tuple(kind, kind),
    processes: threeOf(fc.tuple(fc.record({ roundTripMs, uses }), size).map(([a, b]) => ({ ...a, ...b }))),
  });
  const periods = 10;
  const check = async (given) => {
    const { timesByProcess } = await play({ ...given, rates: [RATE, RATE], periods });
    const longestGap = (times) => Math.max(...[...times, periods].map((at, i) => at - (times[i - 1] ?? 0)));
    expect(Math.max(...timesByProcess.map(longestGap))).toBeLessThanOrEqual(8);
  };
  await fc.assert(fc.asyncProperty(scenario, check), { ...seeded(5), endOnFailure: true });
});
