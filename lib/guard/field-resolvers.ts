import type { ModulesContainer } from '@nestjs/core';
import { isFieldResolver } from './discovery.js';
import type { Route } from './routes.js';

interface GraphqlOptions {
  readonly fieldResolverEnhancers?: readonly string[];
}

/** Nest runs no guard on a field resolver unless told to, and says nothing. So the boot stops instead. */
export function checkFieldResolvers(routes: readonly Route[], modules: ModulesContainer): void {
  const servers = [...modules.values()].flatMap(
    ({ providers }) => (providers.get('GqlModuleOptions')?.instance as GraphqlOptions | undefined) ?? [],
  );
  for (const { place, countsSome } of routes.filter(({ handler }) => isFieldResolver(handler))) {
    const needed = countsSome ? ['guards', 'interceptors'] : ['guards'];
    if (servers.every((options) => needed.every((kind) => options.fieldResolverEnhancers?.includes(kind)))) continue;
    throw new TypeError(
      `${place} is a field resolver, and its rate limit would not be enforced. ` +
        `Set fieldResolverEnhancers: ['${needed.join("', '")}'] in the options of GraphQLModule.`,
    );
  }
}
