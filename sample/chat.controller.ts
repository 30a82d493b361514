import { Body, Controller, Post } from '@nestjs/common';
import { RateLimitUsage, TokenBucket } from 'nestjs-buckets';
import { ChatDto } from './chat.dto.js';

@Controller()
export class ChatController {
  /** Charges an estimate of 200 words, then settles for those really used. The "model" says the prompt backwards. */
  @Post('chat')
  // The estimate is charged before validation. Counting only successes gives it back after a 400.
  @TokenBucket({ name: 'words', capacity: 1000, rate: 1000, per: '1d', cost: 200, count: 'successes' })
  async chat(
    @Body() { prompt }: ChatDto,
    @RateLimitUsage('words') usage: RateLimitUsage,
  ): Promise<{ answer: string; remaining: number }> {
    const words = prompt.match(/\S+/g) ?? [];
    const { remaining } = await usage.settle(words.length);
    return { answer: words.reverse().join(' '), remaining };
  }
}
