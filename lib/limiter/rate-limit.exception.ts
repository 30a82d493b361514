import { HttpException, HttpStatus } from '@nestjs/common';
import type { Decision } from '../core/decision.js';

const unlistedRefusals = new WeakSet<RateLimitException>();

/** A refusal: 429, or 503 when the reason is `'unavailable'`. Filters catch it on every transport. */
export class RateLimitException extends HttpException {
  /** Whole seconds, rounded up. Undefined when the request can never fit. */
  readonly retryAfter: number | undefined;
  /** What an HTTP filter of your own should send. */
  readonly headers: Readonly<Record<string, string>>;

  /** @param why For a wait that failed. It goes into `message`, and never into a response. */
  constructor(
    readonly decision: Decision,
    why?: string,
  ) {
    const retryAfter = decision.retryAfterMs === Infinity ? undefined : toSeconds(decision.retryAfterMs);
    const isUnavailable = decision.reason === 'unavailable';
    const statusCode = isUnavailable ? HttpStatus.SERVICE_UNAVAILABLE : HttpStatus.TOO_MANY_REQUESTS;
    const message = isUnavailable ? 'Service Unavailable' : 'Too Many Requests';
    super({ statusCode, message, error: message, retryAfter }, statusCode);

    if (why) {
      this.message = `Cannot wait for rate limit "${decision.name}": ${why}.`;
      unlisted(this);
    }
    this.retryAfter = retryAfter;
    this.headers = retryAfter === undefined ? {} : { 'Retry-After': String(retryAfter) };
  }
}

/**
 * When the app throws a refusal, we add its limit to the `RateLimit` headers. This marks a refusal for which we must not:
 * the guard lists its own limits, and a limit that the app has waited for is no business of the client's.
 */
export function unlisted(refusal: RateLimitException): RateLimitException {
  unlistedRefusals.add(refusal);
  return refusal;
}

export function isUnlisted(refusal: RateLimitException): boolean {
  return unlistedRefusals.has(refusal);
}

/** The largest integer that a structured header may hold. */
export const HEADER_MAX = 1e15 - 1;

export function toSeconds(ms: number): number {
  return Math.min(Math.ceil(ms / 1000), HEADER_MAX);
}
