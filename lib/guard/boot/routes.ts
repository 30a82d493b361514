import type { ExecutionContext, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Limiter } from '../../limiter/limiter.js';
import { logger } from '../../limiter/logger.js';
import { unknownNest } from '../nest.js';
import type { Site } from '../request/route/route.js';
import type { Binding } from './binding.js';
import { hasLostDeclarations } from './declarations.js';
import { findFactoryHosts, findHosts, type Host, hostOf, type Method, methodsOf, routingOf } from './discovery.js';
import {
  createHandler,
  type DeclaredMethod,
  type Handler,
  isLimited,
  layersFor,
  type LimitedHandler,
} from './handler.js';
import { Layers } from './layers.js';
import { stack } from './stack.js';

/** A wrapper of a handler copies its metadata, so this leads back to the handler. Tracing libraries add wrappers. */
const ORIGINAL = 'nestjs-buckets:handler';
const NO_HANDLER_ADVICE = 'Decorate a route, a resolver or a message handler, or use RateLimitService.';

export const ROUTES = Symbol.for('nestjs-buckets:routes');

/** What we keep of one method of one class. */
interface Entry {
  readonly method: DeclaredMethod;
  /** One for each binding under which Nest runs guards for the method. */
  handlers: readonly Handler[];
}

/** Works out every handler's limits at boot, so that a mistake stops the boot and a request only looks them up. */
export class Routes {
  readonly all: LimitedHandler[] = [];
  /** The classes with gateway or microservice handlers, limited or not. */
  readonly messageHosts = new Set<Type>();
  /** By class and then by function, because an inherited handler is one function in all its classes. */
  private readonly entries = new Map<Type, WeakMap<object, Entry>>();
  private readonly shedLate: object[] = [];
  private readonly layers: Layers;

  constructor(
    private readonly modules: ModulesContainer,
    private readonly limiter: Limiter,
    private readonly bindings: readonly Binding[],
  ) {
    this.layers = new Layers(limiter);
    for (const host of findHosts(modules)) this.scan(host);
  }

  /** Adds the handlers of what factories have made, and returns those that have limits. */
  finishScan(): LimitedHandler[] {
    const countBefore = this.all.length;
    for (const host of findFactoryHosts(this.modules)) {
      if (!this.layers.hasRead(host.type)) this.scan(host);
    }
    this.layers.warnOfUnknownSkips();
    return this.all.slice(countBefore);
  }

  /** Hands over, once each, the handlers that are shed only after the app's guards. A callback gives their priority. */
  takeShedLate(): object[] {
    return this.shedLate.splice(0);
  }

  /** Step 1 of a request. */
  find(context: ExecutionContext): Handler | undefined {
    const host = context.getClass();
    const method = context.getHandler();
    const ofHost = this.entries.get(host);
    const entry = ofHost?.get(method) ?? ofHost?.get(originalOf(method)) ?? this.addUnscanned(host, method);

    const contextType = context.getType<string>();
    for (const handler of entry.handlers) {
      const { binding } = handler;
      if (binding.contextType !== contextType) continue;
      if (!binding.accepts || binding.accepts(context.getArgs())) return handler;
    }
    this.checkUnlimited(entry.method, `${host.name}.${method.name}`, contextType);
    return undefined;
  }

  /** For a call that none of our transports knows. It must not escape a limit in silence. */
  private checkUnlimited(method: DeclaredMethod, place: string, contextType: string): void {
    // If only Nest uses this type, the call is one that we should have known.
    const binding = this.bindings.find((each) => each.contextType === contextType && !each.sharesContextType);
    if (binding && stack(layersFor(binding, method)).length > 0) {
      throw unknownNest(`what kind of handler ${place} is`);
    }

    if (stack([...method.classLayers, method.ownLayer]).length === 0) return;
    throw new Error(
      `${place} is under a rate limit, but another library calls it, as type "${contextType}", so we cannot enforce that. ` +
        'Put @SkipRateLimit() on the method, and use RateLimitService in it.',
    );
  }

  private scan(host: Host): void {
    const methods = methodsOf(host.type);
    const classLayers = this.layers.readClass(host);
    for (const method of methods) {
      const handlers = this.add(host, method);
      this.all.push(...handlers.filter(isLimited));
    }

    const [classLimit] = stack(classLayers);
    if (!classLimit || host.isController) return;
    if (!methods.some((method) => this.inheritsLimits(siteOf(host, method)))) {
      throw new TypeError(`${classLimit.place}: the class has no handler to limit. ${NO_HANDLER_ADVICE}`);
    }
  }

  private inheritsLimits(site: Site): boolean {
    return this.bindings.some((binding) => binding.handles(site) && !binding.standsAlone?.(site));
  }

  /** For a handler that no scan has seen. */
  private addUnscanned(type: Type, handler: { name: string }): Entry {
    this.add(hostOf(type), { name: handler.name, handler });
    const entry = this.entries.get(type)!.get(originalOf(handler))!;
    entry.handlers = entry.handlers.map(withoutLastGuard);
    return entry;
  }

  /** Returns the method's handlers: one for each binding that knows it. */
  private add(host: Host, found: Method): Handler[] {
    const method = this.readMethod(host, found);
    const { site, ownLayer } = method;
    const bindings = this.bindings.filter((binding) => binding.handles(site));
    const [ownLimit] = ownLayer.limits;
    if (ownLimit && bindings.length === 0) {
      throw new TypeError(`${ownLimit.place}: this is no handler, so no guard runs for it. ${NO_HANDLER_ADVICE}`);
    }

    const handlers = bindings.map((binding) => createHandler(method, binding, this.limiter));
    if (handlers.some(({ shedding }) => typeof shedding?.priority === 'function')) this.shedLate.push(site.handler);
    const guarded = handlers.filter(({ binding }) => binding.transport.hasGuards);
    if (guarded.some(({ binding }) => !binding.usesHttpApp)) this.messageHosts.add(host.type);
    this.keep({ method, handlers: guarded });
    return handlers;
  }

  private readMethod(host: Host, method: Method): DeclaredMethod {
    const site = siteOf(host, method);
    const identity = `${host.identity} ${method.name}${routingOf(method.handler)}`;
    const classLayers = this.layers.readClass(host);
    const ownLayer = this.layers.read(method.handler, site.place, identity);
    if (hasLostDeclarations(host.type.prototype, method.name)) {
      throw new TypeError(
        `${site.place}: a decorator replaced the method and lost its rate limits. Put them above it.`,
      );
    }
    return { site, identity, appLayer: this.layers.app, classLayers, ownLayer };
  }

  private keep(entry: Entry): void {
    const { host, handler } = entry.method.site;
    const original = originalOf(handler);
    if (entry.handlers.length > 0) Reflect.defineMetadata(ORIGINAL, original, handler);
    if (!this.entries.has(host)) this.entries.set(host, new WeakMap());
    this.entries.get(host)!.set(original, entry);
  }
}

/** After the boot it is too late to bind our last guard, so the handler is checked only once. */
function withoutLastGuard(handler: Handler): Handler {
  const { binding, route } = handler;
  if (!route?.checksAfterGuards) return handler;
  if (route.holdsSlots) throw unknownNest(`when ${route.place} ends, because it was not there at boot`);
  logger.warn(`${route.place} was not there at boot, so its rate limits are all checked before the app's guards.`);
  return { binding, route: { ...route, checksAfterGuards: false } };
}

function siteOf({ type }: Host, { name, handler }: Method): Site {
  return { place: `${type.name}.${name}`, host: type, method: name, handler };
}

function originalOf(handler: object): object {
  return Reflect.getOwnMetadata(ORIGINAL, handler) ?? handler;
}
