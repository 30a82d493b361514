// Writes the rate limit headers. The standard ones follow a draft of the IETF: see `drafts.ts`.
import type { ServerResponse } from 'node:http';
import type { HeaderStyle } from '../../../config/module-options.js';
import { apply } from '../../../core/apply.js';
import { type Decision, msUntilMore, remaining, retryAfterMs, tightest, toDecision } from '../../../core/decision.js';
import { type Outcome, type Take, undo } from '../../../core/operation.js';
import type { Charge } from '../../../limiter/charge.js';
import { HEADER_MAX, RateLimitException, toSeconds } from '../../../limiter/rate-limit.exception.js';
import type { LimitDemand } from '../callbacks/answers.js';
import { type Draft, draftOf } from './drafts.js';

export function hasLegacyHeaders(style: HeaderStyle): boolean {
  return style === 'legacy' || style === 'both';
}

export function writeLimitHeaders(
  response: ServerResponse,
  style: HeaderStyle,
  charges: readonly Charge<LimitDemand>[],
): void {
  const draft = draftOf(style);
  if (draft) writeStandard(response, draft, charges);
  if (hasLegacyHeaders(style)) writeLegacy(response, tightestOf(charges));
}

export function writeRetryAfter(response: ServerResponse | undefined, error: unknown): void {
  if (error instanceof RateLimitException && error.retryAfter !== undefined) {
    response?.setHeader('retry-after', String(error.retryAfter));
  }
}

function writeStandard(response: ServerResponse, draft: Draft, charges: readonly Charge<LimitDemand>[]): void {
  let policies = '';
  let states = '';
  for (const charge of charges) {
    const outcome = outcomeAfterRefund(charge);
    const { rule } = outcome.operation;
    if (!rule.enforced) continue;

    const capacity = outcome.whole?.capacity ?? rule.capacity;
    // Retry-After may not be earlier than this time, and a cost under 1 can fit before a whole token is back.
    const moreInMs = Math.min(msUntilMore(outcome), retryAfterMs(outcome) || Infinity);
    const { label } = charge.demand.limit;
    const separator = policies ? ', ' : '';
    policies += `${separator}${label};${capacityParameter(capacity)};${windowParameter(rule.windowMs(outcome.state))}`;
    states += `${separator}${label};${stateParameters(draft, remaining(outcome), moreInMs)}`;
  }

  if (!policies) return;
  response.setHeader('ratelimit-policy', policies);
  response.setHeader('ratelimit', states);
}

export function capacityParameter(capacity: number): string {
  return `q=${toInteger(capacity)}`;
}

/** A limit on slots has no window. */
export function windowParameter(windowMs: number | undefined): string {
  return windowMs === undefined ? 'qu="concurrent-requests"' : `w=${Math.max(1, toSeconds(windowMs))}`;
}

export function stateParameters(draft: Draft, tokensLeft: number, moreInMs: number): string {
  return `${draft.remaining}=${toInteger(tokensLeft)};${draft.untilMore}=${toSeconds(moreInMs)}`;
}

/** These headers have room for one limit. */
export function writeLegacy(response: ServerResponse, decision: Decision | undefined): void {
  if (!decision) return;
  response.setHeader('x-ratelimit-limit', String(toInteger(decision.capacity)));
  response.setHeader('x-ratelimit-remaining', String(toInteger(decision.remaining)));
  response.setHeader('x-ratelimit-reset', String(toSeconds(decision.resetAfterMs)));
}

function tightestOf(charges: readonly Charge[]): Decision | undefined {
  const enforced = charges.map(outcomeAfterRefund).filter(({ operation }) => operation.rule.enforced);
  return tightest(enforced.map(toDecision));
}

/** The limit's state after this request. A response does not wait for its refund, so we work out what that will give. */
function outcomeAfterRefund(charge: Charge): Outcome {
  const { outcome, latest } = charge;
  const isRefundUnderWay = charge.isRefunded && latest === outcome;
  if (!isRefundUnderWay) return latest;

  const { operation, state } = outcome;
  const refunded = apply(undo(operation as Take, outcome), state, state.at);
  return { ...outcome, state: refunded.state, used: refunded.used };
}

function toInteger(value: number): number {
  return Math.min(Math.floor(value), HEADER_MAX);
}
