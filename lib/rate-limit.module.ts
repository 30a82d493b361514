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
import type { Checkpoint } from './guard/admission.js';
import { bindEnhancers } from './guard/enhancers.js';
import { checkFieldResolvers } from './guard/field-resolvers.js';
import { Routes } from './guard/routes.js';
import { Limiter } from './limiter.js';
import { RateLimitFilter } from './rate-limit.filter.js';
import { CHECKPOINT, RateLimitGuard } from './rate-limit.guard.js';
import { type ModuleSettings, type RateLimitModuleOptions, readModuleOptions } from './rate-limit.options.js';
import { RateLimitService } from './rate-limit.service.js';
import { ClientAddresses } from './transport/client-address.js';
import { recordHandshakes } from './transport/ws.js';

const SETTINGS = Symbol.for('nestjs-buckets:settings');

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
    { provide: SETTINGS, inject: [MODULE_OPTIONS_TOKEN], useFactory: readModuleOptions },
    { provide: Limiter, inject: [SETTINGS], useFactory: (settings: ModuleSettings) => new Limiter(settings) },
    {
      provide: CHECKPOINT,
      inject: [SETTINGS, Limiter, ModulesContainer, ModuleRef],
      useFactory: (
        settings: ModuleSettings,
        limiter: Limiter,
        modules: ModulesContainer,
        app: ModuleRef,
      ): Checkpoint => ({
        limiter,
        routes: new Routes(modules, settings.limits),
        addresses: new ClientAddresses(settings.trust),
        headers: settings.headers,
        get: (provider) => app.get(provider, { strict: false }),
      }),
    },
    RateLimitService,
    RateLimitGuard,
  ],
  exports: [RateLimitService, RateLimitGuard, CHECKPOINT],
})
export class RateLimitModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnModuleDestroy, OnApplicationShutdown
{
  static override forRoot(options: RateLimitModuleOptions = {}): DynamicModule {
    return super.forRoot(options);
  }

  // Nest reads guards as it registers routes, before any lifecycle hook, so they are bound here.
  constructor(
    @Inject(SETTINGS) settings: ModuleSettings,
    @Inject(RateLimitGuard) guard: RateLimitGuard,
    @Inject(CHECKPOINT) private readonly checkpoint: Checkpoint,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(HttpAdapterHost) adapterHost: HttpAdapterHost,
  ) {
    super();
    if ([...modules.values()].filter(({ metatype }) => metatype === RateLimitModule).length > 1) {
      throw new TypeError(
        'RateLimitModule is imported with two sets of options. It is global: import it once, in the root module.',
      );
    }
    // Nest tries global filters last to first, so the app's own come before this one.
    config.addGlobalFilter(new RateLimitFilter(adapterHost));
    // Unlike APP_GUARD, this puts it ahead of the root module's own global guards.
    if (settings.globalGuard) config.addGlobalGuard(guard);
    checkpoint.routes.all.forEach(bindEnhancers);
  }

  async onModuleInit(): Promise<void> {
    checkFieldResolvers(this.checkpoint.routes.all, this.modules);
    recordHandshakes(this.config.getIoAdapter());
    await this.checkpoint.limiter.open();
  }

  /** Before the server drains, or it would wait for every held request. */
  onModuleDestroy(): void {
    this.checkpoint.limiter.room.close();
  }

  /** After the server has drained, as requests are served until then. */
  onApplicationShutdown(): Promise<void> {
    return this.checkpoint.limiter.close();
  }
}
