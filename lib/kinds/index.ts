// The list of the kinds. Add a new kind to `KINDS` and `AnyLimit`, and any new `overridable` option to `LimitNumbers`.
// "Adding a kind of limit" in docs/architecture.md has all the steps.
import type { Rule } from '../core/rule.js';
import type { Numeric } from '../core/settings.js';
import { leaky, type Limit, type RateLimitPlan, token } from './bucket/options.js';
import { concurrency, type ConcurrencyDefinition } from './concurrency/options.js';
import type { Kind } from './kind.js';
import type { AnyRequest } from './options.js';
import { quota, type QuotaDefinition, type QuotaPlan } from './quota/options.js';
import { type SlidingWindowDefinition, window } from './window/options.js';

/** Every kind of limit. */
export const KINDS = [token, leaky, quota, concurrency, window] as const;

/** A limit of any kind. */
export type AnyLimit<Req = AnyRequest> =
  Limit<Req> | QuotaDefinition<Req> | ConcurrencyDefinition<Req> | SlidingWindowDefinition<Req>;

/** The numbers of a limit of any kind. An override may give only some of them. */
export type LimitNumbers = Partial<RateLimitPlan> &
  QuotaPlan & {
    /** Multiplies each caller's own capacity and rate. Give it alone. */
    scale?: Numeric;
  };

export type LimitKind = (typeof KINDS)[number]['name'];

export type KnownKind = Kind<Rule, LimitKind>;

export function kindNamed(name: unknown): KnownKind | undefined {
  return KINDS.find((kind) => kind.name === name);
}
