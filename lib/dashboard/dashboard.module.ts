import { type DynamicModule, Inject, Module, type NestModule, type OnModuleInit, type Type } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import { RateLimitService } from '../index.js';
import { CallerScans } from './caller-scans.js';
import { CALL_NAMES, DashboardCalls } from './calls.js';
import { DashboardChanges } from './changes.js';
import { createController, routeTrailingSlash } from './controller.js';
import { type DashboardSettings, type RateLimitDashboardOptions, readOptions, SETTINGS } from './options.js';
import { DashboardReads } from './reads.js';

const CONTROLLER = Symbol('dashboard controller');

/** A page on which support sees why a customer is refused, and can undo it. It needs `RateLimitModule`. */
@Module({})
export class RateLimitDashboardModule implements NestModule, OnModuleInit {
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- The app's framework and its guards decide the type.
  static register<Req = any>(options: RateLimitDashboardOptions<Req>): DynamicModule {
    const settings = readOptions(options);
    const controller = createController(settings);
    return {
      module: RateLimitDashboardModule,
      imports: settings.imports ?? [],
      controllers: [controller],
      providers: [
        { provide: SETTINGS, useValue: settings },
        { provide: CONTROLLER, useValue: controller },
        CallerScans,
        DashboardReads,
        DashboardChanges,
        DashboardCalls,
      ],
    };
  }

  constructor(
    @Inject(RateLimitService) private readonly limiter: RateLimitService,
    @Inject(SETTINGS) private readonly settings: DashboardSettings,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    @Inject(CONTROLLER) private readonly controller: Type,
  ) {}

  /** This is the only hook that runs once the framework is known, and before Nest registers the routes. */
  configure(): void {
    if (this.adapterHost.httpAdapter.getType() === 'fastify') routeTrailingSlash(this.controller);
  }

  onModuleInit(): void {
    this.limiter.startStats();
    const routes = ['', '/', ...CALL_NAMES.map((name) => `/${name}`)];
    this.limiter.exemptFromMiddleware(...routes.map((route) => this.fullPath() + route));
  }

  private fullPath(): string {
    const path = `/${this.settings.path}`;
    const isExcluded = this.config.getGlobalPrefixOptions().exclude?.some(({ pathRegex }) => pathRegex.test(path));
    const prefix = isExcluded ? '' : this.config.getGlobalPrefix();
    return `/${prefix}${path}`.replace(/\/+/g, '/');
  }
}
