export type { RefusalReason } from './bucket/arithmetic.js';
export { ManualClock } from './bucket/clock.js';
export type { CombinedDecision, Decision } from './bucket/decision.js';
export { ipKey, type RateLimitKey } from './bucket/key.js';
export type { Duration } from './bucket/settings.js';
export { LeakyBucket, TokenBucket } from './decorators/bucket.decorator.js';
export { RateLimitUsage } from './decorators/rate-limit-usage.decorator.js';
export { SkipRateLimit } from './decorators/skip-rate-limit.decorator.js';
export {
  leakyBucket,
  type LeakyBucketOptions,
  type Limit,
  type RateLimitContext,
  type RateLimitPlan,
  tokenBucket,
  type TokenBucketOptions,
} from './limit.js';
export type { RateLimitEvent, RateLimitStatus } from './rate-limit.events.js';
export { RateLimitException } from './rate-limit.exception.js';
export { RateLimitGuard } from './rate-limit.guard.js';
export { RateLimitModule } from './rate-limit.module.js';
export type { RateLimitModuleOptions } from './rate-limit.options.js';
export { type AcquireOptions, type Consumption, RateLimitService } from './rate-limit.service.js';
export { withRateLimitResponses } from './swagger.js';
