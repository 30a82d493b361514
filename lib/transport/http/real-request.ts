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
  const real = req?.[REAL_REQUEST] ?? req?.extra?.request ?? req;
  // A copy of Fastify's request has the same `raw`, but may have other headers.
  if (real?.raw instanceof Readable) return Object.hasOwn(real, 'headers') ? (real.raw as IncomingMessage) : real;
  return real instanceof Readable ? (real as IncomingMessage) : undefined;
}

/** Notes which request an object that the app built stands for. */
export function linkToRealRequest(built: object, real: Origin): void {
  Reflect.set(built, REAL_REQUEST, real);
}
