import { HttpException } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../../guard/boot/binding.js';
import { hasMetadata } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { exposeToBrowsers } from '../http/cors.js';
import { notYetCharged, passedMiddleware } from '../http/middleware.js';
import { watchContexts } from './context.js';
import { checkFieldResolvers, graphqlOptionsOf, isFieldResolver } from './field-resolvers.js';
import { checkOperationCosts, fieldOfOperation } from './operation-limits.js';
import { graphql, GraphqlRefusal } from './transport.js';

export function graphqlBinding(runtime: Runtime, modules: ModulesContainer): Binding {
  /** The handlers for which Nest runs no exception filter. */
  let unfiltered = new Set<object>();
  return {
    transport: {
      ...graphql,
      quirks: {
        ...graphql.quirks,
        errorFor: ({ handler, error }) =>
          error instanceof HttpException && unfiltered.has(handler) ? new GraphqlRefusal(error) : error,
      },
    },
    contextType: 'graphql',
    hasAppLimits: true,
    handles: ({ handler }) => hasMetadata(handler, 'graphql:resolver_type') || isFieldResolver(handler),
    // A list of 100 items would pay its query's limits 100 times more.
    standsAlone: ({ handler }) => isFieldResolver(handler),
    onInit(routes) {
      checkOperationCosts(routes);
      unfiltered = new Set(checkFieldResolvers(routes, modules).map(({ handler }) => handler));
      graphqlOptionsOf(modules).forEach(watchContexts);
    },
    onCall: (args) => exposeToBrowsers(graphql, args),
    afterMiddleware: {
      chargedEarlier: (args) => passedMiddleware(graphql.request(args)),
      createRequest(route, context) {
        const earlier = passedMiddleware(graphql.request(context.getArgs()));
        const limits = notYetCharged(route.limits, earlier);
        return route.limits.some(({ perOperation }) => perOperation)
          ? fieldOfOperation(runtime, route, context, limits, earlier)
          : new LimitedRequest(runtime, route, context, limits, earlier);
      },
    },
  };
}
