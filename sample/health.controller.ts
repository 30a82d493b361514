import { Controller, Get } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { HealthCheck, type HealthCheckResult, HealthCheckService } from '@nestjs/terminus';
import { SkipRateLimit } from 'nestjs-buckets';
import { RateLimitHealthIndicator } from './rate-limit.health.js';

@Controller()
@SkipRateLimit()
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly rateLimit: RateLimitHealthIndicator,
  ) {}

  @Get('health')
  @HealthCheck()
  @ApiOperation({ summary: 'Whether Redis is reachable. The answer is 200 either way' })
  check(): Promise<HealthCheckResult> {
    return this.health.check([() => this.rateLimit.check('rateLimit')]);
  }
}
