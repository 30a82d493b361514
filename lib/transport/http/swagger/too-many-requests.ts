import { HttpStatus } from '@nestjs/common';
import type { HeaderStyle } from '../../../config/module-options.js';
import { draftOf } from '../../../guard/request/response/drafts.js';
import { hasLegacyHeaders } from '../../../guard/request/response/headers.js';

/** The 429 response, as OpenAPI describes one. Each call makes a new object, because the app may change its document. */
export function tooManyRequests(style: HeaderStyle): object {
  const text = { type: 'string', example: 'Too Many Requests' };
  const properties = {
    statusCode: { type: 'integer', example: HttpStatus.TOO_MANY_REQUESTS },
    message: text,
    error: text,
    retryAfter: { type: 'integer', example: 1 },
  };
  return {
    description: 'Too Many Requests',
    headers: headersOf(style),
    content: { 'application/json': { schema: { type: 'object', properties } } },
  };
}

function headersOf(style: HeaderStyle): object {
  const headers: Record<string, object> = {};
  const add = (name: string, type: string, description: string): void => {
    headers[name] = { description, schema: { type } };
  };

  add('Retry-After', 'integer', 'The seconds until this request will be admitted. Absent if it never can be.');
  const draft = draftOf(style);
  if (draft) {
    const { remaining, untilMore } = draft;
    add(
      'RateLimit',
      'string',
      `For each limit, what is left (${remaining}) and the seconds until there is more (${untilMore}).`,
    );
    add(
      'RateLimit-Policy',
      'string',
      'For each limit, its capacity (q) and the seconds in which that is admitted (w).',
    );
  }
  if (hasLegacyHeaders(style)) {
    add('X-RateLimit-Limit', 'integer', 'The capacity of the tightest limit.');
    add('X-RateLimit-Remaining', 'integer', 'What is left of it.');
    add('X-RateLimit-Reset', 'integer', 'The seconds until all of it is back.');
  }
  return headers;
}
