// The only place that works out a caller's numbers. It reads no clock and keeps nothing.
import { roomTimes, roomWithCapacity } from '../core/room.js';
import type { Rule } from '../core/rule.js';
import { Settings } from '../core/settings.js';
import type { KnownKind } from '../kinds/index.js';

interface DeclaredRule {
  readonly kind: KnownKind;
  readonly rule: Rule;
}

/** An override that applies to a caller. */
export interface OverrideNumbers {
  readonly numbers: object;
  /** Whether it is for this caller's key, and not for everyone. */
  readonly isForKey: boolean;
  /** On the store's clock. Infinity if it is permanent. */
  readonly expiresAt: number;
}

const NO_NUMBERS = new Settings('No numbers', {});

/** The first step: the rule under the numbers that a `plan` callback returned. */
export function withPlan({ kind, rule }: DeclaredRule, plan: unknown): Rule {
  if (plan === undefined || plan === null) return rule;
  const settings = new Settings(`The plan of rate limit "${rule.name}"`, plan);
  return kind.vary(rule, settings, roomWithCapacity(rule.declared, kind.capacityOfPlan(rule, settings)));
}

/**
 * The caller's rule, from the rule of their plan. Their own numbers are those of the key's override, else of the
 * limit's, else of the plan. Then each `scale` multiplies them. If an override ends, the rule says what follows.
 *
 * @param overrides For one target, the permanent one comes before the temporary one.
 */
export function withOverrides(kind: KnownKind, planned: Rule, overrides: readonly OverrideNumbers[]): Rule {
  const rule = ruleUnder(kind, planned, overrides);
  const at = Math.min(...overrides.map(({ expiresAt }) => expiresAt));
  if (at === Infinity) return rule;
  const lasting = overrides.filter(({ expiresAt }) => expiresAt > at);
  const next = withOverrides(kind, planned, lasting);
  return kind.vary(rule, NO_NUMBERS, { ...rule.room, expiry: { at, next } });
}

/** The rule under one permanent override. It throws if the numbers are not valid. */
export function withOverride(kind: KnownKind, rule: Rule, numbers: object): Rule {
  return ruleUnder(kind, rule, [{ numbers, isForKey: true, expiresAt: Infinity }]);
}

export function readScale(settings: Settings): number {
  const scale = settings.number('scale', 'a number of 0 or more, such as 0.5', (value) => value >= 0);
  const other = settings.names().find((option) => option !== 'scale' && settings.has(option));
  return other ? settings.reject(other, 'With "scale", give no other numbers.') : scale;
}

function ruleUnder(kind: KnownKind, planned: Rule, overrides: readonly OverrideNumbers[]): Rule {
  const forEveryone = overrides.filter(({ isForKey }) => !isForKey);
  const forKey = overrides.filter(({ isForKey }) => isForKey);
  let rule = planned;
  let scale = 1;
  for (const { numbers, isForKey } of [...forEveryone, ...forKey]) {
    const settings = new Settings(`The override of rate limit "${rule.name}"`, numbers);
    settings.allowOnly(['capacity', ...kind.numbers, 'scale']);
    if (settings.has('scale')) {
      scale *= readScale(settings);
    } else if (isForKey || planned.capacity > 0) {
      // A plan of 0 shuts a caller out, and an override for everyone must not let them in.
      rule = kind.vary(rule, settings, roomWithCapacity(rule.declared, settings.unbounded('capacity', rule.capacity)));
    }
  }
  return scaled(kind, rule, scale);
}

function scaled(kind: KnownKind, rule: Rule, scale: number): Rule {
  // A soft quota refuses nobody. To lower it would only turn included calls into overage.
  if (scale === 1 || rule.isSoft) return rule;
  const { rate } = kind.describe(rule);
  const numbers = typeof rate === 'number' ? { rate: rate * scale } : {};
  const settings = new Settings(`The "scale" of rate limit "${rule.name}"`, numbers);
  return kind.vary(rule, settings, roomTimes(rule.room, scale));
}
