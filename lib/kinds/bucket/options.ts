// The options of the token bucket and the leaky bucket. Both become a `BucketRule`.
import { writeDuration } from '../../core/duration.js';
import type { Duration, MaxWait, Numeric, Settings } from '../../core/settings.js';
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

type Rate = Pick<BucketRule, 'rate' | 'periodMs'>;

/** For a bucket that needs no rate, and was given none. */
const UNUSED_RATE: Rate = { rate: 1, periodMs: 1000 };

export const token: Kind<BucketRule, 'token'> = {
  name: 'token',
  title: 'token bucket',
  decorator: '@TokenBucket',
  factory: 'tokenBucket',
  options: ['rate', 'per', ...COUNTING],
  overridable: { rate: 'number', per: 'text' },
  format: BUCKET_FORMAT,
  limitsGuessing: true,

  create(settings, common) {
    const rate = readRate(settings, common.capacity);
    return new BucketRule({ ...common, ...rate, immediate: Infinity });
  },

  vary(rule, settings, changes) {
    const rate = readRate(settings, changes.capacity, rule);
    return new BucketRule({ ...rule, ...changes, ...rate });
  },

  capacityOfPlan(_rule, plan) {
    const capacity = plan.unbounded('capacity');
    if (needsRate(capacity)) {
      // A new capacity with the declared rate is usually a mistake, so we throw if the plan has no rate.
      plan.positive('rate');
      checkPeriodName(plan);
    }
    return capacity;
  },

  describe: ({ rate, periodMs }) => ({ rate, per: writeDuration(periodMs) }),

  summarize({ tokensPerMs }) {
    // The rounding makes 60 a minute and 1 a second give the same text.
    const perSecond = Number((tokensPerMs * 1000).toPrecision(12));
    return [`${perSecond} a second`];
  },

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
    const immediate = readImmediate(settings, common.capacity);
    const rate = readRate(settings, common.capacity);
    return new BucketRule({ ...common, ...rate, immediate });
  },

  explain: ({ capacity, rate, periodMs }) =>
    `${rate} every ${writeDuration(periodMs)}, evenly spaced, with up to ${capacity} queued`,
};

function readImmediate(settings: Settings, capacity: number): number {
  // With a plan, some callers may have a larger capacity than this one. A capacity of 0 comes from a plan too.
  const hasPlan = capacity === 0 || mayVary(settings);
  const most = hasPlan ? Infinity : Math.max(1, capacity);
  return settings.number('immediate', 'a number from 1 to capacity', (value) => value >= 1 && value <= most, 1);
}

/** What `settings` leaves out is taken from `base`. */
function readRate(settings: Settings, capacity: number, base?: Rate): Rate {
  // A bucket that needs no rate still keeps one that it is given, because an override of its capacity will need it.
  if (!needsRate(capacity) && !hasUsableRate(settings)) {
    const { rate, periodMs } = base ?? UNUSED_RATE;
    return { rate, periodMs };
  }

  return {
    rate: base && !settings.has('rate') ? base.rate : settings.positive('rate'),
    periodMs: base && !settings.hasValue('per') ? base.periodMs : settings.positiveDuration('per', '1s'),
  };
}

/** A bucket that refuses everything, or admits everything, needs no rate. */
function needsRate(capacity: number): boolean {
  return capacity > 0 && capacity < Infinity;
}

function hasUsableRate(settings: Settings): boolean {
  if (!settings.hasValue('rate')) return false;
  const rate = settings.unbounded('rate');
  return rate > 0 && rate < Infinity;
}
