import type { ServerResponse } from 'node:http';
import type { HeaderStyle } from '../../config/module-options.js';
import type { ParsedLimit } from '../../config/parse-limit.js';
import { msUntilMore, remaining, retryAfterMs, toDecision } from '../../core/decision.js';
import type { Outcome } from '../../core/operation.js';
import { HEADER_MAX, RateLimitException, toSeconds } from '../../limiter/rate-limit.exception.js';

/** A limit with its name as a header's string. */
export type LabelledLimit = ParsedLimit & { readonly label: string };

/** A limit, and its state after this request. */
export interface LimitStatus {
  readonly demand: { readonly limit: LabelledLimit };
  readonly latest: Outcome;
}

/** Class and method names are not for clients, so unnamed limits go by "default", "default-2" and so on. */
export function labelLimits(limits: readonly ParsedLimit[]): LabelledLimit[] {
  const taken = new Set(limits.map(({ rule }) => rule.name));
  return limits.map((limit) => {
    let { name } = limit.rule;
    if (!limit.named && !limit.rule.dryRun) {
      for (let n = 1; taken.has(name); n++) name = n === 1 ? 'default' : `default-${n}`;
      taken.add(name);
    }
    return { ...limit, label: JSON.stringify(name.toWellFormed().replace(/[^\x20-\x7e]+|%/g, encodeURIComponent)) };
  });
}

export function writeLimitHeaders(
  response: ServerResponse,
  style: HeaderStyle,
  statuses: readonly LimitStatus[],
): void {
  if (style === 'standard' || style === 'both') writeStandard(response, statuses);
  if (style === 'legacy' || style === 'both') writeLegacy(response, statuses);
}

export function writeRetryAfter(response: ServerResponse | undefined, error: unknown): void {
  if (error instanceof RateLimitException && error.retryAfter !== undefined) {
    response?.setHeader('retry-after', String(error.retryAfter));
  }
}

/** As in draft-ietf-httpapi-ratelimit-headers-10. */
function writeStandard(response: ServerResponse, statuses: readonly LimitStatus[]): void {
  let [policies, states] = ['', ''];
  for (const {
    demand: { limit },
    latest,
  } of statuses) {
    const { rule } = latest.operation;
    if (!rule.enforced) continue;
    const comma = policies && ', ';
    // Retry-After may not be earlier than `t`, and a cost under 1 can fit before a whole token is back.
    const moreInMs = Math.min(msUntilMore(latest), retryAfterMs(latest) || Infinity);
    policies += `${comma}${limit.label};q=${whole(latest.whole?.capacity ?? rule.capacity)};${windowOf(latest)}`;
    states += `${comma}${limit.label};r=${whole(remaining(latest))};t=${toSeconds(moreInMs)}`;
  }
  if (!policies) return;
  response.setHeader('ratelimit-policy', policies);
  response.setHeader('ratelimit', states);
}

function windowOf({ operation, state }: Outcome): string {
  const windowMs = operation.rule.windowMs(state);
  return windowMs === undefined ? 'qu="concurrent-requests"' : `w=${Math.max(1, toSeconds(windowMs))}`;
}

/** These have room for one limit: the one that refuses longest, or else has least left. */
function writeLegacy(response: ServerResponse, statuses: readonly LimitStatus[]): void {
  const [tightest] = statuses
    .filter(({ latest }) => latest.operation.rule.enforced)
    .map(({ latest }) => toDecision(latest))
    .sort((a, b) => b.retryAfterMs - a.retryAfterMs || a.remaining - b.remaining);
  if (!tightest) return;
  response.setHeader('x-ratelimit-limit', String(whole(tightest.capacity)));
  response.setHeader('x-ratelimit-remaining', String(whole(tightest.remaining)));
  response.setHeader('x-ratelimit-reset', String(toSeconds(tightest.resetAfterMs)));
}

function whole(value: number): number {
  return Math.min(Math.floor(value), HEADER_MAX);
}
