import { Controller, Get, Req, UseFilters } from '@nestjs/common';
import { ApiOperation, ApiQuery } from '@nestjs/swagger';
import type { Request } from 'express';
import {
  LeakyBucket,
  RateLimitService,
  RateLimitUsage,
  SkipRateLimit,
  SlidingWindow,
  TokenBucket,
} from 'nestjs-buckets';
import { type BucketReport, BucketReportFilter, reportOf } from './bucket-report.js';

const cost = (req: Request): number => Number(req.query.cost ?? 1);
const ApiCost = ApiQuery({
  name: 'cost',
  type: Number,
  required: false,
  example: 5,
  description: 'How much of the capacity this request uses. With 5, a few clicks get a 429. The default is 1.',
});

@Controller()
@UseFilters(BucketReportFilter)
export class BucketsController {
  constructor(private readonly limiter: RateLimitService) {}

  @Get('token')
  @ApiOperation({ summary: 'A token bucket: a burst goes through at once' })
  @ApiCost
  @TokenBucket({ name: 'token', capacity: 10, rate: 2, cost, showKeys: true })
  token(@RateLimitUsage('token') usage: RateLimitUsage): BucketReport {
    return reportOf(usage.decision);
  }

  // A browser opens six connections to a host, so the demo page could not fill a longer queue.
  @Get('leaky')
  @ApiOperation({ summary: 'A leaky bucket: requests are held, and let out evenly' })
  @LeakyBucket({ name: 'leaky', capacity: 5, rate: 2, showKeys: true })
  leaky(@RateLimitUsage('leaky') usage: RateLimitUsage): BucketReport {
    return reportOf(usage.decision);
  }

  @Get('window')
  @ApiOperation({ summary: 'A sliding window: never more than 10 in any 5 seconds' })
  @ApiCost
  @SlidingWindow({ name: 'window', capacity: 10, per: '5s', cost, showKeys: true })
  window(@RateLimitUsage('window') usage: RateLimitUsage): BucketReport {
    return reportOf(usage.decision);
  }

  @Get('room')
  @ApiOperation({ summary: 'What you have left of those three. It uses none of it' })
  @SkipRateLimit()
  async room(@Req() req: Request): Promise<Record<string, BucketReport>> {
    const address = this.limiter.addressOf(req);
    const decisions = await Promise.all(['token', 'leaky', 'window'].map((name) => this.limiter.peek(name, address)));
    return Object.fromEntries(decisions.map((decision) => [decision.name, reportOf(decision)]));
  }
}
