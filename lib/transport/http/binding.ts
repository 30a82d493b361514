import { METHOD_METADATA, ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { Binding } from '../../guard/boot/binding.js';
import { hasMetadata } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { Site } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { exposeToBrowsers } from './cors.js';
import { notYetCharged, passedMiddleware } from './passed-middleware.js';
import { http, httpWithResult } from './transport.js';

/** One binding is for the handlers that write the response themselves, and one for those that return a result. */
export function httpBindings(runtime: Runtime): Binding[] {
  const forWriters: Binding = {
    transport: http,
    contextType: 'http',
    // 'http' is Nest's default type, so other libraries leave it on their contexts too.
    sharesContextType: true,
    usesHttpApp: true,
    handles: (site) => isRoute(site) && takesResponse(site),
    // A route without limits needs this too, because its handler may throw a RateLimitException of its own.
    onCall: (args) => exposeToBrowsers(http, args),
    afterMiddleware: {
      chargedEarlier: ([req]) => passedMiddleware(req),
      createRequest(route, context) {
        const [req] = context.getArgs();
        const earlier = passedMiddleware(req);
        return new LimitedRequest(runtime, route, context, notYetCharged(route.limits, earlier), earlier);
      },
    },
  };
  const forResults: Binding = {
    ...forWriters,
    transport: httpWithResult,
    handles: (site) => isRoute(site) && !takesResponse(site),
  };
  return [forWriters, forResults];
}

function isRoute({ handler }: Site): boolean {
  return hasMetadata(handler, METHOD_METADATA);
}

/** Whether the handler has a parameter with `@Res()` or `@Next()`. */
function takesResponse({ host, method }: Site): boolean {
  const parameters = Object.keys(Reflect.getMetadata(ROUTE_ARGS_METADATA, host, method) ?? {});
  // Nest names each parameter `type:index`.
  const types = parameters.map((parameter) => {
    const [type] = parameter.split(':');
    return Number(type);
  });
  return types.includes(RouteParamtypes.RESPONSE) || types.includes(RouteParamtypes.NEXT);
}
