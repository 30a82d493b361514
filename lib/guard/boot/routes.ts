import type { ExecutionContext, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { ParsedLimit } from '../../config/parse-limit.js';
import type { ParsedPriority } from '../../config/priority.js';
import { LimitRegistry } from '../../limiter/limit-registry.js';
import type { Limiter } from '../../limiter/limiter.js';
import { logger } from '../../limiter/logger.js';
import { RouteWatch } from '../../overload/route-watch.js';
import { unknownNest } from '../nest.js';
import { assertOrderIsPossible } from '../request/route/route-limit.js';
import { createRoute, type Route, type Site } from '../request/route/route.js';
import type { Shedding } from '../request/shedding/shedding.js';
import type { Binding } from './binding.js';
import { declarationsOf, lostDeclarations } from './declarations.js';
import { addressOf, findFactoryHosts, findHosts, type Host, hostOf, type Method, methodsOf } from './discovery.js';
import { type Layer, readLayer, stack } from './stack.js';

/** A wrapper of a handler copies its metadata, so this leads back to the handler. Tracing libraries add wrappers. */
const ORIGINAL = 'nestjs-buckets:handler';
const NO_HANDLER_ADVICE = 'Decorate a route, a resolver or a message handler, or use RateLimitService.';

export const ROUTES = Symbol.for('nestjs-buckets:routes');

/** A method that one transport calls. It has a route if it has limits. */
export interface Handler {
  readonly binding: Binding;
  readonly route: Route | undefined;
  readonly shedding?: Shedding;
}

export type LimitedHandler = Handler & { readonly route: Route };

/** Works out every handler's limits at boot, so that a mistake stops the boot and a request only looks them up. */
export class Routes {
  readonly all: LimitedHandler[] = [];
  /** The handlers that are shed only after the app's guards, because a callback gives their priority. */
  readonly shedLate: object[] = [];
  /** The classes with gateway or microservice handlers, limited or not. */
  readonly messageHosts = new Set<Type>();
  // By class too, because an inherited handler is one function in all its classes.
  private readonly byHost = new Map<Type, { layers: Layer[]; handlers: WeakMap<object, Handler[]> }>();
  private readonly ownLayers = new WeakMap<object, Layer>();
  private readonly definitions = new LimitRegistry();
  private readonly skipping: Layer[] = [];
  private readonly appLayer: Layer;

  constructor(
    private readonly modules: ModulesContainer,
    private readonly limiter: Limiter,
    private readonly bindings: readonly Binding[],
  ) {
    const { limits, definitions } = limiter.settings;
    for (const given of [definitions, limits]) this.definitions.register('RateLimitModule', given);
    this.appLayer = { place: 'RateLimitModule', limits, skipsAll: false, skips: [] };
    for (const host of findHosts(modules)) this.scan(host);
  }

  /** Adds the handlers of what factories have made, and returns those that have limits. */
  finishScan(): LimitedHandler[] {
    const before = this.all.length;
    for (const host of findFactoryHosts(this.modules)) if (!this.byHost.has(host.type)) this.scan(host);
    // Not an error, because the limit may be declared only in some environments.
    for (const { place, skips } of this.skipping) {
      for (const name of skips.filter((skipped) => !this.limiter.registry.has(skipped))) {
        logger.warn(`@SkipRateLimit('${name}') on ${place} skips nothing: no limit has that name.`);
      }
    }
    return this.all.slice(before);
  }

  find(context: ExecutionContext): Handler | undefined {
    const [host, method, type] = [context.getClass(), context.getHandler(), context.getType<string>()];
    const known = this.byHost.get(host)?.handlers;
    const handlers = known?.get(method) ?? known?.get(originalOf(method)) ?? this.addUnscanned(host, method);
    const handler = handlers.find(
      ({ binding }) => binding.contextType === type && (binding.accepts?.(context.getArgs()) ?? true),
    );
    if (!handler) this.checkUnlimited(host, method, type);
    return handler;
  }

  /** For a call that none of our transports knows. It must not escape a limit in silence. */
  private checkUnlimited(host: Type, method: { name: string }, contextType: string): void {
    const place = `${host.name}.${method.name}`;
    const layers = [...this.byHost.get(host)!.layers, this.ownLayers.get(originalOf(method))!];
    const binding = this.bindings.find((each) => each.contextType === contextType && !each.sharesContextType);
    if (binding && stack(this.around(binding, layers)).length > 0)
      throw unknownNest(`what kind of handler ${place} is`);
    if (stack(layers).length === 0) return;
    throw new Error(
      `${place} is under a rate limit, but another library calls it, as type "${contextType}", so we cannot enforce that. ` +
        'Put @SkipRateLimit() on the method, and use RateLimitService in it.',
    );
  }

  private scan(host: Host): void {
    const methods = methodsOf(host.type);
    const layers = this.layersOf(host);
    for (const method of methods) this.all.push(...this.add(host, method));
    const inherits = (method: Method): boolean => {
      const site = siteOf(host, method);
      return this.bindings.some((binding) => binding.handles(site) && !binding.standsAlone?.(site));
    };
    const [unused] = stack(layers);
    if (unused && !host.isController && !methods.some(inherits)) {
      throw new TypeError(`${unused.place}: the class has no handler to limit. ${NO_HANDLER_ADVICE}`);
    }
  }

  /** A handler that no scan has seen. It is too late to bind anything to it, so it is checked only once. */
  private addUnscanned(type: Type, handler: { name: string }): Handler[] {
    this.add(hostOf(type), { name: handler.name, handler });
    const routes = this.byHost.get(type)!.handlers.get(originalOf(handler))!;
    for (const [i, { binding, route }] of routes.entries()) {
      if (!route?.checksAfterGuards) continue;
      if (route.holdsSlots) throw unknownNest(`when ${route.place} ends, because it was not there at boot`);
      logger.warn(`${route.place} was not there at boot, so its rate limits are all checked before the app's guards.`);
      routes[i] = { binding, route: { ...route, checksAfterGuards: false } };
    }
    return routes;
  }

  private add(host: Host, method: Method): LimitedHandler[] {
    const site = siteOf(host, method);
    const { place, method: name, handler } = site;
    const classLayers = this.layersOf(host);
    const identity = `${host.identity} ${name}${addressOf(handler)}`;
    const own = this.readLayer(handler, place, identity);
    this.ownLayers.set(originalOf(handler), own);
    if (lostDeclarations(host.type.prototype, name)) {
      throw new TypeError(`${place}: a decorator replaced the method and lost its rate limits. Put them above it.`);
    }
    const bindings = this.bindings.filter((binding) => binding.handles(site));
    if (bindings.length === 0 && own.limits.length > 0) {
      throw new TypeError(`${own.limits[0].place}: this is no handler, so no guard runs for it. ${NO_HANDLER_ADVICE}`);
    }
    const priority =
      [...classLayers, own].findLast((layer) => layer.priority !== undefined)?.priority ??
      this.limiter.settings.priority;
    const handlers = bindings.map((binding): Handler => {
      const limits = stack([...(binding.standsAlone?.(site) ? [] : this.around(binding, classLayers)), own]);
      const hasUsage = checkUsage(handler, place, limits);
      const { transport } = binding;
      // A binding that takes only some of a handler's calls is not the one that its limits were written for.
      if (!binding.accepts) for (const limit of limits) assertOrderIsPossible(limit, transport, priority);
      // Nor should it show in what we tell of their order.
      const registry = binding.accepts ? new LimitRegistry() : this.limiter.registry;
      const settings = { skipIf: this.limiter.settings.skipIf, priority, transport, registry, identity, hasUsage };
      const route = limits.length > 0 ? createRoute(site, limits, settings) : undefined;
      const isShed = !binding.standsAlone?.(site) && ![...classLayers, own].some(({ skipsShedding }) => skipsShedding);
      return { binding, route, shedding: isShed ? this.sheddingOf(site, binding, route, priority) : undefined };
    });
    const guarded = handlers.filter(({ binding }) => binding.transport.hasGuards);
    if (guarded.some(({ binding }) => !binding.hasAppLimits)) this.messageHosts.add(host.type);
    if (guarded.length > 0) Reflect.defineMetadata(ORIGINAL, originalOf(handler), handler);
    this.byHost.get(host.type)!.handlers.set(originalOf(handler), guarded);
    return handlers.filter((each): each is LimitedHandler => each.route !== undefined);
  }

  private sheddingOf(
    site: Site,
    binding: Binding,
    route: Route | undefined,
    priority: ParsedPriority,
  ): Shedding | undefined {
    const { transport } = binding;
    const chargedEarlier = binding.afterMiddleware?.chargedEarlier;
    if (!this.limiter.settings.shedLoad || !chargedEarlier) return undefined;
    if (typeof priority === 'function') this.shedLate.push(site.handler);
    // A queue that the app has asked for is no overload.
    const waits = route?.limits.some(({ rule, waitsForSlot }) => rule.mayDelay || waitsForSlot);
    return {
      transport,
      watch: new RouteWatch(site.place, !waits),
      priority,
      chargedEarlier,
      onShed: (args) => binding.onCall?.(args, undefined),
    };
  }

  private around({ hasAppLimits }: Binding, classLayers: Layer[]): Layer[] {
    return hasAppLimits ? [this.appLayer, ...classLayers] : classLayers;
  }

  /** Base classes first. An unnamed limit on a base class has a count for each class that extends it. */
  private layersOf(host: Host): Layer[] {
    const known = this.byHost.get(host.type);
    if (known) return known.layers;
    const layers: Layer[] = [];
    for (let type = host.type; type?.prototype; type = Object.getPrototypeOf(type)) {
      const place = type === host.type ? type.name : `${host.type.name}(${type.name})`;
      layers.unshift(this.readLayer(type, place, `${host.identity} ${layers.length}`));
    }
    this.byHost.set(host.type, { layers, handlers: new WeakMap() });
    return layers;
  }

  private readLayer(target: object, place: string, identity: string): Layer {
    const layer = readLayer(target, place, identity, this.definitions);
    this.limiter.registry.register(place, layer.limits);
    if (layer.skips.length > 0) this.skipping.push(layer);
    return layer;
  }
}

function siteOf({ type }: Host, { name, handler }: Method): Site {
  return { place: `${type.name}.${name}`, host: type, method: name, handler };
}

function originalOf(handler: object): object {
  return Reflect.getOwnMetadata(ORIGINAL, handler) ?? handler;
}

function checkUsage(handler: object, place: string, limits: ParsedLimit[]): boolean {
  const usages = declarationsOf(handler).filter((declaration) => declaration.type === 'usage');
  for (const { name } of usages) {
    if (name === undefined ? limits.length > 0 : limits.some(({ rule }) => rule.name === name)) continue;
    const names = limits.map(({ rule }) => rule.name).join(', ') || 'none';
    throw new TypeError(`@RateLimitUsage('${name ?? ''}') on ${place}: name one of the handler's limits (${names}).`);
  }
  return usages.length > 0;
}
