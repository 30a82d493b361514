import { get } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, Get, Inject, Req } from '@nestjs/common';
import { GraphQLModule, Resolver, Subscription } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { createClient } from 'graphql-ws';
import { RateLimitService, TokenBucket } from 'nestjs-buckets';
import { WebSocket } from 'ws';
import { daily } from '../support/app-parts.js';
import { cleanUp, compile, inTurn, ourLogs, startApp } from '../support/harness.js';

const [CLIENT, FAKE, PROXY] = ['203.0.113.9', '198.51.100.1', '127.0.0.1'];
const errors = () => ourLogs().filter(({ level }) => level === 'error');

@Controller()
class Callers {
  constructor(@Inject(RateLimitService) private readonly limiter) {}
  @Get() @TokenBucket(daily(1, { name: 'once' })) limited() {}
  @Get('address') address(@Req() req) {
    return String(this.limiter.addressOf(req));
  }
  @Get('captcha') captcha(@Req() req) {
    return this.limiter.reset('once', this.limiter.addressOf(req));
  }
}

describe.each(['express', 'fastify'])('on %s', (platform) => {
  const start = (options) => startApp(options, { platform, controllers: [Callers] });

  test.each<[object, string, [string, string][]]>([
    [
      { trustProxy: 1 },
      'x-forwarded-for',
      [
        [`${FAKE}, ${CLIENT}`, CLIENT],
        ['64:ff9b::cb00:7109', '64:ff9b::cb00:7109'],
        ['64:ff9b:1::cb00:7109', '64:ff9b:1::cb00:7109'],
        ['2001:0:4136:e378:8000:63bf:34ff:8ef6', CLIENT],
        ['2001:db8:0:1ff:0:0:0:1:46532', '2001:db8:0:100::'],
      ],
    ],
    [
      { addressHeader: 'forwarded' },
      'forwarded',
      [
        [`for=${FAKE}, proto=https;For=${CLIENT}`, CLIENT],
        [`for="${FAKE}, for=${CLIENT}`, CLIENT],
        [`for="${FAKE}\\, for="${CLIENT}:80"`, CLIENT],
        [`for=${CLIENT};host="a,for=${FAKE};b=\\""`, CLIENT],
        [`for=${CLIENT}:80; host=example.com:8080`, CLIENT],
        [`for="${CLIENT}:_p"`, CLIENT],
        ['for="[2001:db8:0:1ff::1]:443"', '2001:db8:0:100::'],
        ['for="[2001:db8:0:1ff::1]:_p"', '2001:db8:0:100::'],
        ['for=2001:db8:0:1ff::1;proto=https', '2001:db8:0:100::'],
      ],
    ],
    [
      { addressHeader: 'forwarded', trustProxy: 2 },
      'forwarded',
      [[`for=${CLIENT}, for=10.0.0.1;host="a,for=${FAKE},b"`, CLIENT]],
    ],
    [
      { addressHeader: 'forwarded', trustProxy: ['loopback', '10.0.0.0/8'] },
      'forwarded',
      [[`for=${FAKE}, for=${CLIENT}, for="10.0.0.1:80"`, CLIENT]],
    ],
    [{ addressHeader: 'X-Real-IP' }, 'x-real-ip', [[`${FAKE}, ${CLIENT}`, CLIENT]]],
    [
      { addressHeader: 'cloudfront-viewer-address', ipv6Subnet: 128 },
      'cloudfront-viewer-address',
      [
        [`${CLIENT}:46532`, CLIENT],
        ['2001:db8::1:46532', '2001:db8::1'],
        ['2001:db8::1:443', '2001:db8::1'],
      ],
    ],
    [{ trustProxy: 0 }, 'x-forwarded-for', [[FAKE, PROXY]]],
  ])('%j finds the client in %s alone, and logs nothing', async (options, header, cases) => {
    const { request } = await start(options);
    for (const [value, address] of cases) {
      const headers = { 'x-forwarded-for': FAKE, forwarded: `for=${FAKE}`, [header]: value };
      expect([value, (await request('/address', headers)).body]).toEqual([value, address]);
    }
    expect(errors()).toEqual([]);
  });

  test.each([
    [{}, { 'x-real-ip': CLIENT }, PROXY, /"trustProxy".*"x-real-ip":"203/],
    [
      { trustProxy: 1 },
      { 'x-real-ip': CLIENT },
      PROXY,
      /x-forwarded-for is missing.*"addressHeader".*"x-real-ip":"203/,
    ],
    [{ trustProxy: 1 }, { 'x-real-ip': CLIENT, 'x-forwarded-for': FAKE }, FAKE, /can choose.*"addressHeader"/],
    [{ trustProxy: 1 }, { 'x-forwarded-for': 'a"b' }, 'unknown', /no address of a client.*"a\\"b"/],
    [
      { trustProxy: 'loopback, 10.0.0.0/8' },
      { 'x-forwarded-for': '10.0.0.7' },
      '10.0.0.7',
      /"trustProxy".*10\.0\.0\.7/,
    ],
    [{ trustProxy: '10.0.0.0/8' }, { 'x-forwarded-for': CLIENT }, PROXY, /forwarded by 127.0.0.1.*"trustProxy"/],
    [{ addressHeader: 'x-real-ip' }, { 'x-forwarded-for': FAKE }, PROXY, /x-real-ip is missing.*"addressHeader"/],
    [{ addressHeader: 'forwarded' }, { forwarded: `for=${FAKE}, for=_hidden` }, 'unknown', /no address.*_hidden/],
  ])('%j with %j counts %s, and logs one error', async (options, headers, address, message) => {
    const { request } = await start(options);
    expect(await inTurn(2, async () => (await request('/address', headers)).body)).toEqual([address, address]);
    expect(errors()).toMatchObject([{ text: expect.stringMatching(message) }]);
  });

  test('each client is counted by itself, and addressOf resets that one alone', async () => {
    const { request, statuses } = await start({ trustProxy: 1 });
    const [one, other] = ['64:ff9b::192.0.2.1', '64:ff9b::192.0.2.2'].map((ip) => ({ 'x-forwarded-for': ip }));
    const both = async () => [...(await statuses(2, '/', one)), ...(await statuses(2, '/', other))];
    expect(await both()).toEqual([200, 429, 200, 429]);
    await request('/captcha', one);
    expect(await both()).toEqual([200, 429, 429, 429]);
  });

  test.each([
    [{ trustProxy: 'loopback' }, CLIENT, 0],
    [{}, 'unknown', 2],
  ])('on a Unix socket, %j counts %s', async (options, address, logged) => {
    const module = await compile(options, { controllers: [Callers] });
    const app =
      platform === 'fastify' ? module.createNestApplication(new FastifyAdapter()) : module.createNestApplication();
    const socketPath = join(tmpdir(), `buckets-${process.pid}.sock`);
    cleanUp(() => app.close());
    await app.listen(platform === 'fastify' ? ({ path: socketPath } as any) : socketPath);
    const sent = { socketPath, path: '/address', agent: false, headers: { 'x-forwarded-for': CLIENT } };
    expect(await text(await new Promise((resolve) => get(sent, resolve)))).toBe(address);
    expect(errors()).toHaveLength(logged);
  });
});

const built = ({ connectionParams }) => ({ req: { headers: connectionParams } });

test.each([
  ['the context', 'express', { driver: ApolloDriver, context: built, subscriptions: { 'graphql-ws': true } }],
  [
    "graphql-ws's own context",
    'express',
    { driver: ApolloDriver, subscriptions: { 'graphql-ws': { context: built } } },
  ],
  [
    'onConnect',
    'fastify',
    { driver: MercuriusDriver, subscription: { onConnect: ({ payload }) => ({ req: { headers: payload } }) } },
  ],
])('a subscriber cannot choose its address through a req that is built in %s', async (_, platform, driver) => {
  @Resolver()
  class Root {
    @Subscription('ticks') @TokenBucket(daily(1)) async *ticks() {
      yield { ticks: 1 };
    }
  }
  const typeDefs = 'type Query { unused: Int } type Subscription { ticks: Int }';
  const imports = [GraphQLModule.forRoot<any>({ typeDefs, ...driver })];
  const { url } = await startApp({ trustProxy: 1 }, { platform, imports, providers: [Root] });
  const subscribe = async (address, claimed) => {
    class Forwarded extends WebSocket {
      constructor(target, protocol) {
        super(target, protocol, { headers: { 'x-forwarded-for': address } });
      }
    }
    const connectionParams = { 'x-forwarded-for': claimed };
    const client = createClient({
      url: `${url.replace('http', 'ws')}/graphql`,
      webSocketImpl: Forwarded,
      connectionParams,
    });
    cleanUp(() => client.dispose());
    const first = client.iterate({ query: 'subscription { ticks }' }).next();
    return first.then(({ value }) => !value.errors).catch(() => false);
  };
  const results = [
    await subscribe(CLIENT, '192.0.2.1'),
    await subscribe(CLIENT, '192.0.2.2'),
    await subscribe(FAKE, CLIENT),
  ];
  expect([results, errors()]).toEqual([[true, false, true], []]);
});
