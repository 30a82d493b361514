import type { ModulesContainer } from '@nestjs/core';
import { hasMetadata, unknownNest } from '../../guard/nest.js';
import type { Route } from '../../guard/request/route/route.js';

interface GraphqlOptions {
  readonly fieldResolverEnhancers?: readonly string[];
}

/**
 * Nest runs no guard on a field resolver unless told to, and says nothing. So we stop the boot instead.
 * Returns the routes for which Nest runs no exception filter.
 */
export function checkFieldResolvers(routes: readonly Route[], modules: ModulesContainer): Route[] {
  const fields = routes.filter(({ handler }) => isFieldResolver(handler));
  const servers = graphqlOptionsOf(modules);
  const allRun = (kind: string): boolean => servers.every((options) => options.fieldResolverEnhancers?.includes(kind));
  for (const { place, watchesStatus } of fields) {
    if (servers.length === 0) throw unknownNest(`whether guards run on ${place}, because it finds no GraphQLModule`);
    const needed = watchesStatus ? ['guards', 'interceptors'] : ['guards'];
    if (needed.every(allRun)) continue;
    throw new TypeError(
      `${place} is a field resolver, and its rate limit would not be enforced. ` +
        `Set fieldResolverEnhancers: ['${needed.join("', '")}'] in the options of GraphQLModule.`,
    );
  }
  return allRun('filters') ? [] : fields;
}

/** The options of each `GraphQLModule`. */
export function graphqlOptionsOf(modules: ModulesContainer): GraphqlOptions[] {
  return [...modules.values()].flatMap(
    ({ providers }) => (providers.get('GqlModuleOptions')?.instance as GraphqlOptions | undefined) ?? [],
  );
}

export function isFieldResolver(handler: object): boolean {
  return hasMetadata(handler, 'graphql:resolve_property') || hasMetadata(handler, 'graphql:resolve_reference');
}
