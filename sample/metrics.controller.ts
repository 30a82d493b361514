import { Controller, Get, Header } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { RateLimitService, SkipRateLimit } from 'nestjs-buckets';
import { registerMetrics } from 'nestjs-buckets/prometheus';
import { register } from 'prom-client';

@Controller()
@SkipRateLimit()
export class MetricsController {
  constructor(limiter: RateLimitService) {
    registerMetrics(limiter);
  }

  @Get('metrics')
  @ApiOperation({ summary: "The limiter's metrics, for Prometheus" })
  @Header('Content-Type', register.contentType)
  metrics(): Promise<string> {
    return register.metrics();
  }
}
