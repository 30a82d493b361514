import {
  ConfigurableModuleBuilder,
  type DynamicModule,
  Global,
  Inject,
  Module,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModuleRef, ModulesContainer } from '@nestjs/core';
import { type RateLimitModuleOptions, readModuleOptions } from './config/module-options.js';
import type { Binding } from './guard/boot/binding.js';
import { bindEnhancers } from './guard/boot/enhancers.js';
import { GlobalGuard, GuardHolder } from './guard/boot/global-guard.js';
import { RateLimitGuard } from './guard/boot/rate-limit.guard.js';
import { Routes, ROUTES } from './guard/boot/routes.js';
import { withoutSpy } from './guard/request/callbacks/request-spy.js';
import { Runtime, RUNTIME } from './guard/request/runtime.js';
import { Limiter } from './limiter/limiter.js';
import { RateLimitService, REQUEST_TOOLS, type RequestTools } from './limiter/rate-limit.service.js';
import { bindRefusalFilter, noteGlobalFilters, RefusalFilter } from './transport/filters.js';
import { checkLabels } from './transport/http/check-labels.js';
import { checkTrust } from './transport/http/check-trust.js';
import { createMiddleware } from './transport/http/middleware.js';
import { watchThrownRefusals } from './transport/http/thrown-refusals.js';
import { BINDINGS, createBindings, originOf } from './transport/index.js';

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<RateLimitModuleOptions>({
  optionsInjectionToken: Symbol.for('nestjs-buckets:options'),
})
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createRateLimitOptions')
  .build();

/** Import it once, in the root module, with `forRoot` or `forRootAsync`. */
@Global()
@Module({
  providers: [
    {
      provide: Limiter,
      inject: [MODULE_OPTIONS_TOKEN],
      useFactory: (options: RateLimitModuleOptions) => new Limiter(readModuleOptions(options)),
    },
    {
      provide: RUNTIME,
      inject: [Limiter, ModuleRef],
      useFactory: (limiter: Limiter, app: ModuleRef) => new Runtime(limiter, app),
    },
    { provide: BINDINGS, inject: [RUNTIME, ModulesContainer], useFactory: createBindings },
    {
      provide: ROUTES,
      inject: [ModulesContainer, Limiter, BINDINGS],
      useFactory: (modules: ModulesContainer, limiter: Limiter, bindings: Binding[]) =>
        new Routes(modules, limiter, bindings),
    },
    {
      provide: REQUEST_TOOLS,
      // It asks for the routes too, so that the service knows every limit's name from the start.
      inject: [RUNTIME, ROUTES],
      useFactory: (runtime: Runtime): RequestTools => ({
        get: runtime.get,
        addressOf: (req) => runtime.addresses.of(originOf(withoutSpy(req))),
        middleware: (limits) => createMiddleware(runtime, limits),
        exemptFromMiddleware: (path) => runtime.exemptPaths.add(path),
      }),
    },
    RateLimitService,
    RateLimitGuard,
    GuardHolder,
  ],
  exports: [RateLimitService, RateLimitGuard, RUNTIME, ROUTES],
})
export class RateLimitModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnModuleDestroy, OnApplicationShutdown
{
  private readonly globalGuard: GlobalGuard;

  static override forRoot(options: RateLimitModuleOptions = {}): DynamicModule {
    return super.forRoot(options);
  }

  // Nest reads enhancers as it registers routes, before any lifecycle hook, so we bind them here.
  constructor(
    @Inject(RateLimitGuard) guard: RateLimitGuard,
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Inject(ROUTES) private readonly routes: Routes,
    @Inject(BINDINGS) private readonly bindings: readonly Binding[],
    @Inject(ApplicationConfig) config: ApplicationConfig,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {
    super();
    checkImportedOnce(modules);

    this.globalGuard = new GlobalGuard(guard, runtime, routes, (context) => {
      if (routes.messageHosts.has(context.getClass())) noteGlobalFilters(context, config);
    });
    const { limiter, shedder } = runtime;
    const needsGlobalGuard = limiter.settings.globalGuard || shedder !== undefined || routes.messageHosts.size > 0;
    // Unlike providers such as APP_GUARD, these calls put our guard before the app's own, and our filter after.
    if (needsGlobalGuard) config.addGlobalGuard(this.globalGuard);
    config.addGlobalFilter(new RefusalFilter({ adapterHost, limiter }));

    routes.messageHosts.forEach(bindRefusalFilter);
    bindEnhancers(routes.all, routes.takeShedLate());
  }

  async onModuleInit(): Promise<void> {
    const { routes } = this;
    this.globalGuard.followOverride(this.modules);
    const fromFactories = routes.finishScan();
    bindEnhancers(fromFactories, routes.takeShedLate());

    for (const binding of this.bindings) {
      const handlers = routes.all.filter((handler) => handler.binding === binding);
      await binding.onInit?.(handlers.map(({ route }) => route));
    }
    this.setUpHttp();
    await this.runtime.limiter.engine.open();
  }

  /** Ends the waits. This comes before the server drains, which would otherwise wait for every held request. */
  async onModuleDestroy(): Promise<void> {
    this.runtime.limiter.queue.close();
    await Promise.all(this.bindings.map((binding) => binding.onClose?.()));
  }

  /** Closes the store. This comes after the server has drained, because requests are served until then. */
  onApplicationShutdown(): Promise<void> {
    return this.runtime.limiter.engine.close();
  }

  /** The constructor cannot do this, because an app configures its server after Nest has made the modules. */
  private setUpHttp(): void {
    const { limiter, isEnforcing, middlewareLimits } = this.runtime;
    const { httpAdapter } = this.adapterHost;
    if (!httpAdapter) return;
    watchThrownRefusals(httpAdapter, limiter);

    if (!isEnforcing) return;
    // Gateways and microservices send no headers, and the framework's setting for proxies does not reach them.
    const overHttp = this.routes.all.filter(({ binding }) => binding.usesHttpApp);
    if (limiter.settings.headers === 'draft-12') {
      for (const { route } of overHttp) checkLabels(route.limits, middlewareLimits);
    }

    if (limiter.settings.trust) return;
    const routeLimits = overHttp.flatMap(({ route }) => route.limits);
    checkTrust([...routeLimits, ...middlewareLimits], httpAdapter);
  }
}

function checkImportedOnce(modules: ModulesContainer): void {
  const copies = [...modules.values()].filter(({ metatype }) => metatype === RateLimitModule);
  if (copies.length <= 1) return;
  throw new TypeError(
    'RateLimitModule is imported with two sets of options. It is global: import it once, in the root module.',
  );
}
