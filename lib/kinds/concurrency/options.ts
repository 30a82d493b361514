// The options of the concurrency limit. config/parse-limit.ts reads `maxWait` and `maxHold`.
import type { Duration, MaxWait, Numeric } from '../../core/settings.js';
import type { Kind } from '../kind.js';
import type { AnyRequest, CommonOptions, Defined } from '../options.js';
import { CONCURRENCY_FORMAT } from './format.js';
import { ConcurrencyRule } from './rule.js';

export interface ConcurrencyLimitOptions<Req = AnyRequest> extends CommonOptions<Req, { capacity: Numeric }> {
  /** The most that run at once, in all processes together. */
  capacity: Numeric;
  /** How long a request waits for a slot. Without it the guard refuses at once, and `run` waits 30 s. */
  maxWait?: MaxWait;
  /** How long a handler that still runs keeps its slot after its response has ended. Default `'15m'`. */
  maxHold?: Duration;
}

/** What `concurrencyLimit` returns. */
export type ConcurrencyDefinition<Req = AnyRequest> = Readonly<Omit<ConcurrencyLimitOptions<Req>, 'capacity'>> &
  Defined<'concurrency'>;

export const concurrency: Kind<ConcurrencyRule, 'concurrency'> = {
  name: 'concurrency',
  title: 'concurrency limit',
  decorator: '@ConcurrencyLimit',
  factory: 'concurrencyLimit',
  options: ['maxWait', 'maxHold'],
  overridable: {},
  format: CONCURRENCY_FORMAT,
  limitsGuessing: false,
  create: (_settings, common) => new ConcurrencyRule(common),
  vary: (rule, _settings, changes) => new ConcurrencyRule({ ...rule, ...changes }),
  capacityOfPlan: (_rule, plan) => plan.unbounded('capacity'),
  describe: () => ({}),
  summarize: () => [],
  explain: ({ capacity }) => `${capacity} running at once`,
};
