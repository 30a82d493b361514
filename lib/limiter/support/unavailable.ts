import { ServiceUnavailableException } from '@nestjs/common';
import { unavailable } from '../../core/decision.js';
import type { Rule } from '../../core/rule.js';
import { Unreachable } from '../../store/store.js';
import { RateLimitException } from '../rate-limit.exception.js';

/** What the app gets if work that needs Redis has failed. An outage becomes an exception with status 503. */
export function toPublicError(error: unknown, rule?: Pick<Rule, 'name' | 'capacity'>): unknown {
  if (!(error instanceof Unreachable)) return error;
  const exception = rule
    ? new RateLimitException(unavailable(rule, { degraded: true }))
    : new ServiceUnavailableException();
  // The cause may name a host, so it goes into the message for the log, and not into the response.
  exception.message = `This needs Redis, which is not available (${error.message}). Try again when it is back.`;
  return exception;
}

/** For work that cannot be put off in an outage. */
export async function needingRedis<T>(work: Promise<T>, rule?: Pick<Rule, 'name' | 'capacity'>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    throw toPublicError(error, rule);
  }
}
