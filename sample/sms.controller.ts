import { Body, Controller, Logger, Post } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { RateLimitException, RateLimitService } from 'nestjs-buckets';
import { SmsDto } from './sms.dto.js';

@Controller()
export class SmsController {
  private readonly logger = new Logger(SmsController.name);

  constructor(private readonly limiter: RateLimitService) {}

  @Post('sms')
  @ApiOperation({
    summary: 'Limits in a service: one for each phone, and one for the provider',
    description:
      'Each phone gets 3 messages in any hour (`sms-phone`). ' +
      'All messages then wait their turn at the provider, 5 a second (`sms-provider`).',
  })
  async send(@Body() { phone }: SmsDto): Promise<{ waitedMs: number; leftForPhone: number }> {
    const decision = await this.limiter.consume('sms-phone', phone);
    if (!decision.allowed) throw new RateLimitException(decision);

    // All processes together call the provider five times a second, however the requests arrive.
    const { delayMs } = await this.limiter.acquire('sms-provider', 'account', { maxWait: '10s' });
    this.logger.log('This is where the provider would be called');
    return { waitedMs: delayMs, leftForPhone: decision.remaining };
  }
}
