import type { ServerResponse } from 'node:http';
import type { ExecutionContext } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import type { ParsedLimit } from '../../config/parse-limit.js';
import type { Clock } from '../../core/clock.js';
import type { Args } from '../../guard/nest.js';
import type { ExemptPaths } from '../../guard/request/exempt-paths.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import { createRoute, type Route } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import type { Transport } from '../../guard/request/transport.js';
import type { RateLimitMiddleware } from '../../limiter/rate-limit.service.js';
import { exposeToBrowsers } from './cors.js';
import { notePassedMiddleware, notYetCharged, passedMiddleware } from './passed-middleware.js';
import { onLateAnswer } from './response.js';
import { http, httpEnding } from './transport.js';

/** How long slots stay taken for a handler whose client has left. */
const LATE_ANSWER_MS = 60_000;

/** Stands in for the controller in the context that callbacks get. */
class RateLimitMiddlewareHost {}

/** Checks limits before Nest has found a handler. Middleware gets Node's own request and response, on Fastify too. */
export function createMiddleware(runtime: Runtime, limits: readonly ParsedLimit[]): RateLimitMiddleware {
  runtime.limiter.registry.register('middleware', limits);
  const route = middlewareRoute(runtime, limits);
  runtime.middlewareLimits.push(...limits);

  return (req, res, next) => {
    if (!runtime.isEnforcing || isExempt(req, runtime.exemptPaths)) return next();

    const args: Args = [req, res, next];
    const context = new ExecutionContextHost(args, RateLimitMiddlewareHost, createMiddleware) as ExecutionContext;
    const earlier = passedMiddleware(req);
    const request = new LimitedRequest(runtime, route, context, notYetCharged(route.limits, earlier), earlier);
    notePassedMiddleware(req, request);
    exposeToBrowsers(route.transport, args);

    // If the client has left during a wait, we end the response, which frees the slots.
    const onChecked = (isAdmitted: boolean): unknown => (isAdmitted ? next() : res.end());
    // A refusal goes to `next`, and Nest hands it to the app's global filters.
    Promise.resolve(request.checkBeforeGuards()).then(onChecked, next);
  };
}

/** Where middleware is mounted under a path, both frameworks cut that from `url`. */
function isExempt(req: { url?: string; originalUrl?: string }, paths: ExemptPaths): boolean {
  if (paths.isEmpty) return false;
  const [path] = (req.originalUrl ?? req.url ?? '').split('?', 1);
  return paths.has(path);
}

function middlewareRoute(runtime: Runtime, limits: readonly ParsedLimit[]): Route {
  const { settings, registry, engine } = runtime.limiter;
  const site = { place: 'middleware', host: RateLimitMiddlewareHost, method: 'use', handler: createMiddleware };
  const transport = middlewareTransport(engine.clock);
  const route = createRoute(site, limits, { ...settings, registry, transport, identity: undefined });
  return { ...route, checksAfterGuards: false };
}

function middlewareTransport(clock: Clock): Transport {
  const onEnd = (args: Args, listener: () => void): void => {
    const [, response] = args;
    httpEnding.onEnd(args, (isAnswered) => {
      if (isAnswered || response.headersSent) listener();
      else waitForLateAnswer(response, clock, listener);
    });
  };
  return { ...http, hasGuards: false, ending: { ...httpEnding, onEnd } };
}

/** The client has left, but the handler may still be running. Middleware can tell its end only by its answer. */
function waitForLateAnswer(response: ServerResponse, clock: Clock, listener: () => void): void {
  // A handler that streams may notice that the client has left, and never answer.
  const cancelTimer = clock.schedule(LATE_ANSWER_MS, listener, { background: true });
  onLateAnswer(response, () => {
    cancelTimer();
    listener();
  });
}
