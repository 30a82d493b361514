// A subscription keeps its slots until its stream ends, or its client leaves.
import type { Args } from '../../guard/nest.js';
import { infoOf } from './arguments.js';

export function isSubscription(args: Args, result: unknown): result is AsyncIterable<unknown> {
  return infoOf(args).operation?.operation === 'subscription' && Symbol.asyncIterator in Object(result);
}

/** The same stream, which calls `release` when it ends in any way. */
export function releasingAtEnd(stream: AsyncIterable<unknown>, release: () => void): AsyncIterableIterator<unknown> {
  // An async generator would be shorter, but its `return` waits for the next value, which may never come.
  const source = stream[Symbol.asyncIterator]();
  return {
    [Symbol.asyncIterator]() {
      return this;
    },
    async next() {
      try {
        const result = await source.next();
        if (result.done) release();
        return result;
      } catch (error) {
        release();
        throw error;
      }
    },
    async return(value) {
      release();
      return source.return?.(value) ?? { done: true, value: undefined };
    },
    async throw(error) {
      release();
      return source.throw?.(error) ?? Promise.reject(error);
    },
  };
}
