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
import { noteGatewayInstances } from './guard/connections.js';
import { bindEnhancers, bindRefusalFilter } from './guard/enhancers.js';
import { checkFieldResolvers, graphqlOptionsOf } from './guard/field-resolvers.js';
import { RefusalFilter } from './guard/filters.js';
import { GlobalGuard, GuardHolder } from './guard/global-guard.js';
import { handlerInterceptor } from './guard/interceptor.js';
import { createMiddleware } from './guard/middleware.js';
import { RateLimitGuard } from './guard/rate-limit.guard.js';
import { Runtime, RUNTIME } from './guard/runtime.js';
import { Limiter } from './limiter/limiter.js';
import { RateLimitService, REQUEST_TOOLS, type RequestTools } from './limiter/rate-limit.service.js';
import { watchContexts } from './transport/graphql-context.js';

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
      inject: [Limiter, ModulesContainer, ModuleRef],
      useFactory: (limiter: Limiter, modules: ModulesContainer, app: ModuleRef) => new Runtime(limiter, modules, app),
    },
    {
      provide: REQUEST_TOOLS,
      inject: [RUNTIME],
      useFactory: (runtime: Runtime): RequestTools => ({
        addressOf: (req) => runtime.addresses.ofRequest(req),
        middleware: (limits) => createMiddleware(runtime, limits),
      }),
    },
    RateLimitService,
    RateLimitGuard,
    GuardHolder,
  ],
  exports: [RateLimitService, RateLimitGuard, RUNTIME],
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
    @Inject(ApplicationConfig) config: ApplicationConfig,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(HttpAdapterHost) adapterHost: HttpAdapterHost,
  ) {
    super();
    if ([...modules.values()].filter(({ metatype }) => metatype === RateLimitModule).length > 1) {
      throw new TypeError(
        'RateLimitModule is imported with two sets of options. It is global: import it once, in the root module.',
      );
    }
    const { routes, limiter } = runtime;
    this.globalGuard = new GlobalGuard(guard, runtime, config);
    // Unlike providers such as APP_GUARD, these calls put our guard before the app's own, and our filter after.
    if (limiter.settings.globalGuard || routes.messageHosts.size > 0) config.addGlobalGuard(this.globalGuard);
    if (routes.all.some(({ holdsSlots }) => holdsSlots)) config.addGlobalInterceptor(handlerInterceptor);
    config.addGlobalFilter(new RefusalFilter(adapterHost));
    routes.messageHosts.forEach(bindRefusalFilter);
    bindEnhancers(routes.all, runtime);
  }

  async onModuleInit(): Promise<void> {
    const { runtime, modules } = this;
    this.globalGuard.followOverride(modules);
    bindEnhancers(runtime.routes.finishScan(), runtime);
    runtime.unfiltered = new Set(checkFieldResolvers(runtime.routes.all, modules).map(({ handler }) => handler));
    graphqlOptionsOf(modules).forEach(watchContexts);
    noteGatewayInstances(modules, runtime);
    await runtime.limiter.open();
  }

  /** Before the server drains, or it would wait for every held request. */
  onModuleDestroy(): Promise<void> {
    return this.runtime.consumers.stop();
  }

  /** After the server has drained, because requests are served until then. */
  onApplicationShutdown(): Promise<void> {
    return this.runtime.limiter.close();
  }
}
