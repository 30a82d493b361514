/** The same stream, which calls `release` when it ends. */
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
