// What `ctx.resolve` does.
import { type ContextId, ContextIdFactory, type ModuleRef } from '@nestjs/core';
import type { AnyRequest, Provider } from '../../../kinds/options.js';

/** For the requests to which Nest has given no context of its own, because their handlers need none. */
const ownContexts = new WeakMap<object, ContextId>();

/**
 * The instance of a provider that belongs to one request. If the handler uses that provider too, it is the same one.
 * @param request What Nest injects as `REQUEST` on this transport.
 */
export async function resolveForRequest<T>(app: ModuleRef, provider: Provider<T>, request: AnyRequest): Promise<T> {
  const contextId = ownContexts.get(request) ?? findOrCreateContext(app, request);
  return app.resolve(provider, contextId, { strict: false });
}

function findOrCreateContext(app: ModuleRef, request: AnyRequest): ContextId {
  const contextId = ContextIdFactory.getByRequest(request);
  // Nest gives a new id each time for a request that has none.
  const hasNestContext = contextId === ContextIdFactory.getByRequest(request);
  if (hasNestContext) return contextId;

  // A strategy for durable providers gives them its payload in place of the request.
  const injected = contextId.payload ? Object.assign(Object.create(request), contextId.payload) : request;
  app.registerRequestByContextId(injected, contextId);
  ownContexts.set(request, contextId);
  return contextId;
}
