import { HttpException } from '@nestjs/common';
import type { Decision } from '../core/decision.js';
import { logErrors } from '../limiter/logger.js';
import { RateLimitException } from '../limiter/rate-limit.exception.js';
import { events } from '../transport/events.js';
import { type LimitStatus, writeRetryAfter } from '../transport/headers.js';
import type { LimitDemand } from './callbacks.js';
import type { LimitedRequest } from './limited-request.js';
import { withoutStack } from './without-stack.js';

/** Which limit refused a request. It is returned or thrown, as far as `orFail`. */
export class Refusal {
  /** @param status For the headers, if the limit has no charge on the request. */
  constructor(
    readonly demand: LimitDemand,
    readonly decision: Decision,
    readonly status?: LimitStatus,
  ) {}
}

/** False if nobody is left to answer. A flood's refusals are returned, because each throw takes microseconds. */
export type Verdict = boolean | Refusal;

/** What a guard gives Nest. */
export function orFail(request: LimitedRequest, check: Promise<Verdict>): Promise<boolean> {
  return check.then(
    (verdict) => (verdict instanceof Refusal ? fail(request, verdict) : verdict),
    (error) => fail(request, error),
  );
}

/** Gives back what the request was charged, and throws. An event that cannot be refused is let through instead. */
function fail(request: LimitedRequest, error: unknown): Promise<boolean> | boolean {
  const refunds = request.charges.flatMap(({ reservation }) => reservation.refund() ?? []);
  request.abandon();
  // The headers should show the refunds. At shutdown, there is no time for that.
  if (refunds.length === 0 || request.runtime.limiter.room.closed) return answer(request, error);
  return Promise.all(refunds).then(() => answer(request, error));
}

function answer(request: LimitedRequest, cause: unknown): boolean {
  const { runtime, route, args } = request;
  const refusal = cause instanceof Refusal ? cause : undefined;
  // The trace would show only our own code.
  let error = refusal ? withoutStack(() => new RateLimitException(refusal.decision)) : cause;
  if (route.transport === events) {
    if (!refusal || !dropsEvent(refusal, runtime.limiter.settings.onOutage)) {
      runtime.consumers.giveBackOrHandle(args, error);
      // Only at shutdown, because nothing reports the end of an event that one of the app's guards rejects.
      if (runtime.limiter.room.closed) request.onFinish ??= runtime.consumers.track();
      return true;
    }
    error = runtime.consumers.drop(args, error as Error);
  }
  writeRetryAfter(request.writeHeaders(refusal?.status), error);
  const { onRefused } = runtime.limiter.settings;
  if (refusal && onRefused) {
    void logErrors('"onRefused"', () =>
      onRefused({ req: request.req, key: refusal.demand.key, decision: refusal.decision }, request.ctx),
    );
  }
  if (error instanceof HttpException && runtime.unfiltered.has(route.handler)) route.transport.send!(error, args);
  throw error;
}

/** An event that only could not wait, as at shutdown, was within its limit. So it is never dropped. */
function dropsEvent({ demand, decision }: Refusal, onOutage: string): boolean {
  return demand.limit.dropsEvents && (decision.reason !== 'unavailable' || (decision.degraded && onOutage === 'deny'));
}
