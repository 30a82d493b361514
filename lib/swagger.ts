import type { INestApplicationContext } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { HeaderStyle } from './config/module-options.js';
import { hasPlan } from './config/parse-limit.js';
import { findHosts, methodsOf } from './guard/boot/discovery.js';
import { type Routes, ROUTES } from './guard/boot/routes.js';
import { unknownNest } from './guard/nest.js';
import type { RouteLimit } from './guard/request/route/route-limit.js';
import { type Runtime, RUNTIME } from './guard/request/runtime.js';

// The metadata behind @ApiExtension and @ApiResponse, copied so that @nestjs/swagger stays optional.
const EXTENSIONS = 'swagger/apiExtension';
const RESPONSES = 'swagger/apiResponse';
const MARK = 'x-nestjs-buckets';

interface Operation {
  [MARK]?: number;
  description?: string;
  responses: Record<string, { description?: string }>;
}

/**
 * Adds its limits, the 429 response and its headers to every limited operation of a Swagger document:
 * `withRateLimitResponses(app, () => SwaggerModule.createDocument(app, config))`.
 */
export function withRateLimitResponses<Document extends { paths: object }>(
  app: INestApplicationContext,
  createDocument: () => Document,
): Document {
  const { limiter } = app.get<Runtime>(RUNTIME);
  const limited = app
    .get<Routes>(ROUTES)
    .all.map(({ route }) => route)
    .filter(({ transport }) => transport.status?.onSend)
    .map(({ host, method, limits }) => ({
      host,
      handler: host.prototype[method],
      limits: limits.filter(({ rule }) => !rule.dryRun),
    }))
    .filter(({ limits }) => limits.length > 0);

  // A finished document does not say which handler serves an operation, so we mark them while it is
  // made. Classes are marked too, because an inherited handler can be limited in one and not in another.
  // Those without limits are marked as well, so that we notice if Swagger no longer reads our marks.
  const hosts = findHosts(app.get(ModulesContainer)).flatMap(({ type, isController }) => (isController ? [type] : []));
  const handlers = [...new Set(hosts.flatMap(methodsOf).map(({ handler }) => handler))];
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

  const byMarks = new Map(
    limited.map(({ host, handler, limits }) => [`${hosts.indexOf(host)} ${handlers.indexOf(handler)}`, limits]),
  );
  const operations = Object.values(document.paths)
    .flatMap((path) => Object.values<Operation>(path))
    .filter((operation) => operation?.responses);
  if (operations.length > 0 && !operations.some((operation) => MARK in operation && MARK in operation.responses)) {
    throw unknownNest('which handlers the Swagger document describes. The callback must create a new document');
  }
  for (const operation of operations) {
    const { responses } = operation;
    const limits = byMarks.get(`${responses[MARK]?.description} ${operation[MARK]}`);
    if (limits) {
      responses[429] = { ...tooManyRequests(limiter.settings.headers), ...responses[429] };
      const list = ['**Rate limits**\n', ...limits.map(describeLimit)].join('\n');
      operation.description = operation.description ? `${operation.description}\n\n${list}` : list;
    }
    delete responses[MARK];
    delete operation[MARK];
  }
  return document;
}

/** One item of a Markdown list. */
function describeLimit(limit: RouteLimit): string {
  const { kind, rule, label, cost, key, counts } = limit;
  const costs =
    typeof cost !== 'number' ? ' The cost depends on the request.' : cost === 1 ? '' : ` A request costs ${cost}.`;
  // The name is the user's text, so it must not become Markdown or HTML.
  const name = (JSON.parse(label) as string).replace(/[^\w -]|_/g, (symbol) => `&#${symbol.charCodeAt(0)};`);
  return `- ${name}: ${kind.explain(rule)}${key ? '' : ', for each address'}.${costs}${counts ? ` ${describeCount(counts)}` : ''}${hasPlan(limit) ? ' Your plan may have other numbers.' : ''}`;
}

/** `count` may be any function of the status, so we try it on each. */
function describeCount(counts: (status: number) => boolean): string {
  const statuses = Array.from({ length: 400 }, (_, i) => 200 + i);
  const counted = statuses.filter((status) => counts(status));
  if (statuses.every((status) => counted.includes(status) === status < 400)) return 'Only successful requests count.';
  if (statuses.every((status) => counted.includes(status) === status >= 400)) return 'Only failed requests count.';
  return counted.length <= 5
    ? `Only responses with status ${counted.join(' or ')} count.`
    : 'Only some responses count.';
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
    'RateLimit-Policy': header(
      'string',
      'For each limit, its capacity (q) and the seconds in which that is admitted (w).',
    ),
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
    retryAfter: { type: 'integer', example: 1 },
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
