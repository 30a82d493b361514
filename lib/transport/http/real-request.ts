import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import type { Origin } from '../../guard/request/transport.js';
import type { AnyRequest } from '../../kinds/options.js';

const REAL_REQUEST = Symbol.for('nestjs-buckets:real-request');

/**
 * The request that a server received, if `req` is one or leads to one. Apps also build objects that only look like
 * requests, and the client may have written every header in those.
 */
export function realRequestOf(req: AnyRequest): Origin | undefined {
  // The context of a graphql-ws socket has its handshake in `extra`.
  const candidate = req?.[REAL_REQUEST] ?? req?.extra?.request ?? req;

  const isFromFastify = candidate?.raw instanceof Readable;
  if (!isFromFastify) return candidate instanceof Readable ? (candidate as IncomingMessage) : undefined;

  // A copy of Fastify's request has the same `raw`, but may have other headers.
  const isCopy = Object.hasOwn(candidate, 'headers');
  return isCopy ? candidate.raw : candidate;
}

/** Notes which request an object that the app built stands for. */
export function linkToRealRequest(built: object, real: Origin): void {
  Reflect.set(built, REAL_REQUEST, real);
}
