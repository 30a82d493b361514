import type { RateLimitKey } from '../../../core/key.js';
import { isCost } from '../../../core/operation.js';
import type { RequestState } from '../request-state.js';
import type { RouteLimit } from '../route/route-limit.js';
import type { LimitDemand } from './answers.js';
import { InvalidInputException } from './invalid-input.exception.js';

/** Checks what the callbacks have given, and makes a demand of it, with the declared numbers. */
export function demandFor(limit: RouteLimit, request: RequestState, key: unknown, cost: unknown): LimitDemand {
  const { rule, counter, counts } = limit;
  const id = request.limiter.idOf(rule, key, counter);
  if (id === undefined) throw new InvalidInputException('The rate limit key must be one string or number.');
  if (!isCost(cost)) throw new InvalidInputException('The rate limit cost must be a finite number, 0 or more.');
  return { limit, key: key as RateLimitKey, rule, id, cost, priority: request.priority, counts };
}
