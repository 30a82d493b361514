import type { Args } from '../../guard/nest.js';

const injectedContexts = new WeakMap<Args, object>();

/** What a request-scoped provider gets as `REQUEST`. Nest gives a guard no `RequestContext`, so we make one like it. */
export function injectedContextOf(args: Args): object {
  const injected = injectedContexts.get(args) ?? createRequestContext(args);
  injectedContexts.set(args, injected);
  return injected;
}

function createRequestContext([data, context]: Args): object {
  const pattern: unknown = context?.getPattern?.();
  return {
    pattern,
    data,
    context,
    getPattern: () => pattern,
    getData: () => data,
    getContext: () => context,
  };
}
