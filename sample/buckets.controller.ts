import { Controller, Get, UseFilters } from '@nestjs/common';
import { LeakyBucket, RateLimitUsage, TokenBucket } from 'nestjs-buckets';
import { type BucketReport, BucketReportFilter, reportOf } from './bucket-report.js';

@Controller()
@UseFilters(BucketReportFilter)
export class BucketsController {
  @Get('token')
  @TokenBucket({ capacity: 10, rate: 2 })
  token(@RateLimitUsage() usage: RateLimitUsage): BucketReport {
    return reportOf(usage.decision);
  }

  // A browser opens six connections to a host, so the demo page could not fill a longer queue.
  @Get('leaky')
  @LeakyBucket({ capacity: 5, rate: 2 })
  leaky(@RateLimitUsage() usage: RateLimitUsage): BucketReport {
    return reportOf(usage.decision);
  }
}
