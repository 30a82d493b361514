import { Counter, Gauge, Histogram, type Registry, type RegistryContentType } from 'prom-client';
import type { RateLimitService } from '../index.js';

const ROUND_TRIP_SECONDS = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.3, 1];
const WAIT_SECONDS = [0.01, 0.05, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

/** The metrics that events change. The gauges ask the limiter themselves, at each scrape. */
export interface Metrics {
  /** The names of all the metrics, those of the gauges too. */
  readonly names: readonly string[];
  readonly decisions: Counter<'limit' | 'outcome' | 'dry_run'>;
  readonly waits: Histogram<'limit'>;
  readonly roundTrips: Histogram;
  readonly outages: Counter;
  readonly shed: Counter<'route' | 'cause' | 'dry_run'>;
}

export function createMetrics(limiter: RateLimitService, registry: Registry<RegistryContentType>): Metrics {
  const names: string[] = [];
  function named(shortName: string, help: string): { name: string; help: string; registers: [typeof registry] } {
    const name = `rate_limit_${shortName}`;
    names.push(name);
    return { name, help, registers: [registry] };
  }

  const metrics = {
    decisions: new Counter({
      ...named('decisions_total', 'Decisions, by limit and outcome.'),
      labelNames: ['limit', 'outcome', 'dry_run'] as const,
    }),
    waits: new Histogram({
      ...named('wait_seconds', 'How long the admitted calls that had to wait did so.'),
      labelNames: ['limit'] as const,
      buckets: WAIT_SECONDS,
    }),
    roundTrips: new Histogram({
      ...named('redis_seconds', 'How long Redis took to answer a batch of decisions.'),
      buckets: ROUND_TRIP_SECONDS,
    }),
    outages: new Counter(named('outages_total', 'Times that Redis was lost.')),
    shed: new Counter({
      ...named('shed_total', 'Requests that were shed, by route and cause.'),
      labelNames: ['route', 'cause', 'dry_run'] as const,
    }),
  };

  new Gauge({
    ...named('degraded', '1 while Redis is out of reach.'),
    collect(): void {
      this.set(Number(limiter.status === 'degraded'));
    },
  });
  new Gauge({
    ...named('overloaded', '1 while load is shed, or would be in a dry run.'),
    collect(): void {
      this.set(Number(limiter.health().overload !== undefined));
    },
  });
  new Gauge({
    ...named('waiting', 'Calls and requests that wait in this process, by limit.'),
    labelNames: ['limit'] as const,
    collect(): void {
      this.reset();
      // An alert or a plot needs the 0 of a limit that nobody waits for.
      for (const { name } of limiter.limits()) this.set({ limit: name }, 0);
      for (const [limit, count] of Object.entries(limiter.health().waiting)) this.set({ limit }, count);
    },
  });

  return { ...metrics, names };
}
