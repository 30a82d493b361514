// Only the routes that need one of these get it. They keep no state, so they serve any app.
import type { CanActivate, NestInterceptor } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA, GUARDS_METADATA, INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import { tap } from 'rxjs';
import { RateLimitGuard } from '../rate-limit.guard.js';
import { Admission } from './admission.js';
import { bind } from './declarations.js';
import type { Route } from './routes.js';

const lastGuard: CanActivate = {
  canActivate: (context) => Admission.of(context)?.judgeLate() ?? true,
};

/** Where there is no status to tell, a handler that throws has failed. */
const resultInterceptor: NestInterceptor = {
  intercept(context, next) {
    const admission = Admission.of(context);
    return next
      .handle()
      .pipe(tap({ complete: () => admission?.conclude(false), error: () => admission?.conclude(true) }));
  },
};

export function bindEnhancers({ host, handler, transport, judgesLate, countsSome }: Route): void {
  if (judgesLate) bind(GUARDS_METADATA, handler, lastGuard, 'last');
  if (countsSome && !transport.onStatus) bind(INTERCEPTORS_METADATA, handler, resultInterceptor, 'first');
  // Nest tries a method's filters last to first, so the handler's own still come before this one.
  if (transport.filter) bind(EXCEPTION_FILTERS_METADATA, handler, transport.filter, 'first');
  // Global guards may not reach these transports, and limits are judged before the class's guards.
  if (!transport.hasAppLimits) bind(GUARDS_METADATA, host, RateLimitGuard, 'first');
}
