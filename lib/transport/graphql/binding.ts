import { HttpException } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../../guard/boot/binding.js';
import { hasMetadata } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { Runtime } from '../../guard/request/runtime.js';
import type { Failure } from '../../guard/request/transport.js';
import { exposeToBrowsers } from '../http/cors.js';
import { notYetCharged, passedMiddleware } from '../http/passed-middleware.js';
import { watchContexts } from './context.js';
import { checkFieldResolvers, graphqlOptionsOf, isFieldResolver, unfilteredHandlers } from './field-resolvers.js';
import { checkOperationCosts } from './operation-costs.js';
import { createFieldRequest } from './operation-limits.js';
import { GraphqlRefusal } from './refusal.js';
import { graphql } from './transport.js';

export function graphqlBinding(runtime: Runtime, modules: ModulesContainer): Binding {
  // Our filter does not run for these handlers, so the guard itself must throw what GraphQL understands.
  let unfiltered = new Set<object>();
  const errorFor = ({ handler, error }: Failure): unknown =>
    error instanceof HttpException && unfiltered.has(handler) ? new GraphqlRefusal(error) : error;

  return {
    transport: { ...graphql, quirks: { ...graphql.quirks, errorFor } },
    contextType: 'graphql',
    usesHttpApp: true,
    handles: ({ handler }) => hasMetadata(handler, 'graphql:resolver_type') || isFieldResolver(handler),
    // Otherwise a list of 100 items would pay the limits of its query 100 more times.
    standsAlone: ({ handler }) => isFieldResolver(handler),
    onInit(routes) {
      const servers = graphqlOptionsOf(modules);
      checkOperationCosts(routes);
      checkFieldResolvers(routes, servers);
      unfiltered = new Set(unfilteredHandlers(routes, servers));
      servers.forEach(watchContexts);
    },
    onCall: (args) => exposeToBrowsers(graphql, args),
    afterMiddleware: {
      chargedEarlier: (args) => passedMiddleware(graphql.request(args)),
      createRequest(route, context) {
        const earlier = passedMiddleware(graphql.request(context.getArgs()));
        const limits = notYetCharged(route.limits, earlier);
        const hasOperationLimits = route.limits.some(({ perOperation }) => perOperation);
        return hasOperationLimits
          ? createFieldRequest(runtime, route, context, limits, earlier)
          : new LimitedRequest(runtime, route, context, limits, earlier);
      },
    },
  };
}
