import { createParamDecorator, type ExecutionContext } from '@nestjs/common';
import { GUARDS_METADATA } from '@nestjs/common/constants.js';
import { bind, declare } from '../guard/boot/declarations.js';
import { RateLimitGuard } from '../guard/boot/rate-limit.guard.js';
import { limitedRequestOf } from '../guard/request/attachment.js';
import { noUsage, type Usage } from '../limiter/charge.js';

/** What one limit charged for this request or call. */
export type RateLimitUsage = Usage;

const usageParameter = createParamDecorator((name: string | undefined, context: ExecutionContext): RateLimitUsage => {
  const request = limitedRequestOf(context);
  // The limits are switched off, or a test has overridden the guard.
  if (!request) return noUsage({ name: name ?? context.getHandler().name, capacity: Infinity });

  const candidates = request.route.limits.filter(({ rule }) => name === undefined || rule.name === name);
  // Adding a dry run must not take the settling away from an enforced limit.
  const { rule } = candidates.findLast((limit) => !limit.rule.dryRun) ?? candidates.at(-1)!;

  const charge = request.charges.find(({ demand }) => demand.rule.tag === rule.tag);
  // `skipIf` has left this request out.
  if (!charge) return noUsage(rule);
  return charge.toUsage(() => request.writeHeaders());
});

/** Hands the handler its use of the limit with this name, or of the nearest one. An enforced one comes before a dry run. */
export function RateLimitUsage(name?: string): ParameterDecorator {
  return (prototype, method, index) => {
    const handler = declare({ type: 'usage', name }, prototype, method, Reflect.get(prototype, method!));
    bind(GUARDS_METADATA, handler, RateLimitGuard, 'first');
    const injectUsage = usageParameter(name);
    injectUsage(prototype, method, index);
  };
}
