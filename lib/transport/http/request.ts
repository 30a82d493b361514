// Reads Node's own request, which is behind those of Express and Fastify.
import type { EventEmitter } from 'node:events';
import type { AnyRequest } from '../../kinds/options.js';
import { onClose } from '../leaving.js';

/** Node's own request or response. Fastify has it as `raw`, and Express uses it as it is. */
export function rawOf(requestOrReply: AnyRequest): AnyRequest {
  return requestOrReply?.raw ?? requestOrReply;
}

export function hasLeft(request: AnyRequest): boolean {
  return request?.socket?.destroyed === true;
}

/**
 * Calls the listener when the client leaves, and returns a function that stops listening.
 * We do not listen on the response, because that of a pipelined request has no socket yet.
 */
export function onLeave(request: AnyRequest, listener: () => void): () => void {
  return onClose(connectionOf(request), 'close', listener);
}

/** In HTTP/2, a client leaves one request by closing its stream. */
function connectionOf(request: AnyRequest): EventEmitter | undefined {
  const stream = rawOf(request)?.stream;
  const isHttp2 = Boolean(stream?.session);
  return isHttp2 ? stream : request?.socket;
}
