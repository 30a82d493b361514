// Ways in which a limiter could harm an app whose limits have room. test/differential looks for more.
import { once } from 'node:events';
import { connect } from 'node:net';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Body, Catch, Controller, Get, HttpException, Post, Res, UseFilters, UseGuards } from '@nestjs/common';
import { ExternalContextCreator } from '@nestjs/core';
import { GraphQLModule, Query, ResolveField, Resolver } from '@nestjs/graphql';
import {
  ConcurrencyLimit,
  concurrencyLimit,
  LeakyBucket,
  RateLimitService,
  SkipRateLimit,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { daily, route } from '../support/app-parts.js';
import { atOnce, inTurn, ownRedis, recordEvents, sharedRedis, startApp, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { gate } from '../support/slots.js';

const redis = sharedRedis();
const roomy = tokenBucket({ name: 'app', ...daily(100_000) });

describe('a GraphQL operation with many fields', () => {
  const typeDefs = 'type Book { title: String } type Query { one: Int, books: [Book] }';
  const aliases = (count) => `{ ${Array.from({ length: count }, (_, i) => `a${i}: one`).join(' ')} }`;

  async function query(text, options = {}, { headers = {}, decorators = [] }: any = {}) {
    @Resolver()
    class Root {
      @Query('one') one() {
        return 1;
      }
      @Query('books') books() {
        return Array(20_000).fill({});
      }
    }
    @Resolver('Book')
    class Books {
      @ResolveField('title') @UseGuards({ canActivate: () => true }) title() {
        return 'Emma';
      }
    }
    for (const decorate of decorators) decorate(Root);
    const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs, fieldResolverEnhancers: ['guards'] })];
    const configure = (app) => (app.enableCors(), app.useBodyParser('json', { limit: '1mb' }));
    const { request } = await startApp(options, { imports, providers: [Root, Books], configure });
    const sent = { 'content-type': 'application/json', origin: 'https://shop.example', ...headers };
    return request('/graphql', sent, { method: 'POST', body: JSON.stringify({ query: text }) });
  }

  test('is served with 10,000 aliases, and with field guards on a list of 20,000', async () => {
    const { status, body } = await query(aliases(10_000).replace('{', '{ books { title }'));
    expect([status, Object.keys(body.data).length, body.data.books.length]).toEqual([200, 10_001, 20_000]);
  });

  test('has its long list of forwarded addresses read once', async () => {
    let reads = 0;
    const countReads = (app) =>
      app.use((req, _, next) => {
        Object.defineProperty(req, 'ip', { get: () => (reads++, '192.0.2.1') });
        next();
      });
    @Resolver()
    class Root {
      @Query('one') one() {}
    }
    const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs })];
    const { request } = await startApp({ limits: [roomy] }, { imports, providers: [Root], configure: countReads });
    const headers = { 'content-type': 'application/json', 'x-forwarded-for': Array(500).fill('192.0.2.1').join() };
    const answer = await request('/graphql', headers, { method: 'POST', body: JSON.stringify({ query: aliases(50) }) });
    expect([answer.headers.ratelimit, reads]).toEqual([expect.stringContaining('r=99950'), 1]);
  });

  test("gives each field an exception of its own under charge: 'operation'", async () => {
    @Catch()
    class Translate {
      catch(error) {
        error.getResponse().message += '!';
        return new Error(error.getResponse().message);
      }
    }
    const decorators = [TokenBucket(daily(1, { charge: 'operation', cost: 2 })), UseFilters(new Translate())];
    const { body } = await query(aliases(3), {}, { decorators });
    expect(body.errors.map(({ message }) => message)).toEqual(Array(3).fill('Too Many Requests!'));
  });
});

describe.each(['express', 'fastify'])('on %s', (platform) => {
  function webhooks(...decorators) {
    const received: number[] = [];
    @Controller()
    class Hooks {
      @Post() receive(@Body() body) {
        received.push(body?.id);
      }
    }
    for (const decorate of decorators) decorate(Hooks);
    return { platform, controllers: [Hooks], received };
  }

  async function sendAndHangUp(url, id) {
    const body = JSON.stringify({ id });
    const head = `POST / HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\ncontent-length: ${body.length}`;
    const socket = connect(Number(new URL(url).port), '127.0.0.1');
    await once(socket.end(`${head}\r\n\r\n${body}`).resume(), 'close');
  }

  const upTo = (count) => Array.from({ length: count }, (_, i) => i);
  const asMiddleware = (app) => app.use(app.get(RateLimitService).middleware(roomy));

  test.each([
    ['an app-wide limit', { limits: [roomy] }, undefined],
    ['the middleware, which comes before the body is read', {}, asMiddleware],
    ['load shedding', { shedLoad: true }, undefined],
  ])('under %s, 100 clients that send a POST and hang up are all handled', async (_, options, configure) => {
    const parts = webhooks();
    const { url } = await startApp({ ...redis.options(), ...options }, { ...parts, configure });
    await atOnce(100, (id) => sendAndHangUp(url, id));
    await until(() => parts.received.length === 100);
    expect(parts.received.sort((a, b) => a - b)).toEqual(upTo(100));
  });

  test('of clients that hang up, a leaky bucket drops only those that it holds', async () => {
    const parts = webhooks(LeakyBucket(daily(9, { name: 'paced', immediate: 3, maxWait: '9d', key: () => 'k' })));
    const { url, limiter } = await startApp(redis.options(), parts);
    const decisions = recordEvents(limiter, 'decision');
    await inTurn(5, (id) => sendAndHangUp(url, id));
    await until(async () => decisions.length === 5 && (await limiter.peek('paced', 'k')).used === 3);
    await until(() => parts.received.length === 3);
    expect([parts.received, limiter.waiting('paced', 'k')]).toEqual([upTo(3), 0]);
  });

  test('a handler that streams through the raw response sends our headers', async () => {
    @Controller()
    class Raw {
      @Get() @TokenBucket(daily(5)) stream(@Res() res) {
        res.hijack?.();
        (res.raw ?? res).writeHead(200, { 'content-type': 'text/plain' }).end('raw');
      }
    }
    const { request } = await startApp({}, { platform, controllers: [Raw] });
    expect(await request('/')).toMatchObject({ body: 'raw', headers: { ratelimit: '"default";r=4;t=86400' } });
  });

  test('a client that sends 400 requests in a row to two replicas is never refused its own slot', async () => {
    @Controller()
    @ConcurrencyLimit({ capacity: 1 })
    class Replica {
      @Get('result') result() {}
      @Get('own') own(@Res() res) {
        res.send('ok');
      }
    }
    const options = redis.options();
    const replicas = await inTurn(2, () => startApp(options, { platform, controllers: [Replica] }));
    const statuses = await inTurn(
      400,
      async (i) => (await replicas[i % 2].request(i % 4 < 2 ? '/own' : '/result')).status,
    );
    expect(new Set(statuses)).toEqual(new Set([200]));
  });
});

test('a flood of refused slots adds little to the work of Redis', async () => {
  const server = await ownRedis();
  const slots = concurrencyLimit({ name: 'slots', capacity: 1, key: () => 'k' });
  const { statuses, limiter } = await startApp({ redis: server.url }, route(ConcurrencyLimit(slots)));
  const work = gate();
  void limiter.run({ limit: slots, key: 'k' }, work.pass);
  await work.reached();
  await server.admin.config('RESETSTAT');
  expect(await statuses(100, '/')).toEqual(Array(100).fill(429));
  expect((await server.scriptStats()).calls).toBeLessThan(150);
});

test('a subscriber that changes an event changes it for no other subscriber', async () => {
  const { limiter } = await startService();
  limiter.events.subscribe((event: any) => (event.name = 'changed'));
  const events = recordEvents(limiter, 'decision');
  const decision = await limiter.consume(roomy, 'ann');
  expect([events[0].name, events[0].key, decision.name]).toEqual(['app', 'ann', 'app']);
});

test("an error that a callback makes has its stack, also in the run before the app's guards", async () => {
  const stacks: string[] = [];
  const key = () => (stacks.push(new Error('look').stack!), 'k');
  await (await startApp({}, route(TokenBucket(daily(1, { key }))))).request('/');
  expect(stacks.map((stack) => stack.includes('harm.spec'))).toEqual(stacks.map(() => true));
  expect(stacks.length).toBeGreaterThan(0);
});

test.each(['rmq', 'http'])(
  "a method that another library calls as %s does not escape its class's limit in silence",
  async (type) => {
    @Controller()
    @TokenBucket(daily(1))
    class Mixed {
      @Get() route() {}
      consume() {
        return 'ran';
      }
      @SkipRateLimit() exempt() {
        return 'ran';
      }
    }
    const { app } = await startApp({}, { controllers: [Mixed] });
    const instance = app.get(Mixed);
    const call = (name) =>
      app
        .get(ExternalContextCreator)
        .create(
          instance,
          instance[name],
          name,
          undefined,
          undefined,
          undefined,
          undefined,
          undefined,
          type,
        )({});
    const error = await call('consume').catch((thrown) => thrown);
    expect([error instanceof HttpException, error.message]).toEqual([
      false,
      expect.stringContaining(`as type "${type}"`),
    ]);
    expect(await call('exempt')).toBe('ran');
  },
);
