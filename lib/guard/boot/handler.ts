// Makes our record of one method on one transport: its route, and how it is shed.
import type { ParsedLimit } from '../../config/parse-limit.js';
import type { ParsedPriority } from '../../config/priority.js';
import { LimitRegistry } from '../../limiter/limit-registry.js';
import type { Limiter } from '../../limiter/limiter.js';
import { RouteWatch } from '../../overload/route-watch.js';
import { createRoute, type Route, type Site } from '../request/route/route.js';
import { assertOrderIsPossible } from '../request/route/timing.js';
import type { Shedding } from '../request/shedding/shedding.js';
import type { Binding } from './binding.js';
import { declarationsOf } from './declarations.js';
import { type Layer, stack } from './stack.js';

/** A method that one transport calls. It has a route if it has limits. */
export interface Handler {
  readonly binding: Binding;
  readonly route: Route | undefined;
  readonly shedding?: Shedding;
}

export type LimitedHandler = Handler & { readonly route: Route };

/** A method, with all that is declared on it and around it. */
export interface DeclaredMethod {
  readonly site: Site;
  /** The same in every process. */
  readonly identity: string;
  readonly appLayer: Layer;
  readonly classLayers: readonly Layer[];
  readonly ownLayer: Layer;
}

export function createHandler(method: DeclaredMethod, binding: Binding, limiter: Limiter): Handler {
  const { site, identity, classLayers, ownLayer } = method;
  const { transport } = binding;
  const { settings } = limiter;
  const standsAlone = binding.standsAlone?.(site) ?? false;
  const limits = stack(standsAlone ? [ownLayer] : layersFor(binding, method));
  const decorated = [...classLayers, ownLayer];
  const priority = decorated.findLast((layer) => layer.priority !== undefined)?.priority ?? settings.priority;

  const usages = usageNamesOf(site);
  for (const name of usages) checkUsage(site, name, limits);
  const hasUsage = usages.length > 0;

  // A binding that takes only some of a handler's calls is not the one that its limits were written for.
  // So it must not stop the boot, or show in what we tell of their order.
  const isMainBinding = binding.accepts === undefined;
  if (isMainBinding) limits.forEach((limit) => assertOrderIsPossible(limit, transport, priority));
  const registry = isMainBinding ? limiter.registry : new LimitRegistry();

  const handlerName = site.place;
  const routeSettings = { skipIf: settings.skipIf, priority, transport, registry, identity, handlerName, hasUsage };
  const route = limits.length > 0 ? createRoute(site, limits, routeSettings) : undefined;

  const skipsShedding = standsAlone || decorated.some((layer) => layer.skipsShedding);
  if (!settings.shedLoad || skipsShedding) return { binding, route };
  return { binding, route, shedding: sheddingOf(site, binding, priority) };
}

export function isLimited(handler: Handler): handler is LimitedHandler {
  return handler.route !== undefined;
}

/** The layers that apply on this binding, from the farthest to the method's own. */
export function layersFor(binding: Binding, method: DeclaredMethod): Layer[] {
  const { appLayer, classLayers, ownLayer } = method;
  return binding.usesHttpApp ? [appLayer, ...classLayers, ownLayer] : [...classLayers, ownLayer];
}

function sheddingOf(site: Site, binding: Binding, priority: ParsedPriority): Shedding | undefined {
  const { transport, afterMiddleware } = binding;
  if (!afterMiddleware) return undefined;
  return {
    transport,
    watch: new RouteWatch(site.place),
    priority,
    chargedEarlier: (args) => afterMiddleware.chargedEarlier(args),
    onShed: (args) => binding.onCall?.(args, undefined),
  };
}

/** What each `@RateLimitUsage` of the handler was given. */
function usageNamesOf({ handler }: Site): (string | undefined)[] {
  const usages = declarationsOf(handler).filter((declaration) => declaration.type === 'usage');
  return usages.map(({ name }) => name);
}

function checkUsage({ place }: Site, name: string | undefined, limits: readonly ParsedLimit[]): void {
  const names = limits.map(({ rule }) => rule.name);
  const hasItsLimit = name === undefined ? names.length > 0 : names.includes(name);
  if (hasItsLimit) return;
  const choices = names.join(', ') || 'none';
  throw new TypeError(`@RateLimitUsage('${name ?? ''}') on ${place}: name one of the handler's limits (${choices}).`);
}
