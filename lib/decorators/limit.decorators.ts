import { GUARDS_METADATA } from '@nestjs/common/constants.js';
import type {
  AnyRequest,
  ConcurrencyLimitOptions,
  CountingOptions,
  LeakyBucketOptions,
  QuotaOptions,
  TokenBucketOptions,
} from '../config/limit-options.js';
import type { Duration } from '../config/settings.js';
import { bind, type Declaration, declare } from '../guard/declarations.js';
import { RateLimitGuard } from '../guard/rate-limit.guard.js';

type Decorator = ClassDecorator & MethodDecorator;

/** Limits a handler, or all of a class's together: bursts of `capacity`, then `rate` every `per`. */
export function TokenBucket<Req = AnyRequest>(options: TokenBucketOptions<Req>): Decorator {
  return limitWith({ type: 'limit', kind: 'token', options });
}

/** Limits a handler, or all of a class's together: up to `capacity` are held, and let out evenly. */
export function LeakyBucket<Req = AnyRequest>(options: LeakyBucketOptions<Req>): Decorator {
  return limitWith({ type: 'limit', kind: 'leaky', options });
}

/** Limits a handler, or all of a class's together: `capacity` in each calendar period. */
export function Quota<Req = AnyRequest>(options: QuotaOptions<Req>): Decorator {
  return limitWith({ type: 'limit', kind: 'quota', options });
}

/** Limits a handler, or all of a class's together: `capacity` running at once. */
export function ConcurrencyLimit<Req = AnyRequest>(options: ConcurrencyLimitOptions<Req>): Decorator {
  return limitWith({ type: 'limit', kind: 'concurrency', options });
}

/** Applies a limit from the module's `definitions` or `limits`. `options` can change all but its numbers. */
export function RateLimit<Req = AnyRequest>(
  name: string,
  options: Omit<CountingOptions<Req, object>, 'name'> & { maxWait?: Duration } = {},
): Decorator {
  return limitWith({ type: 'reference', name, options });
}

function limitWith(declaration: Declaration): Decorator {
  return (owner: object, name?: string | symbol, method?: PropertyDescriptor): void => {
    const target = declare(declaration, owner, name, method?.value);
    // The limit brings its guard, so it holds where no global guard reaches.
    bind(GUARDS_METADATA, target, RateLimitGuard, 'first');
  };
}
