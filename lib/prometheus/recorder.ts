import type { RateLimitEvent } from '../index.js';
import type { Metrics } from './metrics.js';

/** An app may make up names as it runs, and each one would be a series for good. */
const MAX_LIMIT_LABELS = 1000;
const OTHER_LIMITS = '(other)';

type DecisionEvent = Extract<RateLimitEvent, { type: 'decision' }>;

/** Turns the limiter's events into changes of the metrics. No label is taken from a caller's key. */
export class Recorder {
  private readonly limitLabels = new Set<string>();

  constructor(private readonly metrics: Metrics) {}

  recordEvent(event: RateLimitEvent): void {
    if (event.type === 'decision') this.recordDecision(event);
    if (event.type === 'outage') this.metrics.outages.inc();
    if (event.type === 'shed') {
      this.metrics.shed.inc({ route: event.route, cause: event.cause, dry_run: String(event.dryRun) });
    }
  }

  recordRoundTrip(ms: number): void {
    this.metrics.roundTrips.observe(ms / 1000);
  }

  private recordDecision({ name, reason, dryRun, charged, delayMs }: DecisionEvent): void {
    if (this.limitLabels.size < MAX_LIMIT_LABELS) this.limitLabels.add(name);
    const limit = this.limitLabels.has(name) ? name : OTHER_LIMITS;

    this.metrics.decisions.inc({ limit, outcome: reason ?? 'allowed', dry_run: String(dryRun) });
    const hasWaited = charged && !dryRun && delayMs > 0;
    if (hasWaited) this.metrics.waits.observe({ limit }, delayMs / 1000);
  }
}
