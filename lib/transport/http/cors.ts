import type { ServerResponse } from 'node:http';
import type { Args } from '../../guard/nest.js';
import type { Transport } from '../../guard/request/transport.js';
import { beforeHeaders } from './response.js';

const NAMES = [
  'Retry-After',
  'RateLimit',
  'RateLimit-Policy',
  'X-RateLimit-Limit',
  'X-RateLimit-Remaining',
  'X-RateLimit-Reset',
];

/** All the fields of a GraphQL operation have one response. */
const watched = new WeakSet<ServerResponse>();

/** If the app lets a page on another origin read this response, that page may read our headers too. */
export function exposeToBrowsers(transport: Transport, args: Args): void {
  if (transport.origin(args)?.headers?.origin === undefined) return;
  const response = transport.response(args);
  if (!response || watched.has(response)) return;
  watched.add(response);
  beforeHeaders(response, () => expose(response));
}

function expose(response: ServerResponse): void {
  if (!response.hasHeader('access-control-allow-origin')) return;
  const exposed = String(response.getHeader('access-control-expose-headers') ?? '')
    .split(/\s*,\s*/)
    .filter(Boolean);
  const isExposed = (name: string): boolean => exposed.some((other) => other.toLowerCase() === name.toLowerCase());
  const added = NAMES.filter((name) => response.hasHeader(name) && !isExposed(name));
  if (added.length > 0) response.setHeader('access-control-expose-headers', [...exposed, ...added].join(', '));
}
