import type { ServerResponse } from 'node:http';
import type { ExecutionContext } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import type { ParsedLimit } from '../../config/parse-limit.js';
import type { Clock } from '../../core/clock.js';
import type { Args } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import { createRoute } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import type { Transport } from '../../guard/request/transport.js';
import type { RateLimitMiddleware } from '../../limiter/rate-limit.service.js';
import { exposeToBrowsers } from './cors.js';
import { onLateAnswer } from './response.js';
import { http, httpEnding } from './transport.js';

const PASSED = Symbol.for('nestjs-buckets:middleware');
const LATE_ANSWER_MS = 60_000;
const NONE: readonly LimitedRequest[] = [];

class RateLimitMiddlewareHost {}

/** Middleware gets Node's own request and response, on Fastify too. */
function middlewareTransport(clock: Clock): Transport {
  return {
    ...http,
    hasGuards: false,
    ending: {
      ...httpEnding,
      onEnd(args, listener) {
        const response: ServerResponse = args[1];
        httpEnding.onEnd(args, (isAnswered) =>
          isAnswered || response.headersSent ? listener() : awaitLateAnswer(response, clock, listener),
        );
      },
    },
  };
}

/** The client has left, but the handler may still be running. All that middleware sees of it is its answer. */
function awaitLateAnswer(response: ServerResponse, clock: Clock, listener: () => void): void {
  // A handler that streams may notice that the client has left, and never answer.
  const cancelTimer = clock.schedule(LATE_ANSWER_MS, listener, { background: true });
  onLateAnswer(response, () => {
    cancelTimer();
    listener();
  });
}

export function createMiddleware(runtime: Runtime, limits: readonly ParsedLimit[]): RateLimitMiddleware {
  runtime.limiter.registry.register('middleware', limits);
  const site = { place: 'middleware', host: RateLimitMiddlewareHost, method: 'use', handler: createMiddleware };
  const { settings, registry, engine } = runtime.limiter;
  const transport = middlewareTransport(engine.clock);
  const routeSettings = { ...settings, registry, transport, identity: undefined };
  const route = { ...createRoute(site, limits, routeSettings), checksAfterGuards: false };
  runtime.middlewareLimits.push(...limits);
  return (req, res, next) => {
    if (!runtime.isEnforcing) return next();
    const args: Args = [req, res, next];
    const earlier = passedMiddleware(req);
    const context = new ExecutionContextHost(args, site.host, site.handler) as ExecutionContext;
    const request = new LimitedRequest(runtime, route, context, notYetCharged(route.limits, earlier), earlier);
    args[0][PASSED] = [...earlier, request];
    exposeToBrowsers(route.transport, args);
    // Nest hands a middleware's error to the app's global filters. If the client has left a wait, `end` frees the slots.
    Promise.resolve(request.checkBeforeGuards()).then((admitted) => (admitted ? next() : res.end()), next);
  };
}

/** The checks that this request has already passed. */
export function passedMiddleware(req: Args[number]): readonly LimitedRequest[] {
  return (req?.raw ?? req)?.[PASSED] ?? NONE;
}

/** A limit that both the middleware and the guard have is charged once. */
export function notYetCharged<Limit extends ParsedLimit>(
  limits: readonly Limit[],
  earlier: readonly LimitedRequest[],
): readonly Limit[] {
  if (earlier.length === 0) return limits;
  const charged = earlier.flatMap(({ reservation }) => reservation.charges.map(({ demand }) => demand.rule.tag));
  return limits.filter(({ rule }) => !charged.includes(rule.tag));
}
