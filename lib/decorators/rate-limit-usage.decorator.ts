import { createParamDecorator, type ExecutionContext } from '@nestjs/common';
import { GUARDS_METADATA } from '@nestjs/common/constants.js';
import { type Decision, toDecision, untouched } from '../bucket/decision.js';
import { Admission } from '../guard/admission.js';
import { bind, declare } from '../guard/declarations.js';
import { RateLimitGuard } from '../rate-limit.guard.js';

/** What one limit charged this request. */
export interface RateLimitUsage {
  /** The decision that admitted the request. */
  readonly decision: Decision;
  /** Corrects the charge to `actualCost`, even into debt. Call it as often as you like: the last cost stands. */
  settle(actualCost: number): Promise<Decision>;
}

const usageParameter = createParamDecorator((name: string | undefined, context: ExecutionContext): RateLimitUsage => {
  const admission = Admission.inScope(context);
  const candidates = admission?.route.limits.filter(({ rule }) => name === undefined || rule.name === name) ?? [];
  // Adding a dry run must not take the settling away from an enforced limit.
  const limit = candidates.findLast(({ rule }) => !rule.dryRun) ?? candidates.at(-1);
  if (!admission || !limit)
    throw new Error('@RateLimitUsage needs RateLimitGuard, which did not run for this request.');
  const ticket = admission.tickets.find((issued) => issued.limit === limit);
  if (ticket) return { decision: toDecision(ticket.outcome), settle: (cost) => ticket.settle(cost) };
  const decision = untouched(limit.rule);
  return { decision, settle: async () => decision };
});

/** Hands the handler its use of the limit with this name, or of the nearest one. */
export function RateLimitUsage(name?: string): ParameterDecorator {
  return (prototype, method, index) => {
    const handler = declare({ type: 'usage', name }, prototype, method, Reflect.get(prototype, method!));
    bind(GUARDS_METADATA, handler, RateLimitGuard, 'first');
    usageParameter(name)(prototype, method, index);
  };
}
