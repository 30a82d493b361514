import type { ExecutionContext } from '@nestjs/common';
import type { ModuleRef } from '@nestjs/core';
import type { ParsedLimit } from '../../config/parse-limit.js';
import type { Provider, RateLimitContext } from '../../kinds/options.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { Shedder } from '../../overload/shedder.js';
import { ClientAddresses } from './address/client-address.js';
import { resolveForRequest } from './callbacks/request-scope.js';
import { createShedder } from './shedding/create-shedder.js';
import type { Transport } from './transport.js';
import { ExemptPaths } from './exempt-paths.js';

/** Its text is what Nest prints when a decorator is used in an app without the module. */
export const RUNTIME = Symbol.for('nestjs-buckets: import RateLimitModule.forRoot() in the root module');

/** The parts of one app that a request works with. */
export class Runtime {
  /** False if the limits are switched off, or a test has overridden the guard. */
  isEnforcing: boolean;
  readonly shedder: Shedder | undefined;
  readonly addresses: ClientAddresses;
  readonly get: RateLimitContext['get'];
  /** The limits that `RateLimitService.middleware` has been given. */
  readonly middlewareLimits: ParsedLimit[] = [];
  /** The paths that the middleware does not check. */
  readonly exemptPaths = new ExemptPaths();

  constructor(
    readonly limiter: Limiter,
    private readonly app: ModuleRef,
  ) {
    this.isEnforcing = limiter.settings.enabled;
    this.shedder = createShedder(limiter);
    this.addresses = new ClientAddresses(limiter.settings);
    this.get = (provider) => getSingleton(app, provider);
  }

  /** The second argument of the callbacks, for one call. */
  contextFor(execution: ExecutionContext, transport: Transport): RateLimitContext {
    const resolve: RateLimitContext['resolve'] = (provider) => {
      const args = execution.getArgs();
      const injected = transport.quirks?.injectedRequest?.(args) ?? transport.request(args);
      return resolveForRequest(this.app, provider, injected);
    };
    return { execution, get: this.get, resolve };
  }
}

function getSingleton<T>(app: ModuleRef, provider: Provider<T>): T {
  try {
    return app.get(provider, { strict: false });
  } catch (cause) {
    const name = typeof provider === 'function' ? provider.name : String(provider);
    throw new Error(
      `A rate limit callback called ctx.get(${name}), but no singleton provider has that token. If it is ` +
        `request-scoped, use: await ctx.resolve(${name}).`,
      { cause },
    );
  }
}
