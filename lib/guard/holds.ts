import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';

/** The things that keep a request's slots taken: its response, its interceptors, its handler, its stream. */
export class Holds {
  /** Whether the last hold has ended. */
  hasEnded = false;
  private count = 0;

  constructor(private readonly onEnd: () => void) {}

  /** Returns the function that ends this hold. Calling it twice does no harm. */
  add(): () => void {
    let isOpen = true;
    this.count++;
    this.hasEnded = false;
    return () => {
      if (!isOpen) return;
      isOpen = false;
      if (--this.count > 0) return;
      this.hasEnded = true;
      this.onEnd();
    };
  }
}

/** Carries a request's holds to its handler, which is given nothing that leads back to the request. */
export const currentHolds = new AsyncLocalStorage<() => () => void>();

/**
 * An interceptor cannot tell that a handler's promise is still running once its observable is unsubscribed, as by a
 * timeout or a client that leaves. So the handler itself takes a hold.
 */
export function holdWhileRunning(result: unknown): unknown {
  // Only a real promise: a second `then` would run a lazy database query twice.
  if (!types.isPromise(result)) return result;
  const release = currentHolds.getStore()?.();
  if (release) result.then(release, release);
  return result;
}

/** The same stream, which calls `release` when it ends. For GraphQL subscriptions. */
export function releasingAtEnd(stream: AsyncIterable<unknown>, release: () => void): AsyncIterableIterator<unknown> {
  const source = stream[Symbol.asyncIterator]();
  const end = { done: true, value: undefined } as const;
  return {
    [Symbol.asyncIterator]() {
      return this;
    },
    async next() {
      const result = await Promise.resolve(source.next()).catch((error) => (release(), Promise.reject(error)));
      if (result.done) release();
      return result;
    },
    return: async (value) => (release(), source.return?.(value) ?? end),
    throw: async (error) => (release(), source.throw?.(error) ?? Promise.reject(error)),
  };
}
