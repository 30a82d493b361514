import { Controller, Get, Header } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { RateLimitService, SkipRateLimit } from 'nestjs-buckets';
import { Counter, Gauge, Registry } from 'prom-client';

@Controller()
@SkipRateLimit()
export class MetricsController {
  private readonly registry = new Registry();

  constructor(limiter: RateLimitService) {
    const registers = [this.registry];
    const decisions = new Counter({
      name: 'rate_limit_decisions_total',
      help: 'Decisions, by limit and outcome.',
      labelNames: ['limit', 'outcome', 'dry_run'],
      registers,
    });
    const outages = new Counter({ name: 'rate_limit_outages_total', help: 'Times that Redis was lost.', registers });
    new Gauge({
      name: 'rate_limit_degraded',
      help: '1 while Redis is out of reach.',
      registers,
      collect(): void {
        this.set(Number(limiter.status === 'degraded'));
      },
    });

    limiter.events.subscribe((event) => {
      if (event.type === 'outage') outages.inc();
      if (event.type !== 'decision') return;
      decisions.inc({ limit: event.name, outcome: event.reason ?? 'allowed', dry_run: String(event.dryRun) });
    });
  }

  @Get('metrics')
  @ApiOperation({ summary: 'Decisions and outages, for Prometheus' })
  @Header('Content-Type', Registry.PROMETHEUS_CONTENT_TYPE)
  metrics(): Promise<string> {
    return this.registry.metrics();
  }
}
