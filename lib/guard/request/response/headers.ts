import type { ServerResponse } from 'node:http';
import type { HeaderStyle } from '../../../config/module-options.js';
import type { ParsedLimit } from '../../../config/parse-limit.js';
import { apply } from '../../../core/apply.js';
import { type Decision, msUntilMore, remaining, retryAfterMs, tightest, toDecision } from '../../../core/decision.js';
import { type Demand, type Outcome, type Take, undo } from '../../../core/operation.js';
import type { Charge } from '../../../limiter/charge.js';
import { HEADER_MAX, RateLimitException, toSeconds } from '../../../limiter/rate-limit.exception.js';

type LabelledCharge = Charge<Demand & { readonly limit: { readonly label: string } }>;

/** Class and method names are not for clients, so unnamed limits go by "default", "default-2" and so on. */
export function labelLimits(limits: readonly ParsedLimit[]): string[] {
  const taken = new Set(limits.map(({ rule }) => rule.name));
  return limits.map((limit) => {
    let { name } = limit.rule;
    if (!limit.named && !limit.rule.dryRun) {
      for (let n = 1; taken.has(name); n++) name = n === 1 ? 'default' : `default-${n}`;
      taken.add(name);
    }
    return labelOf(name);
  });
}

export function writeLimitHeaders(
  response: ServerResponse,
  style: HeaderStyle,
  charges: readonly LabelledCharge[],
): void {
  if (style === 'standard' || style === 'both') writeStandard(response, charges);
  if (style === 'legacy' || style === 'both') writeLegacy(response, tightestOf(charges));
}

export function writeRetryAfter(response: ServerResponse | undefined, error: unknown): void {
  if (error instanceof RateLimitException && error.retryAfter !== undefined) {
    response?.setHeader('retry-after', String(error.retryAfter));
  }
}

/** As in draft-ietf-httpapi-ratelimit-headers-10. */
function writeStandard(response: ServerResponse, charges: readonly LabelledCharge[]): void {
  let policies = '';
  let states = '';
  for (const charge of charges) {
    const outcome = standingOf(charge);
    const { rule } = outcome.operation;
    if (!rule.enforced) continue;
    const start = `${policies && ', '}${charge.demand.limit.label}`;
    // Retry-After may not be earlier than `t`, and a cost under 1 can fit before a whole token is back.
    const moreInMs = Math.min(msUntilMore(outcome), retryAfterMs(outcome) || Infinity);
    policies += `${start};q=${whole(outcome.whole?.capacity ?? rule.capacity)};${windowOf(rule.windowMs(outcome.state))}`;
    states += `${start};r=${whole(remaining(outcome))};t=${toSeconds(moreInMs)}`;
  }
  if (!policies) return;
  response.setHeader('ratelimit-policy', policies);
  response.setHeader('ratelimit', states);
}

/** The limit's state after this request. A response does not wait for its refund, so we work out what that will give. */
function standingOf(charge: Charge): Outcome {
  const { outcome, latest } = charge;
  if (latest !== outcome || !charge.isRefunded) return latest;
  const { operation, state } = outcome;
  const refunded = apply(undo(operation as Take, outcome), state, state.at);
  return { ...outcome, state: refunded.state, used: refunded.used };
}

export function windowOf(windowMs: number | undefined): string {
  return windowMs === undefined ? 'qu="concurrent-requests"' : `w=${Math.max(1, toSeconds(windowMs))}`;
}

function tightestOf(charges: readonly Charge[]): Decision | undefined {
  const enforced = charges.map(standingOf).filter(({ operation }) => operation.rule.enforced);
  return tightest(enforced.map(toDecision));
}

/** These have room for one limit. */
export function writeLegacy(response: ServerResponse, decision: Decision | undefined): void {
  if (!decision) return;
  response.setHeader('x-ratelimit-limit', String(whole(decision.capacity)));
  response.setHeader('x-ratelimit-remaining', String(whole(decision.remaining)));
  response.setHeader('x-ratelimit-reset', String(toSeconds(decision.resetAfterMs)));
}

export function labelOf(name: string): string {
  return JSON.stringify(name.toWellFormed().replace(/[^\x20-\x7e]+|%/g, encodeURIComponent));
}

export function whole(value: number): number {
  return Math.min(Math.floor(value), HEADER_MAX);
}
