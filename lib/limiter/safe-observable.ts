import { Observable, type Observer, type OperatorFunction, Subscriber, type Subscription } from 'rxjs';
import { logErrors } from './logger.js';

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
      // An error that has no handler is logged too.
      error: (cause) => safely(() => (observer.error ? observer.error(cause) : Promise.reject(cause))),
      complete: () => safely(() => observer.complete?.()),
    });
  }
}

function safely(call: () => unknown): void {
  void logErrors('A subscriber of RateLimitService.events', call);
}
