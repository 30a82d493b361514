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
