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

/**
 * What the module registers for the whole app. It sheds load, and then runs `RateLimitGuard`, or whatever a test has
 * put in the place of that.
 */
export class GlobalGuard implements CanActivate {
  constructor(
    private guard: CanActivate,
    private readonly runtime: Runtime,
    private readonly routes: Routes,
    private readonly onCall: (context: ExecutionContext) => void,
  ) {}

  /** Uses the guard that a test has put in the place of ours, if any. Call it once Nest has made the guards. */
  followOverride(modules: ModulesContainer): void {
    const ourModule = [...modules.values()].find(({ providers }) => providers.has(GuardHolder));
    const heldGuard = ourModule?.injectables.get(RateLimitGuard)?.instance as CanActivate | undefined;
    if (heldGuard && !(heldGuard instanceof RateLimitGuard)) this.guard = heldGuard;
    // A test may also have replaced the provider, and so the guard that we were made with.
    if (!(this.guard instanceof RateLimitGuard)) this.runtime.isEnforcing = false;
  }

  canActivate(context: ExecutionContext): ReturnType<CanActivate['canActivate']> {
    this.onCall(context);
    const admission = this.admit(context);
    if (admission === true) return this.checkLimits(context);
    // If the request is shed, the admission rejects.
    return Promise.resolve(admission).then(() => this.checkLimits(context) as boolean | Promise<boolean>);
  }

  private admit(context: ExecutionContext): boolean | Promise<boolean> {
    const { runtime } = this;
    if (!runtime.shedder || !runtime.isEnforcing) return true;
    const shedding = this.routes.find(context)?.shedding;
    return shedding ? admitEarly(runtime, shedding, context) : true;
  }

  private checkLimits(context: ExecutionContext): ReturnType<CanActivate['canActivate']> {
    if (!this.runtime.limiter.settings.globalGuard) return true;
    return this.guard.canActivate(context);
  }
}
