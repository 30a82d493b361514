// What several kinds need to know about plans.
import type { Settings } from '../core/settings.js';

/** Other names for a period, such as `ttl`, `windowMs` or `interval_in_seconds`. `pre` is a typo of `per`. */
const PERIOD_ALIAS =
  /^(pre|period|ttl|window|interval|duration)(_?(in_?)?(ms|millis|s|secs?|seconds|mins?|minutes))?$/i;

/**
 * We ignore the fields of a plan that we do not know, because a plan is often a database row. But to ignore a period
 * under another name would give the caller wrong numbers, so this throws for one.
 */
export function checkPeriodName(plan: Settings): void {
  if (plan.hasValue('per')) return;

  const alias = plan.names().find((field) => PERIOD_ALIAS.test(field) && plan.get(field) !== null);
  if (alias) plan.reject(alias, 'If that is the period, call it "per".');
}

/** Whether the limit has a plan. Options that have no effect with the declared numbers may have one with a plan's. */
export function mayVary(options: Settings): boolean {
  return options.has('plan') || options.has('planByKey');
}
