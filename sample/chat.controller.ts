import { Body, Controller, Post } from '@nestjs/common';
import { ApiOperation } from '@nestjs/swagger';
import { RateLimitUsage, TokenBucket } from 'nestjs-buckets';
import { ChatDto } from './chat.dto.js';

@Controller()
export class ChatController {
  @Post('chat')
  @ApiOperation({
    summary: 'A cost that is known only afterwards, as with an LLM',
    description:
      'The cost of 200 is only an estimate. The handler then settles for the words that you really sent, ' +
      'and answers with them backwards.',
  })
  // The estimate is charged before validation. Counting only successes gives it back after a 400.
  @TokenBucket({ name: 'words', capacity: 1000, rate: 1000, per: '1d', cost: 200, count: 'successes', showKeys: true })
  async chat(
    @Body() { prompt }: ChatDto,
    @RateLimitUsage('words') usage: RateLimitUsage,
  ): Promise<{ answer: string; remaining: number }> {
    const words = prompt.match(/\S+/g) ?? [];
    const { remaining } = await usage.settle(words.length);
    return { answer: words.reverse().join(' '), remaining };
  }
}
