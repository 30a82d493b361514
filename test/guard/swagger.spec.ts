import { expect, test } from '@jest/globals';
import { Controller, Get, Post } from '@nestjs/common';
import { ApiExtension, ApiResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { SkipRateLimit, TokenBucket, tokenBucket, withRateLimitResponses } from 'nestjs-buckets';
import { daily } from '../support/app-parts.js';
import { startApp } from '../support/harness.js';

class Base {
  @Get() list() {}
}

@Controller('cats')
@ApiResponse({ status: 500, description: 'Broken' })
class Cats extends Base {
  @Post() @ApiExtension('x-own', 1) @ApiResponse({ status: 429, description: 'Slow down' }) create() {}
  @Get('free') @SkipRateLimit() free() {}
  @Get('trial') @SkipRateLimit() @TokenBucket(daily(1, { dryRun: true })) trial() {}
}

@Controller('dogs')
@SkipRateLimit()
class Dogs extends Base {
  @Post() @TokenBucket(daily(1)) create() {}
}

async function documents(options = {}) {
  const { app } = await startApp(
    { limits: [tokenBucket({ name: 'app', ...daily(1) })], ...options },
    { controllers: [Cats, Dogs] },
  );
  const create = (): any => SwaggerModule.createDocument(app, new DocumentBuilder().build());
  return { before: create(), limited: withRateLimitResponses(app, create), after: create() };
}

test('limited operations gain their limits and the 429, and nothing else changes', async () => {
  const { before, limited, after } = await documents();
  const tooMany = limited.paths['/dogs'].post.responses[429];
  expect(Object.keys(tooMany.headers)).toEqual(['Retry-After', 'RateLimit', 'RateLimit-Policy']);
  expect(after).toEqual(before);
  before.paths['/dogs'].post.responses[429] = before.paths['/cats'].get.responses[429] = tooMany;
  before.paths['/cats'].post.responses[429] = { ...tooMany, description: 'Slow down' };
  const describing = (name) => `**Rate limits**\n\n- ${name}: bursts of 1, then 1 every 1d, for each address.`;
  before.paths['/cats'].get.description = before.paths['/cats'].post.description = describing('app');
  before.paths['/dogs'].post.description = describing('default');
  expect(limited).toEqual(before);
});

test('the headers described are those sent', async () => {
  const { headers } = (await documents({ headers: 'legacy' })).limited.paths['/cats'].get.responses[429];
  expect(Object.keys(headers)).toEqual([
    'Retry-After',
    'X-RateLimit-Limit',
    'X-RateLimit-Remaining',
    'X-RateLimit-Reset',
  ]);
});

test.each([
  ['standard', /left \(r\).*more \(t\)/],
  ['draft-12', /left \(a\).*more \(w\)/],
])('the parameters described are those of headers: %s', async (style, words) => {
  const { headers } = (await documents({ headers: style })).limited.paths['/cats'].get.responses[429];
  expect(Object.keys(headers)).toEqual(['Retry-After', 'RateLimit', 'RateLimit-Policy']);
  expect(headers.RateLimit.description).toMatch(words);
});
