// The options of a quota: their public types, and the `Kind` that turns them into a `QuotaRule`.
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
  /** An IANA name such as `'Europe/Berlin'`. Default `'UTC'`. A day there can have 23 or 25 hours. */
  timeZone?: string | null;
  /** A moment at which some period starts, such as a billing date. A `Date`, or ISO 8601 text. */
  anchor?: Date | string | null;
  /**
   * Count, and send headers, but never refuse for lack of room. `used` then goes past `capacity`. A plan or an override
   * of 0 refuses, unless it has `soft: true` itself. `blockFor` and `reserved` stop the boot, unless the quota has a
   * plan, which may turn `soft` off.
   */
  soft?: boolean | string | null;
}

export interface QuotaOptions<Req = AnyRequest> extends QuotaPlan, CountingOptions<Req, QuotaPlan> {
  /** The most that is admitted in one period. */
  capacity: Numeric;
  /**
   * `'minute'`, `'hour'`, `'day'`, `'week'` (from Monday), `'month'` or `'year'`. After a deploy that makes it shorter,
   * the running period ends when the new one does.
   */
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
  overridable: { timeZone: 'text', anchor: 'text', soft: 'boolean' },
  format: QUOTA_FORMAT,
  limitsGuessing: false,

  create(settings, common) {
    const soft = readSoft(settings) ?? false;
    if (soft && !mayVary(settings)) checkSoft(settings, common);

    const calendar = readCalendar(settings, readPeriod(settings));
    return new QuotaRule({ ...common, calendar, soft, isClosed: false });
  },

  vary(rule, settings, changes) {
    const { period } = rule.calendar;
    if (settings.hasValue('per') && readPeriod(settings) !== period) {
      settings.reject('per', `A quota's period cannot change. It is one ${period}.`);
    }

    return new QuotaRule({
      ...rule,
      ...changes,
      calendar: readCalendar(settings, period, rule.calendar),
      soft: readSoft(settings) ?? rule.soft,
      isClosed: isClosed(rule, settings, changes.capacity),
    });
  },

  // A plan may give only a time zone or an anchor, and keep the declared capacity.
  capacityOfPlan: (rule, plan) => plan.unbounded('capacity', rule.capacity),

  describe({ calendar, soft }) {
    const numbers: Record<string, unknown> = { per: calendar.period, timeZone: calendar.zone.name };
    if (calendar.anchor !== undefined) numbers.anchor = new Date(calendar.anchor).toISOString();
    if (soft) numbers.soft = true;
    return numbers;
  },

  summarize: (rule) => Object.entries(quota.describe(rule)).map(([option, value]) => `${option} ${value}`),

  explain(rule) {
    const { per, timeZone, anchor } = quota.describe(rule);
    const countedFrom = anchor ? `, counted from ${anchor}` : '';
    const ifSoft = rule.soft ? ', and more is not refused' : '';
    return `${rule.capacity} in each ${per} (${timeZone}${countedFrom})${ifSoft}`;
  },
};

/** Undefined if the option has no value. */
function readSoft(settings: Settings): boolean | undefined {
  return settings.hasValue('soft') ? settings.choice('soft', [false, true]) : undefined;
}

/** Throws for an option that has no effect on a soft quota. */
function checkSoft(settings: Settings, { blockMs, reserved }: RuleOptions): void {
  const advice = 'Remove one of the two.';
  if (blockMs > 0) settings.reject('blockFor', `A "soft" quota never refuses, so no block would ever start. ${advice}`);
  if (reserved > 0) settings.reject('reserved', `A "soft" quota never refuses, so it can keep nothing back. ${advice}`);
}

/** A plan or an override with a capacity of 0 shuts a caller out of a soft quota too, unless it also gives `soft`. */
function isClosed(rule: QuotaRule, settings: Settings, capacity: number): boolean {
  if (capacity > 0 || settings.hasValue('soft')) return false;
  // If these settings give no capacity, the 0 is from earlier ones, and those have decided.
  return settings.has('capacity') || rule.isClosed;
}
