import { type CanActivate, type ExecutionContext, Injectable, UseGuards } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Runtime } from '../request/runtime.js';
import { admitEarly } from '../request/shedding/shedding.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import type { Routes } from './routes.js';

/** A test's `overrideGuard` replaces only guards that a decorator names. This puts one in our own module. */
@Injectable()
@UseGuards(RateLimitGuard)
export class GuardHolder {}

/** What the module registers for the whole app: `RateLimitGuard`, or whatever a test has put in its place. */
export class GlobalGuard implements CanActivate {
  constructor(
    private guard: CanActivate,
    private readonly runtime: Runtime,
    private readonly routes: Routes,
    private readonly onCall: (context: ExecutionContext) => void,
  ) {}

  /** Call it once Nest has made the guards. */
  followOverride(modules: ModulesContainer): void {
    const own = [...modules.values()].find(({ providers }) => providers.has(GuardHolder));
    const named = own?.injectables.get(RateLimitGuard)?.instance as CanActivate | undefined;
    if (named && !(named instanceof RateLimitGuard)) this.guard = named;
    if (!(this.guard instanceof RateLimitGuard)) this.runtime.isEnforcing = false;
  }

  canActivate(context: ExecutionContext): ReturnType<CanActivate['canActivate']> {
    this.onCall(context);
    const { runtime } = this;
    const handler = runtime.shedder && runtime.isEnforcing ? this.routes.find(context) : undefined;
    const admission = handler?.shedding ? admitEarly(runtime, handler.shedding, context) : true;
    if (admission === true) return this.checkLimits(context);
    return Promise.resolve(admission).then(() => this.checkLimits(context) as boolean | Promise<boolean>);
  }

  private checkLimits(context: ExecutionContext): ReturnType<CanActivate['canActivate']> {
    return !this.runtime.limiter.settings.globalGuard || this.guard.canActivate(context);
  }
}
