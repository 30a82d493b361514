import { GUARDS_METADATA } from '@nestjs/common/constants.js';
import { bind, declare } from '../guard/declarations.js';
import type { AnyRequest, BucketKind, LeakyBucketOptions, TokenBucketOptions } from '../limit.js';
import { RateLimitGuard } from '../rate-limit.guard.js';

/** Limits a handler, or all of a class's together: bursts of `capacity`, then `rate` every `per`. */
export function TokenBucket<Req = AnyRequest>(options: TokenBucketOptions<Req>): ClassDecorator & MethodDecorator {
  return limitWith('token', options);
}

/** Limits a handler, or all of a class's together: up to `capacity` are held, and let out evenly. */
export function LeakyBucket<Req = AnyRequest>(options: LeakyBucketOptions<Req>): ClassDecorator & MethodDecorator {
  return limitWith('leaky', options);
}

function limitWith(kind: BucketKind, options: unknown): ClassDecorator & MethodDecorator {
  return (owner: object, name?: string | symbol, method?: PropertyDescriptor): void => {
    const target = declare({ type: 'limit', kind, options }, owner, name, method?.value);
    // The limit brings its guard, so it holds where no global guard reaches.
    bind(GUARDS_METADATA, target, RateLimitGuard, 'first');
  };
}
