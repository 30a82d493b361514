import type { INestApplicationContext } from '@nestjs/common';
import type { Checkpoint } from './guard/admission.js';
import { CHECKPOINT } from './rate-limit.guard.js';
import type { HeaderStyle } from './transport/headers.js';
import { http } from './transport/http.js';

// The metadata behind @ApiExtension and @ApiResponse, spelled out so that @nestjs/swagger stays optional.
const EXTENSIONS = 'swagger/apiExtension';
const RESPONSES = 'swagger/apiResponse';
const MARK = 'x-nestjs-buckets';

interface Operation {
  [MARK]?: number;
  responses?: Record<string, { description?: string }>;
}

/**
 * Adds the 429 response and its headers to every limited operation of a Swagger document:
 * `withRateLimitResponses(app, () => SwaggerModule.createDocument(app, config))`.
 */
export function withRateLimitResponses<Document extends { paths: object }>(
  app: INestApplicationContext,
  createDocument: () => Document,
): Document {
  const { routes, headers } = app.get<Checkpoint>(CHECKPOINT);
  const limited = routes.all.filter(
    ({ transport, limits }) => transport === http && limits.some(({ rule }) => !rule.dryRun),
  );

  // A finished document does not say which handler serves an operation, so they are marked while it is
  // made. Classes are marked too, as an inherited handler can be limited in one and not in another.
  const hosts = [...new Set(limited.map(({ host }) => host))];
  const handlers = [...new Set(limited.map(({ handler }) => handler))];
  const unmark = [
    ...hosts.map((host, i) => mark(RESPONSES, host, { description: String(i) })),
    ...handlers.map((handler, i) => mark(EXTENSIONS, handler, i)),
  ];
  let document: Document;
  try {
    document = createDocument();
  } finally {
    for (const undo of unmark.reverse()) undo();
  }

  const pairs = new Set(limited.map(({ host, handler }) => `${hosts.indexOf(host)} ${handlers.indexOf(handler)}`));
  for (const operation of Object.values(document.paths).flatMap((path) => Object.values<Operation>(path))) {
    const { responses } = operation;
    if (!responses) continue;
    if (pairs.has(`${responses[MARK]?.description} ${operation[MARK]}`)) {
      responses[429] = { ...tooManyRequests(headers), ...responses[429] };
    }
    delete responses[MARK];
    delete operation[MARK];
  }
  return document;
}

function mark(key: string, target: object, value: unknown): () => void {
  const own = Reflect.getOwnMetadata(key, target);
  Reflect.defineMetadata(key, { ...Reflect.getMetadata(key, target), [MARK]: value }, target);
  return () => (own ? Reflect.defineMetadata(key, own, target) : Reflect.deleteMetadata(key, target));
}

function tooManyRequests(style: HeaderStyle): object {
  const header = (type: string, description: string): object => ({ description, schema: { type } });
  const standard = {
    RateLimit: header('string', 'For each limit, what is left (r) and the seconds until there is more (t).'),
    'RateLimit-Policy': header('string', 'For each limit, its capacity (q) and the seconds of a full refill (w).'),
  };
  const legacy = {
    'X-RateLimit-Limit': header('integer', 'The capacity of the tightest limit.'),
    'X-RateLimit-Remaining': header('integer', 'What is left of it.'),
    'X-RateLimit-Reset': header('integer', 'The seconds until all of it is back.'),
  };
  const text = { type: 'string', example: 'Too Many Requests' };
  const properties = {
    statusCode: { type: 'integer', example: 429 },
    message: text,
    error: text,
    retryAfter: { type: 'integer' },
  };
  return {
    description: 'Too Many Requests',
    headers: {
      'Retry-After': header('integer', 'The seconds until this request will be admitted. Absent if it never can be.'),
      ...((style === 'standard' || style === 'both') && standard),
      ...((style === 'legacy' || style === 'both') && legacy),
    },
    content: { 'application/json': { schema: { type: 'object', properties } } },
  };
}
