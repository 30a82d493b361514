import type { Settings } from '../core/settings.js';

const PERIOD_ALIAS =
  /^(pre|period|ttl|window|interval|duration)(_?(in_?)?(ms|millis|s|secs?|seconds|mins?|minutes))?$/i;

/** We ignore a plan's other fields, because it is often a database row. But these would be `per` in disguise. */
export function checkPeriodName(plan: Settings): void {
  const alias = plan.names().find((field) => PERIOD_ALIAS.test(field) && plan.get(field) !== null);
  if (alias && plan.get('per') == null) plan.reject(alias, 'If that is the period, call it "per".');
}

/** Options that mean nothing together under the declared numbers may still mean something under a plan's. */
export function mayVary(options: Settings): boolean {
  return options.has('plan') || options.has('planByKey');
}
