// The app can throw a refusal of the service itself, and catch it in a filter of its own. Nest runs only one filter for an
// exception, and has no hook before that. So we wrap the method that picks the filter.
import type { ArgumentsHost } from '@nestjs/common';
import { ExceptionsHandler } from '@nestjs/core/exceptions/exceptions-handler.js';
import { wrapMethod } from '../../guard/nest.js';
import { writeRefusal } from '../../guard/request/response/app-refusals.js';
import type { Limiter } from '../../limiter/limiter.js';
import { RateLimitException } from '../../limiter/rate-limit.exception.js';
import { ifOpen } from './response.js';

/** By the app's HTTP adapter. */
const limiters = new WeakMap<object, Limiter>();

/** Writes a refusal's headers before any filter runs. If Nest stops calling us, our own filter still writes them. */
export function watchThrownRefusals(adapter: object, limiter: Limiter): void {
  limiters.set(adapter, limiter);
  wrapMethod(ExceptionsHandler, 'next', (handler, [exception, host], runFilters) => {
    if (exception instanceof RateLimitException) writeHeaders(handler, exception, host);
    return runFilters();
  });
}

/** All the apps in a process share the wrapped method, so we first find the app of this call. */
function writeHeaders(handler: object, refusal: RateLimitException, host: ArgumentsHost): void {
  const adapter = Reflect.get(handler, 'applicationRef');
  const limiter = limiters.get(adapter);
  if (!limiter) return;
  const response = ifOpen(host.switchToHttp().getResponse());
  writeRefusal(response, refusal, limiter);
}
