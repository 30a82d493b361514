// The options of the sliding window.
import { writeDuration } from '../../core/duration.js';
import type { Duration, Numeric } from '../../core/settings.js';
import { COUNTING, type Kind } from '../kind.js';
import type { AnyRequest, CountingOptions, Defined } from '../options.js';
import { checkPeriodName } from '../plan.js';
import { WINDOW_FORMAT } from './format.js';
import { WindowRule } from './rule.js';

/** What a sliding window's `plan` may change. */
export interface SlidingWindowPlan {
  capacity: Numeric;
  per?: Duration | null;
}

export interface SlidingWindowOptions<Req = AnyRequest> extends CountingOptions<Req, SlidingWindowPlan> {
  /** The most that is admitted in any span of `per`. */
  capacity: Numeric;
  /** The length of the window, with its unit: `'10s'`, `'1 minute'`, `'24h'`. */
  per: Duration;
}

/** What `slidingWindow` returns. */
export type SlidingWindowDefinition<Req = AnyRequest> = Readonly<Omit<SlidingWindowOptions<Req>, 'capacity'>> &
  Defined<'window'>;

export const window: Kind<WindowRule, 'window'> = {
  name: 'window',
  title: 'sliding window',
  decorator: '@SlidingWindow',
  factory: 'slidingWindow',
  options: ['per', ...COUNTING],
  overridable: { per: 'text' },
  format: WINDOW_FORMAT,
  limitsGuessing: true,

  create: (settings, common) => new WindowRule({ ...common, perMs: settings.positiveDuration('per') }),

  vary(rule, settings, changes) {
    const perMs = settings.hasValue('per') ? settings.positiveDuration('per') : rule.perMs;
    return new WindowRule({ ...rule, ...changes, perMs });
  },

  capacityOfPlan(_rule, plan) {
    checkPeriodName(plan);
    return plan.unbounded('capacity');
  },

  describe: ({ perMs }) => ({ per: writeDuration(perMs) }),
  summarize: ({ perMs }) => [`a length of ${writeDuration(perMs)}`],
  explain: ({ capacity, perMs }) => `at most ${capacity} in any ${writeDuration(perMs)}`,
};
