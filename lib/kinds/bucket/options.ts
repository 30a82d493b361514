import { writeDuration } from '../../core/duration.js';
import { type Duration, type MaxWait, type Numeric, type Settings } from '../../core/settings.js';
import { COUNTING, type Kind } from '../kind.js';
import type { AnyRequest, CountingOptions, Defined } from '../options.js';
import { checkPeriodName, mayVary } from '../plan.js';
import { BUCKET_FORMAT } from './format.js';
import { BucketRule } from './rule.js';

/** The numbers of a bucket. */
export interface RateLimitPlan {
  /** The most that can be used at once: a token bucket's burst, or a leaky bucket's queue. */
  capacity: Numeric;
  /** How much comes back, continuously, in every `per`. */
  rate: Numeric;
  /** The time that `rate` is counted over, with its unit: `'1s'` (the default), `'5 minutes'`, `'1d'`. */
  per?: Duration;
}

/** With a capacity of 0 or Infinity, a plan needs no rate. */
type BucketPlan = { capacity: Numeric; rate: Numeric; per?: Duration | null } | { capacity: number; rate?: null };

export interface TokenBucketOptions<Req = AnyRequest> extends RateLimitPlan, CountingOptions<Req, BucketPlan> {}

export interface LeakyBucketOptions<Req = AnyRequest> extends TokenBucketOptions<Req> {
  /** How many may go at once before the rest are paced. Default 1. With `capacity`, nothing is held. */
  immediate?: Numeric;
  /** A request that would be held longer is refused. Default `'30s'`. */
  maxWait?: MaxWait;
}

/** What `tokenBucket` and `leakyBucket` return. Spread it to vary an option: `{ ...limit, cost: 5 }`. */
export type Limit<Req = AnyRequest> = Readonly<Omit<LeakyBucketOptions<Req>, 'capacity' | 'rate'>> &
  Defined<'token' | 'leaky'> & { readonly rate: number };

export const token: Kind<BucketRule, 'token'> = {
  name: 'token',
  title: 'token bucket',
  decorator: '@TokenBucket',
  factory: 'tokenBucket',
  options: ['rate', 'per', ...COUNTING],
  numbers: ['rate', 'per'],
  format: BUCKET_FORMAT,
  limitsGuessing: true,
  create: (settings, common) =>
    new BucketRule({ ...common, ...readRate(settings, common.capacity), immediate: Infinity }),
  vary: (rule, settings, changes) =>
    new BucketRule({ ...rule, ...changes, ...readRate(settings, changes.capacity, rule) }),
  capacityOfPlan(_, plan) {
    const capacity = plan.unbounded('capacity');
    if (capacity === 0 || capacity === Infinity) return capacity;
    // A new capacity with the declared rate is more often a mistake than not.
    plan.positive('rate');
    checkPeriodName(plan);
    return capacity;
  },
  describe: ({ rate, periodMs }) => ({ rate, per: writeDuration(periodMs) }),
  summarize: ({ tokensPerMs }) => [`${Number((tokensPerMs * 1000).toPrecision(12))} a second`],
  explain: ({ capacity, rate, periodMs }) => `bursts of ${capacity}, then ${rate} every ${writeDuration(periodMs)}`,
  normalize: ({ rate }, options) => ({ rate, per: options.get('per', '1s') }),
};

export const leaky: Kind<BucketRule, 'leaky'> = {
  ...token,
  name: 'leaky',
  title: 'leaky bucket',
  decorator: '@LeakyBucket',
  factory: 'leakyBucket',
  options: [...token.options, 'immediate', 'maxWait'],
  create(settings, common) {
    const most = common.capacity === 0 || mayVary(settings) ? Infinity : Math.max(1, common.capacity);
    const immediate = settings.number('immediate', 'a number from 1 to capacity', (n) => n >= 1 && n <= most, 1);
    return new BucketRule({ ...common, ...readRate(settings, common.capacity), immediate });
  },
  explain: ({ capacity, rate, periodMs }) =>
    `${rate} every ${writeDuration(periodMs)}, evenly spaced, with up to ${capacity} queued`,
};

function readRate(settings: Settings, capacity: number, base?: BucketRule): { rate: number; periodMs: number } {
  // A bucket that refuses or admits everything needs no rate. If it has one, an override of its capacity keeps that.
  const needsRate = capacity > 0 && capacity < Infinity;
  const given = needsRate || settings.get('rate') === null ? 0 : settings.unbounded('rate', 0);
  if (!needsRate && (given === 0 || given === Infinity))
    return { rate: base?.rate ?? 1, periodMs: base?.periodMs ?? 1000 };
  return {
    rate: base && !settings.has('rate') ? base.rate : settings.positive('rate'),
    periodMs: base && settings.get('per') == null ? base.periodMs : settings.positiveDuration('per', '1s'),
  };
}
