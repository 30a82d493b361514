import { HttpStatus, type INestApplicationContext } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { HeaderStyle } from './config/module-options.js';
import { findHosts } from './guard/boot/discovery.js';
import { type Routes, ROUTES } from './guard/boot/routes.js';
import { unknownNest } from './guard/nest.js';
import type { RouteLimit } from './guard/request/route/route-limit.js';
import { type Runtime, RUNTIME } from './guard/request/runtime.js';
import { describeLimit } from './transport/http/swagger/describe-limit.js';
import { hasMarks, Marks, type SwaggerOperation, takeMarks } from './transport/http/swagger/marks.js';
import { tooManyRequests } from './transport/http/swagger/too-many-requests.js';

/**
 * Adds its limits, the 429 response and its headers to every limited operation of a Swagger document:
 * `withRateLimitResponses(app, () => SwaggerModule.createDocument(app, config))`.
 */
export function withRateLimitResponses<Document extends { paths: object }>(
  app: INestApplicationContext,
  createDocument: () => Document,
): Document {
  const { limiter } = app.get<Runtime>(RUNTIME);
  const controllers = findHosts(app.get(ModulesContainer)).filter(({ isController }) => isController);
  const marks = new Marks(controllers.map(({ type }) => type));
  const limitsByMarks = enforcedLimits(app.get<Routes>(ROUTES), marks);

  const document = marks.during(createDocument);
  const operations = operationsOf(document);
  if (operations.length > 0 && !operations.some(hasMarks)) {
    throw unknownNest('which handlers the Swagger document describes. The callback must create a new document');
  }

  for (const operation of operations) {
    const limits = limitsByMarks.get(takeMarks(operation));
    if (limits) addLimits(operation, limits, limiter.settings.headers);
  }
  return document;
}

/** The limits of each HTTP route that can refuse a request, by the marks of its handler. */
function enforcedLimits(routes: Routes, marks: Marks): Map<string, RouteLimit[]> {
  const limitsByMarks = new Map<string, RouteLimit[]>();
  for (const { route, binding } of routes.all) {
    const limits = route.limits.filter(({ rule }) => !rule.dryRun);
    if (binding.contextType !== 'http' || limits.length === 0) continue;
    limitsByMarks.set(marks.of(route.host, route.host.prototype[route.method]), limits);
  }
  return limitsByMarks;
}

function operationsOf({ paths }: { paths: object }): SwaggerOperation[] {
  // Beside its operations, a path may have other members, such as `parameters`.
  const members = Object.values(paths).flatMap((path) => Object.values<SwaggerOperation>(path));
  return members.filter((member) => member?.responses);
}

function addLimits(operation: SwaggerOperation, limits: readonly RouteLimit[], style: HeaderStyle): void {
  // What the app has said of this response stands.
  const own = operation.responses[HttpStatus.TOO_MANY_REQUESTS];
  operation.responses[HttpStatus.TOO_MANY_REQUESTS] = { ...tooManyRequests(style), ...own };

  const list = ['**Rate limits**\n', ...limits.map(describeLimit)].join('\n');
  operation.description = operation.description ? `${operation.description}\n\n${list}` : list;
}
