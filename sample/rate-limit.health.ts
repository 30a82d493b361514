import { Injectable } from '@nestjs/common';
import { type HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import { RateLimitService } from 'nestjs-buckets';

@Injectable()
export class RateLimitHealthIndicator {
  constructor(
    private readonly limiter: RateLimitService,
    private readonly indicators: HealthIndicatorService,
  ) {}

  /** A degraded limiter still serves, so this never fails the check: that would take every instance out at once. */
  check(key: string): HealthIndicatorResult {
    const indicator = this.indicators.check(key);
    return this.limiter.status === 'up' ? indicator.up() : indicator.degraded();
  }
}
