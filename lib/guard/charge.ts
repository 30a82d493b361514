import type { Outcome } from '../core/operation.js';
import { logErrors } from '../limiter/logger.js';
import type { Reservation } from '../limiter/reservation.js';
import type { LabelledLimit, LimitStatus } from '../transport/headers.js';
import type { LimitDemand } from './callbacks.js';

/** What one limit has charged one request. */
export class Charge implements LimitStatus {
  readonly limit: LabelledLimit;

  constructor(
    readonly demand: LimitDemand,
    readonly reservation: Reservation,
  ) {
    this.limit = demand.limit;
  }

  get latest(): Outcome {
    return this.reservation.latest;
  }

  /** Whether it is a place in a leaky bucket's queue. */
  get isHeld(): boolean {
    const { outcome, take } = this.reservation;
    return outcome.taken && take.rule.delays;
  }
}

/** Whether the limit counts a response with this status. If its `count` throws, it does. */
export function counts(limit: LabelledLimit, status: number): boolean {
  if (!limit.counts) return true;
  let answer = true;
  void logErrors(`The "count" of rate limit "${limit.rule.name}"`, () => (answer = Boolean(limit.counts!(status))));
  return answer;
}
