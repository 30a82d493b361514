import type { ModuleRef, ModulesContainer } from '@nestjs/core';
import type { RateLimitContext } from '../kinds/options.js';
import type { Limiter } from '../limiter/limiter.js';
import { ClientAddresses } from '../transport/client-address.js';
import { Consumers } from './consumers.js';
import { Routes } from './routes.js';

/** Its text is what Nest prints when a decorator is used in an app without the module. */
export const RUNTIME = Symbol.for('nestjs-buckets: import RateLimitModule.forRoot() in the root module');

/** The parts of one app that the guard works with. */
export class Runtime {
  /** False if the limits are switched off, or a test has overridden the guard. */
  isEnforcing: boolean;
  /** The handlers for which Nest runs no exception filter. */
  unfiltered = new Set<object>();
  readonly routes: Routes;
  readonly addresses: ClientAddresses;
  readonly consumers: Consumers;
  readonly get: RateLimitContext['get'];

  constructor(
    readonly limiter: Limiter,
    modules: ModulesContainer,
    app: ModuleRef,
  ) {
    this.isEnforcing = limiter.settings.enabled;
    this.routes = new Routes(modules, limiter);
    this.addresses = new ClientAddresses(limiter.settings);
    this.consumers = new Consumers(limiter, modules);
    this.get = (provider) => getSingleton(app, provider);
  }
}

function getSingleton<T>(app: ModuleRef, provider: Parameters<RateLimitContext['get']>[0]): T {
  try {
    return app.get(provider, { strict: false });
  } catch (cause) {
    const name = typeof provider === 'function' ? provider.name : String(provider);
    throw new Error(
      `A rate limit callback called ctx.get(${name}), but no singleton provider has that token. If it is ` +
        `request-scoped, use: await ctx.get(ModuleRef).resolve(${name}, ContextIdFactory.getByRequest(req), { strict: false }).`,
      { cause },
    );
  }
}
