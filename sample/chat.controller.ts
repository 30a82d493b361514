import { Body, Controller, Post } from '@nestjs/common';
import { RateLimitUsage, TokenBucket } from 'nestjs-buckets';

@Controller()
export class ChatController {
  /** Charges an estimate of 200 words, then settles for those really used. The "model" says the prompt backwards. */
  @Post('chat')
  @TokenBucket({ name: 'words', capacity: 1000, rate: 1000, per: '1d', cost: 200 })
  async chat(
    @Body('prompt') prompt: unknown,
    @RateLimitUsage('words') usage: RateLimitUsage,
  ): Promise<{ answer: string; remaining: number }> {
    const words = (typeof prompt === 'string' && prompt.match(/\S+/g)) || [];
    const { remaining } = await usage.settle(words.length);
    return { answer: words.reverse().join(' '), remaining };
  }
}
