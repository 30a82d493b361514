import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Post, Req } from '@nestjs/common';
import { ApiHeader, ApiOperation } from '@nestjs/swagger';
import type { Request } from 'express';
import { RateLimit, RateLimitService } from 'nestjs-buckets';
import { customerOf } from './limits.js';

interface Usage {
  used: number;
  capacity: number;
  remaining: number;
  resetsInSeconds: number;
}

@Controller('reports')
@ApiHeader({
  name: 'x-customer',
  required: false,
  example: 'acme',
  description: 'Who is counted. Without it, the customer is "demo".',
})
export class ReportsController {
  constructor(private readonly limiter: RateLimitService) {}

  @Get()
  @ApiOperation({ summary: 'A monthly quota for each customer' })
  @RateLimit('reports')
  read(): { report: string } {
    return { report: 'All is well.' };
  }

  @Post('export')
  @ApiOperation({
    summary: 'A concurrency limit beside the quota',
    description: 'An export takes a second. One that is refused costs none of the monthly quota.',
  })
  @RateLimit('exports')
  @RateLimit('reports', { cost: 10 })
  async export(): Promise<{ rows: number }> {
    await sleep(1000);
    return { rows: 1000 };
  }

  @Get('usage')
  @ApiOperation({ summary: 'What the customer has used of the quota' })
  async usage(@Req() req: Request): Promise<Usage> {
    const { used, capacity, remaining, resetAfterMs } = await this.limiter.peek('reports', customerOf(req));
    return { used, capacity, remaining, resetsInSeconds: Math.ceil(resetAfterMs / 1000) };
  }
}
