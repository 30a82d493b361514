// The public face of each kind of limit: its function, its decorator and its types.
import { defineLimit, type Named } from './config/define-limit.js';
import { type LimitDecorator, limitWith } from './decorators/limit.decorators.js';
import { leaky, type LeakyBucketOptions, type Limit, token, type TokenBucketOptions } from './kinds/bucket/options.js';
import { concurrency, type ConcurrencyDefinition, type ConcurrencyLimitOptions } from './kinds/concurrency/options.js';
import type { AnyRequest } from './kinds/options.js';
import { quota as quotaKind, type QuotaDefinition, type QuotaOptions } from './kinds/quota/options.js';
import { type SlidingWindowDefinition, type SlidingWindowOptions, window } from './kinds/window/options.js';

export type { LeakyBucketOptions, Limit, RateLimitPlan, TokenBucketOptions } from './kinds/bucket/options.js';
export type { ConcurrencyDefinition, ConcurrencyLimitOptions } from './kinds/concurrency/options.js';
export type { QuotaDefinition, QuotaOptions, QuotaPlan } from './kinds/quota/options.js';
export type { SlidingWindowDefinition, SlidingWindowOptions, SlidingWindowPlan } from './kinds/window/options.js';

/** A limit that allows bursts of `capacity`, then `rate` every `per`. */
export function tokenBucket<Req = AnyRequest>(options: Named<TokenBucketOptions<Req>>): Limit<Req> {
  return defineLimit(token, options);
}

/** Limits a handler, or all of a class's together: bursts of `capacity`, then `rate` every `per`. */
export function TokenBucket<Req = AnyRequest>(options: TokenBucketOptions<Req>): LimitDecorator {
  return limitWith({ type: 'limit', kind: token, options });
}

/** A limit that queues up to `capacity`, and lets them out evenly, `rate` every `per`. */
export function leakyBucket<Req = AnyRequest>(options: Named<LeakyBucketOptions<Req>>): Limit<Req> {
  return defineLimit(leaky, options);
}

/** Limits a handler, or all of a class's together: up to `capacity` are held, and let out evenly. */
export function LeakyBucket<Req = AnyRequest>(options: LeakyBucketOptions<Req>): LimitDecorator {
  return limitWith({ type: 'limit', kind: leaky, options });
}

/** A limit of `capacity` in any span of `per`. */
export function slidingWindow<Req = AnyRequest>(
  options: Named<SlidingWindowOptions<Req>>,
): SlidingWindowDefinition<Req> {
  return defineLimit(window, options);
}

/** Limits a handler, or all of a class's together: `capacity` in any span of `per`. */
export function SlidingWindow<Req = AnyRequest>(options: SlidingWindowOptions<Req>): LimitDecorator {
  return limitWith({ type: 'limit', kind: window, options });
}

/** A limit of `capacity` in each calendar period. */
export function quota<Req = AnyRequest>(options: Named<QuotaOptions<Req>>): QuotaDefinition<Req> {
  return defineLimit(quotaKind, options);
}

/** Limits a handler, or all of a class's together: `capacity` in each calendar period. */
export function Quota<Req = AnyRequest>(options: QuotaOptions<Req>): LimitDecorator {
  return limitWith({ type: 'limit', kind: quotaKind, options });
}

/** A limit of `capacity` running at once. */
export function concurrencyLimit<Req = AnyRequest>(
  options: Named<ConcurrencyLimitOptions<Req>>,
): ConcurrencyDefinition<Req> {
  return defineLimit(concurrency, options);
}

/** Limits a handler, or all of a class's together: `capacity` running at once. */
export function ConcurrencyLimit<Req = AnyRequest>(options: ConcurrencyLimitOptions<Req>): LimitDecorator {
  return limitWith({ type: 'limit', kind: concurrency, options });
}
