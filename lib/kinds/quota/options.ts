import type { RuleOptions } from '../../core/rule.js';
import type { Numeric, Settings } from '../../core/settings.js';
import { COUNTING, type Kind } from '../kind.js';
import type { AnyRequest, CountingOptions, Defined } from '../options.js';
import { mayVary } from '../plan.js';
import { QUOTA_FORMAT } from './format.js';
import { readCalendar, readPeriod } from './read-calendar.js';
import { QuotaRule } from './rule.js';

/** What a quota's `plan` may change. */
export interface QuotaPlan {
  capacity?: Numeric;
  /** An IANA name such as `'Europe/Berlin'`. Default `'UTC'`. */
  timeZone?: string | null;
  /** A moment at which some period starts, such as a billing date. A `Date`, or ISO 8601 text. */
  anchor?: Date | string | null;
  /** Count, and send headers, but never refuse for lack of room. `used` then goes past `capacity`. */
  soft?: boolean | string | null;
}

export interface QuotaOptions<Req = AnyRequest> extends QuotaPlan, CountingOptions<Req, QuotaPlan> {
  /** The most that is admitted in one period. */
  capacity: Numeric;
  /** `'minute'`, `'hour'`, `'day'`, `'week'` (from Monday), `'month'` or `'year'`. */
  per: string;
}

/** What `quota` returns. */
export type QuotaDefinition<Req = AnyRequest> = Readonly<Omit<QuotaOptions<Req>, 'capacity'>> & Defined<'quota'>;

export const quota: Kind<QuotaRule, 'quota'> = {
  name: 'quota',
  title: 'quota',
  decorator: '@Quota',
  factory: 'quota',
  options: ['per', 'timeZone', 'anchor', 'soft', ...COUNTING],
  numbers: ['timeZone', 'anchor', 'soft'],
  format: QUOTA_FORMAT,
  limitsGuessing: false,
  create(settings, common) {
    const soft = readSoft(settings, false);
    if (soft && !mayVary(settings)) checkSoft(settings, common);
    return new QuotaRule({ ...common, calendar: readCalendar(settings, readPeriod(settings)), soft, isClosed: false });
  },
  vary(rule, settings, changes) {
    const { period } = rule.calendar;
    if (settings.get('per') != null && readPeriod(settings) !== period) {
      settings.reject('per', `A quota's period cannot change. It is one ${period}.`);
    }
    return new QuotaRule({
      ...rule,
      ...changes,
      calendar: readCalendar(settings, period, rule.calendar),
      soft: readSoft(settings, rule.soft),
      isClosed: isClosed(rule, settings, changes.capacity),
    });
  },
  capacityOfPlan: (rule, plan) => plan.unbounded('capacity', rule.capacity),
  describe: ({ calendar: { period, zone, anchor }, soft }) => ({
    per: period,
    timeZone: zone.name,
    ...(anchor !== undefined && { anchor: new Date(anchor).toISOString() }),
    ...(soft && { soft }),
  }),
  summarize: (rule) => Object.entries(quota.describe(rule)).map((entry) => entry.join(' ')),
  explain(rule) {
    const { per, timeZone, anchor } = quota.describe(rule);
    return `${rule.capacity} in each ${per} (${timeZone}${anchor ? `, counted from ${anchor}` : ''})${rule.soft ? ', and more is not refused' : ''}`;
  },
};

function checkSoft(settings: Settings, { blockMs, reserved }: RuleOptions): void {
  const advice = 'Remove one of the two.';
  if (blockMs > 0) settings.reject('blockFor', `A "soft" quota never refuses, so no block would ever start. ${advice}`);
  if (reserved > 0) settings.reject('reserved', `A "soft" quota never refuses, so it can keep nothing back. ${advice}`);
}

/** A capacity of 0 shuts a caller out, unless it comes with `soft`. */
function isClosed(rule: QuotaRule, settings: Settings, capacity: number): boolean {
  if (capacity > 0 || settings.get('soft') != null) return false;
  return settings.has('capacity') || rule.isClosed;
}

function readSoft(settings: Settings, fallback: boolean): boolean {
  return settings.get('soft') == null ? fallback : settings.choice('soft', [false, true]);
}
