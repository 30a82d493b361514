import type { ExecutionContext, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { ReadLimit } from '../limit.js';
import { logger } from '../rate-limit.events.js';
import { labelLimits, type Labelled } from '../transport/headers.js';
import type { Transport } from '../transport/transport.js';
import { TRANSPORTS } from '../transport/transports.js';
import { declarationsOf, lostDeclarations } from './declarations.js';
import {
  addressOf,
  findHosts,
  type Host,
  identityOf,
  isFieldResolver,
  type Method,
  methodsOf,
  transportsOf,
} from './discovery.js';
import { type Layer, Names, readLayer, stack } from './stack.js';

export type RouteLimit = Labelled<ReadLimit>;

/** A handler that has limits, on one transport. */
export interface Route {
  readonly place: string;
  readonly host: Type;
  readonly handler: object;
  readonly transport: Transport;
  readonly limits: readonly RouteLimit[];
  /** Whether some limit may have to wait until the other guards have run. */
  readonly judgesLate: boolean;
  readonly hasCallbacks: boolean;
  /** Whether some limit has `count`. */
  readonly countsSome: boolean;
  readonly hasUsage: boolean;
}

/** Tracing libraries wrap a handler after the boot and copy its metadata, so this leads back to it. */
const ORIGINAL = 'nestjs-buckets:handler';

type ByTransport = Partial<Record<string, Route>>;

/** Works out every handler's limits at boot, so that a mistake stops it, and a request only looks them up. */
export class Routes {
  /** The routes found at boot. */
  readonly all: Route[] = [];
  // By class too, as an inherited handler is one function in all its classes.
  private readonly byHost = new Map<Type, WeakMap<object, ByTransport>>();
  private readonly names = new Names();
  private readonly skipping: Layer[] = [];
  private readonly appLayer: Layer;

  constructor(modules: ModulesContainer, appLimits: readonly ReadLimit[]) {
    this.appLayer = this.register({ place: 'RateLimitModule', limits: appLimits, skipsAll: false, skips: [] });
    for (const host of findHosts(modules)) this.scan(host);
    // Not an error, as the limit may be declared only in some environments.
    for (const { place, skips } of this.skipping) {
      for (const name of skips.filter((skipped) => !this.names.has(skipped))) {
        logger.warn(`@SkipRateLimit('${name}') on ${place} skips nothing: no limit has that name.`);
      }
    }
  }

  find(context: ExecutionContext): Route | undefined {
    const [type, handler] = [context.getClass(), context.getHandler()];
    const known = this.byHost.get(type);
    const routes = known?.get(handler) ?? known?.get(Reflect.getMetadata(ORIGINAL, handler));
    return (routes ?? this.addUnscanned(type, handler))[context.getType()];
  }

  private scan(host: Host): void {
    const layers = this.layersOf(host);
    const methods = methodsOf(host.type);
    for (const method of methods) this.all.push(...this.add(host, layers, method, true));
    const inherits = ({ handler }: Method): boolean => transportsOf(handler).length > 0 && !isFieldResolver(handler);
    const [unused] = stack(layers);
    if (unused && !host.isController && !methods.some(inherits)) {
      throw new TypeError(`${unused.place}: the class has no handler to limit. ${NO_HANDLER_MEND}`);
    }
  }

  /** A handler that the scan cannot see, such as one of a resolver made by a factory under another token. */
  private addUnscanned(type: Type, handler: { name: string }): ByTransport {
    const host = { type, identity: identityOf(type), isController: false };
    this.add(host, this.layersOf(host), { name: handler.name, handler }, false);
    return this.byHost.get(type)!.get(handler)!;
  }

  private add(host: Host, classLayers: Layer[], { name, handler }: Method, atBoot: boolean): Route[] {
    const place = `${host.type.name}.${name}`;
    const own = this.register(readLayer(handler, place, `${host.identity} ${name}${addressOf(handler)}`));
    if (lostDeclarations(host.type.prototype, name)) {
      throw new TypeError(`${place}: a decorator replaced the method and lost its rate limits. Put them above it.`);
    }
    const transports = transportsOf(handler);
    if (transports.length === 0 && own.limits.length > 0) {
      throw new TypeError(`${own.limits[0].place}: this is no handler, so no guard runs for it. ${NO_HANDLER_MEND}`);
    }
    const routes: ByTransport = {};
    for (const transportName of transports) {
      const transport = TRANSPORTS[transportName];
      const limits = stack(this.around(transport, handler, classLayers).concat(own)).map((limit) =>
        // Without a status, nothing would tell us that a guard has rejected the call, and so give it back.
        limit.count === 'successes' && !transport.onStatus ? { ...limit, afterGuards: true } : limit,
      );
      const hasUsage = checkUsage(handler, place, limits);
      if (limits.length === 0) continue;
      routes[transportName] = {
        place,
        host: host.type,
        handler,
        transport,
        limits: labelLimits(limits),
        // After the boot it is too late to bind the guard that runs last.
        judgesLate: atBoot && limits.some(({ key, afterGuards }) => key || afterGuards),
        hasCallbacks: limits.some((limit) => limit.key || limit.plan || limit.skipIf || typeof limit.cost !== 'number'),
        countsSome: limits.some(({ count }) => count !== 'all'),
        hasUsage,
      };
    }
    if (transports.length > 0 || !atBoot) {
      this.byHost.set(host.type, (this.byHost.get(host.type) ?? new WeakMap()).set(handler, routes));
      Reflect.defineMetadata(ORIGINAL, handler, handler);
    }
    return Object.values(routes) as Route[];
  }

  private around(transport: Transport, handler: object, classLayers: Layer[]): Layer[] {
    // A list of 100 items would pay its query's limits 100 times more.
    if (isFieldResolver(handler)) return [];
    return transport.hasAppLimits ? [this.appLayer, ...classLayers] : classLayers;
  }

  /** Base classes first. An unnamed limit on a base class has a bucket for each class that extends it. */
  private layersOf(host: Host): Layer[] {
    const layers: Layer[] = [];
    for (let type = host.type; type?.prototype; type = Object.getPrototypeOf(type)) {
      const place = type === host.type ? type.name : `${host.type.name}(${type.name})`;
      layers.unshift(this.register(readLayer(type, place, `${host.identity} ${layers.length}`)));
    }
    return layers;
  }

  private register(layer: Layer): Layer {
    this.names.register(layer);
    if (layer.skips.length > 0) this.skipping.push(layer);
    return layer;
  }
}

const NO_HANDLER_MEND = 'Decorate a route, a resolver or a message handler, or use RateLimitService.';

function checkUsage(handler: object, place: string, limits: ReadLimit[]): boolean {
  const usages = declarationsOf(handler).filter((declaration) => declaration.type === 'usage');
  for (const { name } of usages) {
    if (name === undefined ? limits.length > 0 : limits.some(({ rule }) => rule.name === name)) continue;
    const names = limits.map(({ rule }) => rule.name).join(', ') || 'none';
    throw new TypeError(`@RateLimitUsage('${name ?? ''}') on ${place}: name one of the handler's limits (${names}).`);
  }
  return usages.length > 0;
}
