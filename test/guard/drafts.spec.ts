// Reads the standard headers as a client does, with a parser of structured fields (RFC 9651).
import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Inject } from '@nestjs/common';
import {
  ConcurrencyLimit,
  ManualClock,
  Quota,
  RateLimitException,
  RateLimitService,
  SlidingWindow,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { parseList } from 'structured-headers';
import { daily, route } from '../support/app-parts.js';
import { startApp } from '../support/harness.js';

const parse = (header) => parseList(header).map(([name, parameters]) => ({ name, ...Object.fromEntries(parameters) }));

function start(headers, metadata) {
  return startApp({ headers, clock: new ManualClock(new Date('2030-01-01T23:00:00Z')) }, metadata);
}

/** A route under the limit `guarded`, whose handler refuses by the limit `thrown`. */
function refusingApp({ guarded, thrown }) {
  @Controller()
  class Messages {
    constructor(@Inject(RateLimitService) private readonly limiter) {}

    @Get()
    @TokenBucket(daily(5, { name: guarded }))
    async send() {
      const limit = tokenBucket(daily(1, { name: thrown }));
      await this.limiter.consume(limit, 'k');
      throw new RateLimitException(await this.limiter.consume(limit, 'k'));
    }
  }
  return { controllers: [Messages] };
}

describe.each([
  ['standard', (r, t) => ({ r, t })],
  ['draft-12', (a, w) => ({ a, w })],
])('headers: %s', (style, state) => {
  test('lists every kind of limit, with whole numbers and any name', async () => {
    const { request } = await start(
      style,
      route(
        TokenBucket({ capacity: 1.5, rate: 10 }),
        SlidingWindow({ name: 'a "b", \\c;é', capacity: 10, per: '1m' }),
        Quota({ name: 'daily', capacity: 1000, per: 'day' }),
        ConcurrencyLimit({ name: 'slots', capacity: 2 }),
      ),
    );
    const { headers } = await request('/');
    expect(parse(headers['ratelimit-policy'])).toEqual([
      { name: 'default', q: 1, w: 1 },
      { name: 'a "b", \\c;%C3%A9', q: 10, w: 60 },
      { name: 'daily', q: 1000, w: 86_400 },
      { name: 'slots', q: 2, qu: 'concurrent-requests' },
    ]);
    expect(parse(headers.ratelimit)).toEqual([
      { name: 'default', ...state(0, 1) },
      { name: 'a "b", \\c;%C3%A9', ...state(9, 60) },
      { name: 'daily', ...state(999, 3600) },
      { name: 'slots', ...state(1, 1) },
    ]);
    expect(headers).not.toHaveProperty('x-ratelimit-limit');
  });

  test('lists a limit that the app has refused by', async () => {
    const { request } = await start(style, refusingApp({ guarded: 'api', thrown: 'sms' }));
    const { headers } = await request('/');
    expect(headers['retry-after']).toBe('86400');
    expect(parse(headers.ratelimit)).toEqual([
      { name: 'api', ...state(4, 86_400) },
      { name: 'sms', ...state(0, 86_400) },
    ]);
  });
});

describe('names that differ only in case', () => {
  const twins = (more = {}) =>
    route(TokenBucket(daily(1, { name: 'api' })), TokenBucket(daily(2, { name: 'API', ...more })));

  test('are two policies in draft 10', async () => {
    const { request } = await start('standard', twins());
    expect(parse((await request('/')).headers.ratelimit)).toMatchObject([{ name: 'api' }, { name: 'API' }]);
  });

  test('stop the boot in draft 12', async () => {
    await expect(start('draft-12', twins())).rejects.toThrow('cannot tell "API" from "api"');
  });

  test('do no harm if one is a dry run, which is not listed', async () => {
    const { request } = await start('draft-12', twins({ dryRun: true }));
    expect(parse((await request('/')).headers.ratelimit)).toMatchObject([{ name: 'api' }]);
  });

  test("stop the boot if one is the middleware's", async () => {
    const limit = tokenBucket(daily(9, { name: 'Default' }));
    const configure = (app) => app.use(app.get(RateLimitService).middleware(limit));
    const boot = start('draft-12', { ...route(TokenBucket(daily(1))), configure });
    await expect(boot).rejects.toThrow('cannot tell "default" from "Default"');
  });

  test('give one item in draft 12, for the limit that the app has refused by', async () => {
    const { request } = await start('draft-12', refusingApp({ guarded: 'api', thrown: 'API' }));
    expect(parse((await request('/')).headers.ratelimit)).toEqual([{ name: 'API', a: 0, w: 86_400 }]);
  });
});
