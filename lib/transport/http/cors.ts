import type { ServerResponse } from 'node:http';
import type { Args } from '../../guard/nest.js';
import type { Transport } from '../../guard/request/transport.js';
import { beforeHeaders } from './response.js';

const EXPOSE_HEADERS = 'access-control-expose-headers';
const OUR_HEADERS = [
  'Retry-After',
  'RateLimit',
  'RateLimit-Policy',
  'X-RateLimit-Limit',
  'X-RateLimit-Remaining',
  'X-RateLimit-Reset',
];

/** All the fields of a GraphQL operation have one response, which we must watch only once. */
const watched = new WeakSet<ServerResponse>();

/** If the app lets a page on another origin read this response, that page may read our headers too. */
export function exposeToBrowsers(transport: Transport, args: Args): void {
  const hasOriginHeader = transport.origin(args)?.headers?.origin !== undefined;
  if (!hasOriginHeader) return;

  const response = transport.response(args);
  if (!response || watched.has(response)) return;
  watched.add(response);
  beforeHeaders(response, () => expose(response));
}

function expose(response: ServerResponse): void {
  if (!response.hasHeader('access-control-allow-origin')) return;

  const listedByApp = String(response.getHeader(EXPOSE_HEADERS) ?? '');
  const exposed = listedByApp.split(/\s*,\s*/).filter(Boolean);
  const isExposed = (name: string): boolean => exposed.some((other) => other.toLowerCase() === name.toLowerCase());
  const missing = OUR_HEADERS.filter((name) => response.hasHeader(name) && !isExposed(name));
  if (missing.length > 0) response.setHeader(EXPOSE_HEADERS, [...exposed, ...missing].join(', '));
}
