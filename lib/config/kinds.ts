import { BucketRule } from '../core/bucket.js';
import { ConcurrencyRule } from '../core/concurrency.js';
import { QuotaRule } from '../core/quota.js';
import type { Rule, RuleOptions } from '../core/rule.js';
import { readCalendar, readPeriod } from './calendar.js';
import type { LimitKind } from './limit-options.js';
import type { Settings } from './settings.js';

/** How the options of one kind of limit become a rule. */
export interface Kind<R extends Rule = Rule> {
  /** For messages. */
  readonly title: string;
  readonly decorator: string;
  readonly factory: string;
  /** Beside the options that every kind has. */
  readonly options: readonly string[];
  /** What a plan or an override may change, beside `capacity`. */
  readonly numbers: readonly string[];
  create(settings: Settings, common: RuleOptions): R;
  /** The rule with the numbers that `settings` has, and otherwise its own. */
  vary(rule: R, settings: Settings, capacity: number): R;
  /** Its numbers beside `capacity`, as a user would write them. */
  describe(rule: R): Record<string, unknown>;
}

const COUNTING = ['count', 'blockFor'];

const token: Kind<BucketRule> = {
  title: 'token bucket',
  decorator: '@TokenBucket',
  factory: 'tokenBucket',
  options: ['rate', 'per', ...COUNTING],
  numbers: ['rate', 'per'],
  create: (settings, common) =>
    new BucketRule({ ...common, ...readRate(settings, common.capacity), immediate: Infinity }),
  vary: (rule, settings, capacity) => new BucketRule({ ...rule, capacity, ...readRate(settings, capacity, rule) }),
  describe: ({ rate, periodMs }) => ({ rate, per: writeDuration(periodMs) }),
};

const leaky: Kind<BucketRule> = {
  ...token,
  title: 'leaky bucket',
  decorator: '@LeakyBucket',
  factory: 'leakyBucket',
  options: [...token.options, 'immediate', 'maxWait'],
  create(settings, common) {
    const most = common.capacity === 0 ? Infinity : Math.max(1, common.capacity);
    const immediate = settings.number('immediate', 'a number from 1 to capacity', (n) => n >= 1 && n <= most, 1);
    return new BucketRule({ ...common, ...readRate(settings, common.capacity), immediate });
  },
};

const quota: Kind<QuotaRule> = {
  title: 'quota',
  decorator: '@Quota',
  factory: 'quota',
  options: ['per', 'timeZone', 'anchor', ...COUNTING],
  numbers: ['timeZone', 'anchor'],
  create: (settings, common) => new QuotaRule({ ...common, calendar: readCalendar(settings, readPeriod(settings)) }),
  vary(rule, settings, capacity) {
    const { period } = rule.calendar;
    if (settings.get('per') != null && readPeriod(settings) !== period) {
      settings.reject('per', `A quota's period cannot change. It is one ${period}.`);
    }
    return new QuotaRule({ ...rule, capacity, calendar: readCalendar(settings, period, rule.calendar) });
  },
  describe: ({ calendar: { period, timeZone, anchor } }) => ({
    per: period,
    timeZone,
    ...(anchor !== undefined && { anchor: new Date(anchor).toISOString() }),
  }),
};

const concurrency: Kind<ConcurrencyRule> = {
  title: 'concurrency limit',
  decorator: '@ConcurrencyLimit',
  factory: 'concurrencyLimit',
  options: ['maxWait'],
  numbers: [],
  create: (_, common) => new ConcurrencyRule(common),
  vary: (rule, _, capacity) => new ConcurrencyRule({ ...rule, capacity }),
  describe: () => ({}),
};

export const KINDS: Record<LimitKind, Kind> = { token, leaky, quota, concurrency };

function readRate(settings: Settings, capacity: number, base?: BucketRule): { rate: number; periodMs: number } {
  // A bucket that refuses or admits everything never drains, so its rate does not matter.
  if (capacity === 0 || capacity === Infinity) {
    if (settings.get('rate') !== null) settings.unbounded('rate', 0);
    return { rate: base?.rate ?? 1, periodMs: base?.periodMs ?? 1000 };
  }
  return {
    rate: base && !settings.has('rate') ? base.rate : settings.positive('rate'),
    periodMs: base && settings.get('per') == null ? base.periodMs : settings.positiveDuration('per', '1s'),
  };
}

function writeDuration(ms: number): string {
  const units = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 };
  const [unit, size] = Object.entries(units).find(([, length]) => ms % length === 0) ?? ['ms', 1];
  return `${ms / size}${unit}`;
}
