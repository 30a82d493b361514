// The entry point `nestjs-buckets/prometheus`. It uses only the package's public API.
import { register, type Registry, type RegistryContentType } from 'prom-client';
import type { RateLimitService } from '../index.js';
import { createMetrics } from './metrics.js';
import { Recorder } from './recorder.js';

/**
 * Adds the limiter's metrics to a registry of prom-client, and removes them when the app closes.
 * @param registry By default, prom-client's global one.
 */
export function registerMetrics(limiter: RateLimitService, registry: Registry<RegistryContentType> = register): void {
  if (typeof limiter?.health !== 'function') {
    throw new TypeError('registerMetrics takes the RateLimitService first, and then, if you like, a Registry.');
  }
  const metrics = createMetrics(limiter, registry);
  const recorder = new Recorder(metrics);

  limiter.roundTrips.subscribe((ms) => recorder.recordRoundTrip(ms));
  limiter.events.subscribe({
    next: (event) => recorder.recordEvent(event),
    // The next app in a test suite registers the same names.
    complete: () => metrics.names.forEach((name) => registry.removeSingleMetric(name)),
  });
}
