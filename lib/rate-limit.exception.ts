import { HttpException, HttpStatus } from '@nestjs/common';
import type { Decision } from './bucket/decision.js';

/** A refusal: 429, or 503 when the reason is `'unavailable'`. */
export class RateLimitException extends HttpException {
  /** Whole seconds, rounded up; undefined when the request can never fit. */
  readonly retryAfter: number | undefined;

  constructor(readonly decision: Decision) {
    const retryAfter = decision.retryAfterMs === Infinity ? undefined : toSeconds(decision.retryAfterMs);
    const [statusCode, message] =
      decision.reason === 'unavailable'
        ? [HttpStatus.SERVICE_UNAVAILABLE, 'Service Unavailable']
        : [HttpStatus.TOO_MANY_REQUESTS, 'Too Many Requests'];
    super({ statusCode, message, error: message, retryAfter }, statusCode);
    this.retryAfter = retryAfter;
  }
}

/** The largest integer that a structured header may hold. */
export const HEADER_MAX = 1e15 - 1;

export function toSeconds(ms: number): number {
  return Math.min(Math.ceil(ms / 1000), HEADER_MAX);
}
