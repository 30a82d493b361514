import { describe, expect, test } from '@jest/globals';
import { Inject } from '@nestjs/common';
import { ApolloDriver } from '@nestjs/apollo';
import { Args, GraphQLModule, Mutation, Query, ResolveField, Resolver, Subscription } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { createClient } from 'graphql-ws';
import { LeakyBucket, RateLimitService, RateLimitUsage, SkipRateLimit, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { WebSocket } from 'ws';
import { daily, route } from '../support/app-parts.js';
import { cleanUp, inTurn, logs, sharedRedis, startApp, timed } from '../support/harness.js';

const redis = sharedRedis();
const REFUSAL = { code: 'RATE_LIMITED', retryAfter: 86_400 };
const metered = tokenBucket({ name: 'metered', key: () => 'k', ...daily(100, { cost: 10 }) });

const typeDefs = `
  type Book { title: String, cover: String }
  type Query { search(text: String): String, books: [Book], paced: String, metered(used: Int): Int, outbound: Int }
  type Mutation { login(password: String): Boolean }
  type Subscription { ticks: Int }
`;

@Resolver()
class Root {
  constructor(@Inject(RateLimitService) private readonly limiter) {}

  @Query('outbound')
  outbound() {
    return this.limiter.acquire(metered, 'k', { cost: 101 });
  }

  @Query('search')
  @TokenBucket(daily(5, { key: (req, ctx) => (ctx.execution.getArgByIndex(1).text === '[]' ? [] : req.headers.user) }))
  search() {
    return 'found';
  }

  @Query('books')
  books() {
    return [{}, {}, {}];
  }

  @Query('paced')
  @LeakyBucket({ capacity: 3, rate: 10 })
  paced() {
    return 'ok';
  }

  @Query('metered')
  @TokenBucket(metered)
  async metered(@Args('used') used, @RateLimitUsage() usage) {
    await usage.settle(used);
    return used;
  }

  @Mutation('login')
  @TokenBucket(daily(2, { count: 'failures' }))
  login(@Args('password') password) {
    if (password !== 'right') throw new Error('wrong');
    return true;
  }

  @Subscription('ticks')
  @SkipRateLimit()
  @TokenBucket(daily(1))
  ticks() {
    return (async function* () {
      yield { ticks: 1 };
    })();
  }
}

@Resolver('Book')
class Books {
  @ResolveField('title')
  title() {
    return 'title';
  }

  @ResolveField('cover')
  @TokenBucket(daily(2))
  cover() {
    return 'cover';
  }
}

describe.each([
  ['Apollo', 'express', { driver: ApolloDriver, subscriptions: { 'graphql-ws': true } }],
  ['Mercurius', 'fastify', { driver: MercuriusDriver, subscription: true }],
])('on %s', (_, platform, driver) => {
  async function start({ options = {}, graphql = {}, providers = [Root] as any[], controllers = [] as any[] } = {}) {
    const imports = [GraphQLModule.forRoot<any>({ typeDefs, ...driver, ...graphql })];
    const app = await startApp({ ...redis.options(), ...options }, { platform, imports, providers, controllers });
    const post = (query, headers = {}) =>
      app.request(
        '/graphql',
        { 'content-type': 'application/json', ...headers },
        { method: 'POST', body: JSON.stringify({ query }) },
      );
    const codes = async (query, headers = {}) =>
      ((await post(query, headers)).body.errors ?? []).map((error) => error.extensions?.code ?? error.message);
    return { ...app, post, codes };
  }

  test('each alias is charged, and a refusal has its code and retryAfter', async () => {
    const { post, codes } = await start();
    const { body, headers } = await post(`{ ${Array.from({ length: 20 }, (_, i) => `a${i}: search`).join(' ')} }`);
    expect(Object.values(body.data).filter(Boolean)).toHaveLength(5);
    expect(body.errors).toMatchObject(Array(15).fill({ message: 'Too Many Requests', extensions: REFUSAL }));
    expect(headers.ratelimit).toMatch('r=0;');
    expect(await codes('{ search }', { user: 'ada' })).toEqual([]);
    expect(await codes('{ search(text: "[]") }')).toEqual(['BAD_REQUEST']);
    expect(logs.filter(({ level }) => level === 'error')).toEqual([]);
  });

  test('REST and GraphQL share an app-wide limit, and each refuses in its own format', async () => {
    const limits = [tokenBucket({ name: 'app', ...daily(2) })];
    const { request, codes } = await start({ options: { limits }, controllers: route().controllers });
    expect([(await request('/')).status, await codes('{ books { title } }')]).toEqual([200, []]);
    expect(await request('/')).toMatchObject({ status: 429, body: { retryAfter: 86_400 } });
    expect(await codes('{ books { title } }')).toEqual(['RATE_LIMITED']);
  });

  test('a rejection of acquire in a resolver is a refusal too', async () => {
    expect(await (await start()).codes('{ outbound }')).toEqual(['RATE_LIMITED']);
  });

  test('a mutation can count its failures alone', async () => {
    const { codes } = await start();
    const passwords = ['right', 'right', 'right', 'wrong', 'wrong', 'right'];
    const results = await inTurn(6, (i) => codes(`mutation { login(password: "${passwords[i]}") }`));
    expect(results.map((errors) => errors.length)).toEqual([0, 0, 0, 1, 1, 1]);
    expect(results[5]).toEqual(['RATE_LIMITED']);
  });

  test('each alias settles its own charge, and waits its own turn', async () => {
    const { codes, limiter } = await start();
    await codes('{ a: metered(used: 1) b: metered(used: 30) }');
    expect((await limiter.peek(metered, 'k')).remaining).toBe(69);
    const { result, ms } = await timed(() => codes('{ a: paced b: paced c: paced d: paced }'));
    expect([result, ms >= 195]).toEqual([['RATE_LIMITED'], true]);
  });

  test('subscribing is charged to the address of the handshake', async () => {
    const { url } = await start({ options: { trustProxy: 1 } });
    const subscribe = async (address) => {
      class Forwarded extends WebSocket {
        constructor(target, protocol) {
          super(target, protocol, { headers: { 'x-forwarded-for': address } });
        }
      }
      const client = createClient({
        url: `${url.replace('http', 'ws')}/graphql`,
        webSocketImpl: Forwarded,
        retryAttempts: 0,
      });
      cleanUp(() => client.dispose());
      const first = client.iterate({ query: 'subscription { ticks }' }).next();
      return first.then(
        ({ value }) => value.errors ?? value.data,
        (errors) => errors,
      );
    };
    expect(await inTurn(3, (i) => subscribe(`203.0.113.${i % 2}`))).toMatchObject([
      { ticks: 1 },
      { ticks: 1 },
      [{ extensions: REFUSAL }],
    ]);
  });

  test('a decorated field resolver stops the boot, and names the setting that it needs', async () => {
    await expect(start({ providers: [Root, Books] })).rejects.toThrow(
      /Books\.cover .* fieldResolverEnhancers: \['guards'\]/,
    );
  });

  test('with that setting it is enforced, and other fields pay no app-wide limit', async () => {
    const limits = [tokenBucket({ name: 'app', ...daily(2) })];
    const { codes } = await start({
      options: { limits },
      providers: [Root, Books],
      graphql: { fieldResolverEnhancers: ['guards'] },
    });
    expect([await codes('{ books { title } }'), await codes('{ books { cover } }')]).toEqual([[], ['RATE_LIMITED']]);
  });
});
