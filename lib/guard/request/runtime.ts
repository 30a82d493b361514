import type { ModuleRef } from '@nestjs/core';
import type { RateLimitContext } from '../../kinds/options.js';
import type { Limiter } from '../../limiter/limiter.js';
import { nodeLoop } from '../../overload/loop.js';
import { Shedder } from '../../overload/shedder.js';
import { ClientAddresses } from './client-address.js';

/** Its text is what Nest prints when a decorator is used in an app without the module. */
export const RUNTIME = Symbol.for('nestjs-buckets: import RateLimitModule.forRoot() in the root module');

/** The parts of one app that a request works with. */
export class Runtime {
  /** False if the limits are switched off, or a test has overridden the guard. */
  isEnforcing: boolean;
  readonly shedder: Shedder | undefined;
  readonly addresses: ClientAddresses;
  readonly get: RateLimitContext['get'];

  constructor(
    readonly limiter: Limiter,
    app: ModuleRef,
  ) {
    this.isEnforcing = limiter.settings.enabled;
    const { shedLoad } = limiter.settings;
    if (shedLoad)
      this.shedder = new Shedder(nodeLoop, shedLoad === 'dry-run', (event) => limiter.ledger.reportOverload(event));
    this.addresses = new ClientAddresses(limiter.settings);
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
