import { Logger } from '@nestjs/common';
import { Observable, type Observer, type OperatorFunction, Subscriber, type Subscription } from 'rxjs';
import type { Decision } from './bucket/decision.js';

/** One limit's answer to one request. In a dry run it says what would have happened. */
export interface DecisionEvent extends Decision {
  type: 'decision';
  dryRun: boolean;
}

export type RateLimitEvent = DecisionEvent | { type: 'outage'; cause: string } | { type: 'recovery' };

/** `'degraded'` while Redis, or any master of a Cluster, is out of reach. */
export type RateLimitStatus = 'up' | 'degraded';

export const logger = new Logger('RateLimit');

/** Logs what its subscribers throw. RxJS would rethrow it from a timer, and end the process. */
export class ShieldedObservable<T> extends Observable<T> {
  constructor(source: Observable<T>) {
    super((subscriber) => source.subscribe(subscriber));
  }

  override pipe<R>(...operators: OperatorFunction<never, unknown>[]): Observable<R> {
    return new ShieldedObservable(super.pipe(...(operators as [OperatorFunction<T, R>])));
  }

  override subscribe(
    next?: Partial<Observer<T>> | ((value: T) => void) | null,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    // An operator's subscriber has its own way of passing errors on.
    if (next instanceof Subscriber) return super.subscribe(next);
    const observer = next && typeof next === 'object' ? next : { next, error, complete };
    return super.subscribe({
      next: (value) => void shield(() => observer.next?.(value)),
      error: (cause) => void shield(() => (observer.error ? observer.error(cause) : Promise.reject(cause))),
      complete: () => void shield(() => observer.complete?.()),
    });
  }
}

async function shield(call: () => unknown): Promise<void> {
  try {
    await call();
  } catch (error) {
    logger.error('A subscriber of RateLimitService.events threw', error instanceof Error ? error.stack : error);
  }
}
