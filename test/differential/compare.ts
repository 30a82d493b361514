// While every limit has room, an app must behave as it does without us. So each test here runs the same traffic against
// an app without the module, and against the same app with each variant below.
import { expect, test } from '@jest/globals';
import { applyDecorators } from '@nestjs/common';
import fc from 'fast-check';
import { ConcurrencyLimit, LeakyBucket, Quota, RateLimitService, SlidingWindow, TokenBucket } from 'nestjs-buckets';
import { bothStores, ourLogs, sharedRedis } from '../support/harness.js';
import { seeded } from '../support/seed.js';

const ROOM = { capacity: 100_000 };

const LIMITS = {
  'a token bucket': () => TokenBucket({ ...ROOM, rate: 1 }),
  'a leaky bucket': () => LeakyBucket({ ...ROOM, rate: 1, immediate: 50_000 }),
  'a sliding window': () => SlidingWindow({ ...ROOM, per: '1m' }),
  'a quota': () => Quota({ ...ROOM, per: 'year' }),
  'a concurrency limit': () => ConcurrencyLimit(ROOM),
  'a concurrency limit that may wait': () => ConcurrencyLimit({ ...ROOM, maxWait: '5s' }),
  'limits with callbacks and a count': () =>
    applyDecorators(
      TokenBucket({ ...ROOM, rate: 1, count: 'failures', blockFor: ['1m', '1h'] }),
      SlidingWindow({ ...ROOM, per: '1m', key: (req) => req.user?.id ?? 'anonymous', plan: async () => ROOM }),
      ConcurrencyLimit({ ...ROOM, key: () => 'all' }),
    ),
};

/** What a run is given: the module's options, and a decorator for its handlers. */
export interface Variant {
  options: any;
  limited: () => any;
}

class NoLimiter {}

/** The harness asks every app for the service, so this one has a placeholder. */
const WITHOUT_US: Variant = {
  options: { module: NoLimiter, providers: [{ provide: RateLimitService, useValue: {} }] },
  limited: () => applyDecorators(),
};

const redis = sharedRedis();

/** `run` starts an app, sends its traffic, and gives all that the handlers saw and the clients got. */
export function compare(run: (variant: Variant) => Promise<unknown>, check: (expected: any) => void) {
  let expected;
  test('without the module', async () => {
    expected = await run(WITHOUT_US);
    check(expected);
  });
  for (const [limit, limited] of Object.entries(LIMITS)) {
    for (const [store, storeOptions] of bothStores(redis)) {
      test.each([false, true])(`${limit}, in ${store}, with shedLoad: %s`, async (shedLoad) => {
        // A long timeout, so that a busy machine is not taken for an outage.
        const options = { ...storeOptions(), shedLoad, timeout: '10s' };
        expect(await run({ options, limited })).toEqual(expected);
        expect(ourLogs().filter(({ level }) => level !== 'log')).toEqual([]);
      });
    }
  }
}

/** Each of the kinds twice, in a seeded order, with a seeded text each. */
export function traffic<Kind>(kinds: Kind[]) {
  const all = [...kinds, ...kinds];
  const order = fc.shuffledSubarray(all, { minLength: all.length });
  const texts = fc.array(fc.string({ unit: 'grapheme', maxLength: 40 }), {
    minLength: all.length,
    maxLength: all.length,
  });
  const [[shuffled, drawn]] = fc.sample(fc.tuple(order, texts), { ...seeded(1), numRuns: 1 });
  return shuffled.map((kind, id) => ({ kind, id, text: drawn[id] }));
}

const OURS = /^(ratelimit|ratelimit-policy)$/i;

/** A response's headers without the date, and without ours. */
export function appHeaders(headers: object) {
  const kept = Object.entries(headers).filter(([name]) => name !== 'date' && !OURS.test(name));
  const withoutOurs = (list) =>
    String(list)
      .split(/,\s*/)
      .filter((name) => !OURS.test(name));
  return Object.fromEntries(
    kept.map(([name, value]) => [name, name === 'access-control-expose-headers' ? withoutOurs(value) : value]),
  );
}
