export { concurrencyLimit, leakyBucket, quota, tokenBucket } from './config/define-limit.js';
export type {
  AnyLimit,
  ConcurrencyDefinition,
  ConcurrencyLimitOptions,
  LeakyBucketOptions,
  Limit,
  LimitNumbers,
  QuotaDefinition,
  QuotaOptions,
  QuotaPlan,
  RateLimitContext,
  RateLimitPlan,
  TokenBucketOptions,
} from './config/limit-options.js';
export type { RateLimitModuleOptions, RedisCredentials, RefusedRequest } from './config/module-options.js';
export type { Duration } from './config/settings.js';
export { ManualClock } from './core/clock.js';
export type { CombinedDecision, Decision } from './core/decision.js';
export { ipKey, type RateLimitKey } from './core/key.js';
export type { RefusalReason } from './core/state.js';
export { ConcurrencyLimit, LeakyBucket, Quota, RateLimit, TokenBucket } from './decorators/limit.decorators.js';
export { RateLimitUsage } from './decorators/rate-limit-usage.decorator.js';
export { SkipRateLimit } from './decorators/skip-rate-limit.decorator.js';
export { RateLimitGuard } from './guard/rate-limit.guard.js';
export type { RateLimitEvent, RateLimitStatus } from './limiter/events.js';
export type { DeclaredLimit } from './limiter/limit-registry.js';
export type { RateLimitOverride } from './limiter/overrides.js';
export { RateLimitException } from './limiter/rate-limit.exception.js';
export { type AcquireOptions, RateLimitService, type RunOptions } from './limiter/rate-limit.service.js';
export type { Consumption } from './limiter/targets.js';
export { RateLimitModule } from './rate-limit.module.js';
export { withRateLimitResponses } from './swagger.js';
