// The only place that works out a caller's numbers. It reads no clock and keeps nothing.
// A declared rule goes through `withPlan`, and the result through `withOverrides`.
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
  const capacity = kind.capacityOfPlan(rule, settings);
  return kind.vary(rule, settings, roomWithCapacity(rule.declared, capacity));
}

/**
 * The second step: the caller's rule, from the rule of their plan. Their own numbers come from the override for their
 * key, else from the override for everyone, else from the plan. Then each `scale` multiplies those numbers.
 * If an override is temporary, the rule's `expiry` has the rule that follows. A retry that comes after a generous
 * override has ended meets that rule, and can be refused again, even if only the rounding of `Retry-After` made it late.
 *
 * @param overrides Of two for the same key, or two for everyone, the permanent one must come first.
 */
export function withOverrides(kind: KnownKind, planned: Rule, overrides: readonly OverrideNumbers[]): Rule {
  const rule = ruleUnder(kind, planned, overrides);
  const firstExpiry = Math.min(...overrides.map(({ expiresAt }) => expiresAt));
  if (firstExpiry === Infinity) return rule;

  const lasting = overrides.filter(({ expiresAt }) => expiresAt > firstExpiry);
  const expiry = { at: firstExpiry, next: withOverrides(kind, planned, lasting) };
  return kind.vary(rule, NO_NUMBERS, { ...rule.room, expiry });
}

/** The rule under one permanent override. It throws if the numbers are not valid. */
export function withOverride(kind: KnownKind, rule: Rule, numbers: object): Rule {
  return ruleUnder(kind, rule, [{ numbers, isForKey: true, expiresAt: Infinity }]);
}

export function readScale(settings: Settings): number {
  const scale = settings.number('scale', 'a number of 0 or more, such as 0.5', (value) => value >= 0);
  const other = settings.names().find((option) => option !== 'scale' && settings.has(option));
  if (other) settings.reject(other, 'With "scale", give no other numbers.');
  return scale;
}

/** Applies the overrides in turn, so a later one wins where two give the same number. */
function ruleUnder(kind: KnownKind, planned: Rule, overrides: readonly OverrideNumbers[]): Rule {
  const forEveryone = overrides.filter(({ isForKey }) => !isForKey);
  const forKey = overrides.filter(({ isForKey }) => isForKey);

  let rule = planned;
  let scale = 1;
  for (const { numbers, isForKey } of [...forEveryone, ...forKey]) {
    const settings = new Settings(`The override of rate limit "${rule.name}"`, numbers);
    settings.allowOnly(['capacity', ...Object.keys(kind.overridable), 'scale']);

    // A plan of 0 shuts a caller out, and an override for everyone must not let them in.
    const staysShutOut = planned.hasNoCapacity && !isForKey;
    if (settings.has('scale')) {
      scale *= readScale(settings);
    } else if (!staysShutOut) {
      const capacity = settings.unbounded('capacity', rule.capacity);
      rule = kind.vary(rule, settings, roomWithCapacity(rule.declared, capacity));
    }
  }
  return scaled(kind, rule, scale);
}

/** Multiplies the room, and the rate if the kind has one. */
function scaled(kind: KnownKind, rule: Rule, scale: number): Rule {
  // A soft quota refuses nobody. To lower it would only turn included calls into overage.
  if (scale === 1 || rule.isSoft) return rule;

  const { rate } = kind.describe(rule);
  const numbers = typeof rate === 'number' ? { rate: rate * scale } : {};
  const settings = new Settings(`The "scale" of rate limit "${rule.name}"`, numbers);
  return kind.vary(rule, settings, roomTimes(rule.room, scale));
}
