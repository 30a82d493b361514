import { METHOD_METADATA } from '@nestjs/common/constants.js';
import type { Binding } from '../../guard/boot/binding.js';
import { hasMetadata } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { exposeToBrowsers } from './cors.js';
import { notYetCharged, passedMiddleware } from './middleware.js';
import { http } from './transport.js';

export function httpBinding(runtime: Runtime): Binding {
  return {
    transport: http,
    contextType: 'http',
    // It is Nest's default.
    sharesContextType: true,
    hasAppLimits: true,
    handles: ({ handler }) => hasMetadata(handler, METHOD_METADATA),
    // Also without limits, because the handler may throw a RateLimitException of its own.
    onCall: (args) => exposeToBrowsers(http, args),
    chargedEarlier: (args) => passedMiddleware(args[0]),
    createRequest(route, context) {
      const earlier = passedMiddleware(context.getArgByIndex(0));
      return new LimitedRequest(runtime, route, context, notYetCharged(route.limits, earlier), earlier);
    },
  };
}
