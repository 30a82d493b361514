import type { Outcome } from '../bucket/arithmetic.js';
import { msUntilMore, remaining, retryAfterMs, toDecision } from '../bucket/decision.js';
import type { Rule } from '../bucket/rule.js';
import type { ReadLimit } from '../limit.js';
import { HEADER_MAX, RateLimitException, toSeconds } from '../rate-limit.exception.js';
import type { HttpResponse } from './transport.js';

export type HeaderStyle = 'standard' | 'legacy' | 'both' | false;

/** A limit with the parts of its headers that never change. */
export type Labelled<T> = T & { readonly label: string; readonly policy: string };

interface Standing {
  readonly limit: Labelled<ReadLimit>;
  readonly latest: Outcome;
}

/** Unnamed limits go by "default", "default-2" and so on, as class and method names are not for clients. */
export function labelLimits(limits: readonly ReadLimit[]): Labelled<ReadLimit>[] {
  const taken = new Set(limits.map(({ rule }) => rule.name));
  return limits.map((limit) => {
    let { name } = limit.rule;
    if (!limit.named && !limit.rule.dryRun) {
      for (let n = 1; taken.has(name); n++) name = n === 1 ? 'default' : `default-${n}`;
      taken.add(name);
    }
    const label = JSON.stringify(name.toWellFormed().replace(/[^\x20-\x7e]+|%/g, encodeURIComponent));
    return { ...limit, label, policy: policyOf(label, limit.rule) };
  });
}

export function writeLimitHeaders(response: HttpResponse, style: HeaderStyle, standings: readonly Standing[]): void {
  if (style === 'standard' || style === 'both') writeStandard(response, standings);
  if (style === 'legacy' || style === 'both') writeLegacy(response, standings);
}

export function writeRetryAfter(response: HttpResponse | undefined, error: unknown): void {
  if (error instanceof RateLimitException && error.retryAfter !== undefined) {
    response?.header('retry-after', String(error.retryAfter));
  }
}

/** As in draft-ietf-httpapi-ratelimit-headers-10. */
function writeStandard(response: HttpResponse, standings: readonly Standing[]): void {
  let policies = '';
  let states = '';
  for (const { limit, latest } of standings) {
    if (limit.rule.dryRun) continue;
    const { rule } = latest.charge;
    const comma = policies && ', ';
    // Retry-After may not be earlier than `t`, and a cost under 1 can fit before a whole token is back.
    const moreInMs = Math.min(msUntilMore(latest), retryAfterMs(latest) || Infinity);
    policies += comma + (rule === limit.rule ? limit.policy : policyOf(limit.label, rule));
    states += `${comma}${limit.label};r=${whole(remaining(latest))};t=${toSeconds(moreInMs)}`;
  }
  if (!policies) return;
  response.header('ratelimit-policy', policies);
  response.header('ratelimit', states);
}

/** These have room for one limit: the one that refuses longest, or else has least left. */
function writeLegacy(response: HttpResponse, standings: readonly Standing[]): void {
  const [tightest] = standings
    .filter(({ limit }) => !limit.rule.dryRun)
    .map(({ latest }) => toDecision(latest))
    .sort((a, b) => b.retryAfterMs - a.retryAfterMs || a.remaining - b.remaining);
  if (!tightest) return;
  response.header('x-ratelimit-limit', String(whole(tightest.capacity)));
  response.header('x-ratelimit-remaining', String(whole(tightest.remaining)));
  response.header('x-ratelimit-reset', String(toSeconds(tightest.resetAfterMs)));
}

/** The window is the time of one full refill, so that quota over window is the true rate. */
function policyOf(label: string, rule: Rule): string {
  return `${label};q=${whole(rule.capacity)};w=${Math.max(1, toSeconds(rule.capacityUnits / rule.unitsPerMs))}`;
}

function whole(value: number): number {
  return Math.min(Math.floor(value), HEADER_MAX);
}
