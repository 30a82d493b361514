import { METHOD_METADATA, ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { Binding } from '../../guard/boot/binding.js';
import { hasMetadata } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { Site } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { exposeToBrowsers } from './cors.js';
import { notYetCharged, passedMiddleware } from './middleware.js';
import { http, httpWithResult } from './transport.js';

/** For the handlers that write the response themselves, and for those that return a result. */
export function httpBindings(runtime: Runtime): Binding[] {
  const writing: Binding = {
    transport: http,
    contextType: 'http',
    // It is Nest's default.
    sharesContextType: true,
    hasAppLimits: true,
    handles: (site) => isRoute(site) && takesResponse(site),
    // Also without limits, because the handler may throw a RateLimitException of its own.
    onCall: (args) => exposeToBrowsers(http, args),
    afterMiddleware: {
      chargedEarlier: (args) => passedMiddleware(args[0]),
      createRequest(route, context) {
        const earlier = passedMiddleware(context.getArgByIndex(0));
        return new LimitedRequest(runtime, route, context, notYetCharged(route.limits, earlier), earlier);
      },
    },
  };
  return [writing, { ...writing, transport: httpWithResult, handles: (site) => isRoute(site) && !takesResponse(site) }];
}

function isRoute({ handler }: Site): boolean {
  return hasMetadata(handler, METHOD_METADATA);
}

/** Whether it has a parameter with `@Res()` or `@Next()`. Nest names a parameter by its type and its place. */
function takesResponse({ host, method }: Site): boolean {
  const parameters = Object.keys(Reflect.getMetadata(ROUTE_ARGS_METADATA, host, method) ?? {});
  const types = parameters.map((parameter) => Number(parameter.split(':')[0]));
  return types.includes(RouteParamtypes.RESPONSE) || types.includes(RouteParamtypes.NEXT);
}
