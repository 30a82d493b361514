import { GUARDS_METADATA } from '@nestjs/common/constants.js';
import type { Duration, MaxWait } from '../core/settings.js';
import { bind, type Declaration, declare } from '../guard/boot/declarations.js';
import { RateLimitGuard } from '../guard/boot/rate-limit.guard.js';
import type { AnyRequest, CountingOptions } from '../kinds/options.js';

export type LimitDecorator = ClassDecorator & MethodDecorator;

/** Applies a limit from the module's `definitions` or `limits`. `options` can change all but its numbers. */
export function RateLimit<Req = AnyRequest>(
  name: string,
  options: Omit<CountingOptions<Req, object>, 'name'> & { maxWait?: MaxWait; maxHold?: Duration } = {},
): LimitDecorator {
  return limitWith({ type: 'reference', name, options });
}

/** Makes the decorator for one limit. */
export function limitWith(declaration: Declaration): LimitDecorator {
  return (owner: object, name?: string | symbol, method?: PropertyDescriptor): void => {
    const target = declare(declaration, owner, name, method?.value);
    // The limit brings its guard, so it holds where no global guard reaches.
    bind(GUARDS_METADATA, target, RateLimitGuard, 'first');
  };
}
