import { Body, Controller, Logger, Post } from '@nestjs/common';
import { leakyBucket, RateLimitException, RateLimitService, tokenBucket } from 'nestjs-buckets';
import { SmsDto } from './sms.dto.js';

const perPhone = tokenBucket({ name: 'sms-phone', capacity: 3, rate: 3, per: '1h' });
const provider = leakyBucket({ name: 'sms-provider', capacity: 1, rate: 5 });

@Controller()
export class SmsController {
  private readonly logger = new Logger(SmsController.name);

  constructor(private readonly limiter: RateLimitService) {}

  @Post('sms')
  async send(@Body() { phone }: SmsDto): Promise<{ waitedMs: number }> {
    const decision = await this.limiter.consume(perPhone, phone);
    if (!decision.allowed) throw new RateLimitException(decision);

    // All processes together call the provider five times a second, however the requests arrive.
    const { delayMs } = await this.limiter.acquire(provider, 'account', { maxWait: '10s' });
    this.logger.log('This is where the provider would be called');
    return { waitedMs: delayMs };
  }
}
