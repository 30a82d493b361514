import onHeaders from 'on-headers';
import type { Args } from '../../guard/nest.js';
import type { Transport } from '../../guard/request/transport.js';
import { rawOf } from './transport.js';

const NAMES = [
  'Retry-After',
  'RateLimit',
  'RateLimit-Policy',
  'X-RateLimit-Limit',
  'X-RateLimit-Remaining',
  'X-RateLimit-Reset',
];

/** If the app lets a page on another origin read this response, that page may read our headers too. */
export function exposeToBrowsers(transport: Transport, args: Args): void {
  const open = transport.origin(args)?.headers?.origin !== undefined && transport.response(args);
  if (!open) return;
  const response = rawOf(open);
  onHeaders(response, () => {
    if (!response.hasHeader('access-control-allow-origin')) return;
    const exposed = String(response.getHeader('access-control-expose-headers') ?? '')
      .split(/\s*,\s*/)
      .filter(Boolean);
    const isExposed = (name: string): boolean => exposed.some((other) => other.toLowerCase() === name.toLowerCase());
    const added = NAMES.filter((name) => response.hasHeader(name) && !isExposed(name));
    if (added.length > 0) response.setHeader('access-control-expose-headers', [...exposed, ...added].join(', '));
  });
}
