import { Observable, type Observer, type OperatorFunction, Subscriber, type Subscription } from 'rxjs';
import type { Decision } from '../core/decision.js';
import type { RateLimitKey } from '../core/key.js';
import type { SheddingEvent } from '../overload/episodes.js';
import { logErrors } from './logger.js';

/** One limit's answer to one request. In a dry run it says what would have happened. */
export interface DecisionEvent extends Decision {
  type: 'decision';
  dryRun: boolean;
  cost: number;
  /** Whether the cost was charged. A limit that has room is not, if another one refuses the request. */
  charged: boolean;
  /** When it was decided, in milliseconds since 1970. It is on the clock that ends a quota's periods. */
  at: number;
  /** As the app gave it. It is not enumerable, so that a logged event does not show it. */
  readonly key: RateLimitKey;
}

/** A cost that a decision charged has been refunded or settled. The costs of these events add up to its final cost. */
export interface CorrectionEvent extends Pick<DecisionEvent, 'name' | 'dryRun' | 'key'> {
  type: 'correction';
  /** The difference, which is negative for a refund. */
  cost: number;
  /** That of the decision, so that a correction belongs to the period of its charge. */
  at: number;
}

export type RateLimitEvent =
  DecisionEvent | CorrectionEvent | { type: 'outage'; cause: string } | { type: 'recovery' } | SheddingEvent;

/** `'degraded'` while Redis, or any master of a Cluster, is down. */
export type RateLimitStatus = 'up' | 'degraded';

/** Each subscriber gets its own, because it may change it. */
export function copyOf(event: RateLimitEvent): RateLimitEvent {
  if (event.type === 'overload') return { ...event, routes: [...event.routes] };
  if (event.type !== 'decision' && event.type !== 'correction') return { ...event };
  const { key, ...shown } = event;
  return Object.defineProperty(shown, 'key', { value: key }) as RateLimitEvent;
}

/** Logs what its subscribers throw. RxJS would rethrow it from a timer, and end the process. */
export class SafeObservable<T> extends Observable<T> {
  constructor(source: Observable<T>) {
    super((subscriber) => source.subscribe(subscriber));
  }

  override pipe<R>(...operators: OperatorFunction<never, unknown>[]): Observable<R> {
    return new SafeObservable(super.pipe(...(operators as [OperatorFunction<T, R>])));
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
      next: (value) => safely(() => observer.next?.(value)),
      error: (cause) => safely(() => (observer.error ? observer.error(cause) : Promise.reject(cause))),
      complete: () => safely(() => observer.complete?.()),
    });
  }
}

function safely(call: () => unknown): void {
  void logErrors('A subscriber of RateLimitService.events', call);
}
