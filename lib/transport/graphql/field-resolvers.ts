import type { ModulesContainer } from '@nestjs/core';
import { hasMetadata, unknownNest } from '../../guard/nest.js';
import type { Route } from '../../guard/request/route/route.js';

interface GraphqlOptions {
  readonly fieldResolverEnhancers?: readonly string[];
}

/** Nest runs no guard on a field resolver unless it is told to, and gives no warning. So we stop the boot instead. */
export function checkFieldResolvers(routes: readonly Route[], servers: readonly GraphqlOptions[]): void {
  for (const { place, handler, watchesStatus } of routes) {
    if (!isFieldResolver(handler)) continue;
    if (servers.length === 0) throw unknownNest(`whether guards run on ${place}, because it finds no GraphQLModule`);

    const needed = watchesStatus ? ['guards', 'interceptors'] : ['guards'];
    if (needed.every((enhancer) => runsOnFieldResolvers(enhancer, servers))) continue;
    throw new TypeError(
      `${place} is a field resolver, and its rate limit would not be enforced. ` +
        `Set fieldResolverEnhancers: ['${needed.join("', '")}'] in the options of GraphQLModule.`,
    );
  }
}

/** The handlers for which Nest runs no exception filter. */
export function unfilteredHandlers(routes: readonly Route[], servers: readonly GraphqlOptions[]): object[] {
  if (runsOnFieldResolvers('filters', servers)) return [];
  return routes.map(({ handler }) => handler).filter(isFieldResolver);
}

function runsOnFieldResolvers(enhancer: string, servers: readonly GraphqlOptions[]): boolean {
  return servers.every((options) => options.fieldResolverEnhancers?.includes(enhancer));
}

/** The options of each `GraphQLModule`. */
export function graphqlOptionsOf(modules: ModulesContainer): GraphqlOptions[] {
  const found = [...modules.values()].map(({ providers }) => providers.get('GqlModuleOptions')?.instance);
  return found.filter(Boolean) as GraphqlOptions[];
}

export function isFieldResolver(handler: object): boolean {
  return hasMetadata(handler, 'graphql:resolve_property') || hasMetadata(handler, 'graphql:resolve_reference');
}
