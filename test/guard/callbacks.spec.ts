import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { beforeEach, describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, HttpCode, Post, UnauthorizedException, UseGuards } from '@nestjs/common';
import { GraphQLModule, Mutation, Query, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { SubscribeMessage, WebSocketGateway, WsException } from '@nestjs/websockets';
import { ManualClock, TokenBucket } from 'nestjs-buckets';
import { io } from 'socket.io-client';
import { daily, route } from '../support/app-parts.js';
import { atOnce, cleanUp, inTurn, ourLogs, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import {
  bearer,
  checks,
  closeGate,
  FORGED,
  JwtGuard,
  LocalGuard,
  OptionalJwtGuard,
  strategies,
} from '../support/passport.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const [ANN, BOB, PRO] = [bearer('ann'), bearer('bob'), bearer('pro', { plan: 'pro' })];
const PLANS = { pro: daily(3) };
const userOrAddress = (req) => req.user?.id ?? req.ip;
const count = (results, wanted) => results.filter((result) => result === wanted).length;

beforeEach(() => void Object.assign(checks, { count: 0, gate: undefined }));

describe.each(['express', 'fastify'])('on %s', (platform) => {
  async function start(guard, limit, options = {}) {
    @Controller()
    class Api {
      @Post() @HttpCode(200) @UseGuards(guard) @TokenBucket({ name: 'api', ...limit }) call() {}
    }
    const clock = new ManualClock();
    const app = await startApp(
      { ...redis.options(), clock, ...options },
      { platform, controllers: [Api], providers: strategies },
    );
    const send = async (headers = {}, body?, path = '/', signal?) => {
      const type = body && { 'content-type': 'application/json' };
      const init = { method: 'POST', body: body && JSON.stringify(body), signal };
      return (await app.request(path, { ...headers, ...type }, init)).status;
    };
    return {
      ...app,
      clock,
      send,
      sendAs: (...callers) => inTurn(callers.length, (i) => send(callers[i])),
      login: (password, username = 'ann') => send({}, { username, password }),
    };
  }

  describe('callbacks see the user', () => {
    test.each([
      ['a fallback', userOrAddress],
      ['a template', (req) => `user:${req.user?.id}`],
      ['an await', async (req) => (await Promise.resolve(), userOrAddress(req))],
      ['the in operator', (req) => ('user' in req ? req.user.id : req.ip)],
    ])('in a key with %s', async (_, key) => {
      const { sendAs } = await start(JwtGuard, daily(1, { key }));
      expect([await sendAs(ANN, BOB, ANN), ourLogs()]).toEqual([[200, 200, 429], []]);
    });

    test('in a plan, which does its look-up once for a request', async () => {
      const lookUps: string[] = [];
      const find = async (name) => (lookUps.push(name), PLANS[name]);
      const limit = daily(1, { key: (req) => req.headers.authorization, plan: (req) => find(req.user?.plan) });
      const { sendAs } = await start(JwtGuard, limit);
      expect(await sendAs(PRO, PRO, PRO, PRO, ANN, ANN)).toEqual([200, 200, 200, 429, 200, 429]);
      expect(lookUps).toEqual(['pro', 'pro', 'pro', 'pro', undefined, undefined]);
    });

    test('in skipIf and cost', async () => {
      const skipping = await start(OptionalJwtGuard, daily(1, { skipIf: (req) => !!req.user }));
      expect(await skipping.sendAs({}, {}, ANN, ANN)).toEqual([200, 429, 200, 200]);
      const costing = await start(OptionalJwtGuard, daily(4, { cost: (req) => (req.user ? 1 : 3) }));
      expect(await costing.sendAs({}, {}, ANN, ANN)).toEqual([200, 429, 200, 429]);
    });

    test('in an object that was on the request before the guards', async () => {
      const guard = { canActivate: (context) => ((context.getArgs()[0].locals.plan = 'pro'), true) };
      const configure = (app) =>
        platform === 'express'
          ? app.use((req, _, next) => ((req.locals = {}), next()))
          : void app
              .getHttpAdapter()
              .getInstance()
              .addHook('onRequest', async (req) => void (req.locals = {}));
      const limited = route(UseGuards(guard), TokenBucket(daily(1, { plan: (req) => PLANS[req.locals.plan] })));
      const { statuses } = await startApp({}, { platform, configure, ...limited });
      expect(await statuses(4, '/')).toEqual([200, 200, 200, 429]);
    });

    test('in async context, with one log line if the key reads the request too', async () => {
      const storage = new AsyncLocalStorage<any>();
      const guard = { canActivate: (context) => ((storage.getStore().id = context.getArgs()[0].headers.user), true) };
      const configure = (app) => app.use((_, __, next) => storage.run({}, next));
      const sendAll = async (options) => {
        const limited = route(UseGuards(guard), TokenBucket(daily(1, options)));
        const { request } = await startApp(redis.options(), { platform, configure, ...limited });
        return inTurn(3, async (i) => (await request('/', { user: ['ann', 'bob', 'ann'][i] })).status);
      };
      expect(await sendAll({ key: () => storage.getStore().id })).toEqual([200, 200, 429]);
      expect(await sendAll({ cost: () => ({ ann: 1, bob: 0 })[storage.getStore().id] })).toEqual([200, 200, 429]);
      expect(await sendAll({ key: () => `user:${storage.getStore().id}` })).toEqual([200, 200, 429]);
      expect(ourLogs()).toEqual([]);
      expect(await sendAll({ key: (req) => `${req.method}:${storage.getStore().id}` })).toEqual([200, 200, 429]);
      expect(ourLogs()).toMatchObject([{ level: 'warn', text: expect.stringContaining('afterGuards') }]);
    });

    test('and a property that the user lacks counts the address, with one log line', async () => {
      const { sendAs } = await start(JwtGuard, daily(1, { key: (req) => req.user.userId }));
      expect(await sendAs(ANN, BOB, BOB)).toEqual([200, 429, 429]);
      expect(ourLogs()).toMatchObject([{ level: 'warn', text: expect.stringContaining('Api.call: "key" gave no') }]);
    });
  });

  describe('behind one address', () => {
    test('anonymous callers who use up its bucket do not lock a user out', async () => {
      const { sendAs } = await start(OptionalJwtGuard, daily(1, { key: userOrAddress }));
      expect(await sendAs({}, {}, {}, ANN)).toEqual([200, 429, 429, 200]);
    });

    test('20 users at once all pass a limit of 1, and nothing is stored for the address', async () => {
      const [options, open] = [redis.options(), closeGate()];
      const { send } = await start(JwtGuard, daily(1, { key: userOrAddress }), options);
      const statuses = atOnce(20, (i) => send(bearer(i)));
      await until(() => checks.count === 20);
      open();
      expect(await statuses).toEqual(Array(20).fill(200));
      expect(await redis.server.callerKeys(options.prefix)).toHaveLength(20);
    });

    test("a user's own override holds though the limit is overridden to 0", async () => {
      const { sendAs, limiter } = await start(JwtGuard, daily(1, { key: userOrAddress }));
      await limiter.override('api', { capacity: 0 });
      await limiter.override('api', daily(1), { key: 'ann' });
      expect(await sendAs(ANN, BOB)).toEqual([200, 429]);
    });
  });

  describe('guessing passwords', () => {
    test.each([
      ['no callback', {}],
      ['a key from the body', { key: (req) => req.body.username, count: 'failures' }],
      ['a key with a fallback', { key: userOrAddress }],
      ['skipIf', { skipIf: (req) => req.internal, count: 'failures' }],
      ['a plan', { key: (req) => req.body.username, plan: (req) => PLANS[req.user.plan] }],
      ['a cost that is 0 until the user is known', { cost: (req) => (req.user ? 1 : 0) }],
    ])('stays limited with %s', async (_, options) => {
      const { login } = await start(LocalGuard, daily(2, options));
      expect(count(await inTurn(10, () => login('wrong')), 401)).toBe(2);
      expect([await login('right'), checks.count]).toEqual([429, 2]);
    });

    test('is not limited by an address whose plan needs the user, and the log says so', async () => {
      const { login } = await start(LocalGuard, daily(2, { plan: (req) => req.user.plan }));
      expect(count(await inTurn(3, () => login('wrong')), 401)).toBe(3);
      expect(ourLogs().filter(({ text }) => text.includes('does not stop password guesses'))).toHaveLength(1);
    });

    test.each([
      ['the usual cost', {}],
      ['a cost that the client makes tiny', { cost: (req) => (req.user ? 1 : 1e-9) }],
    ])('reaches the guard no more often than the capacity, with 200 at once and %s', async (_, options) => {
      const [{ login, clock }, open] = [
        await start(LocalGuard, daily(2, { key: userOrAddress, ...options })),
        closeGate(),
      ];
      const statuses: number[] = [];
      const burst = atOnce(200, async () => statuses.push(await login('wrong')));
      await until(() => statuses.length + checks.count === 200);
      open();
      await burst;
      expect([checks.count, count(statuses, 401)]).toEqual([2, 2]);
      clock.advance(86_400_000 - 1);
      expect(await login('right')).toBe(429);
      clock.advance(1);
      expect(await login('right')).toBe(200);
    });

    test.each([
      [({ body, ip }) => ip + body.username.toLowerCase()],
      [({ ip, body }) => ip + body.username.toLowerCase()],
    ])('stays limited when a malformed name breaks the key (%#)', async (key) => {
      const { login } = await start(LocalGuard, daily(2, { key }));
      expect(await inTurn(3, () => login('wrong', ['ann'] as any))).toEqual([401, 401, 429]);
    });

    test.each([
      ['an empty body', {}],
      ['no body', undefined],
    ])('stays limited when a client sends %s, and the name in the query', async (_, body) => {
      const { send, login } = await start(LocalGuard, daily(2, { key: (req) => req.body.username }));
      expect(await inTurn(3, () => send({}, body, '/?username=ann&password=wrong'))).toEqual([401, 401, 429]);
      expect(await login('right')).toBe(200);
    });

    test('has nobody to count when the key needs the user', async () => {
      const { sendAs } = await start(JwtGuard, daily(1, { key: (req) => `${req.headers.host} ${req.user.id}` }));
      expect(await sendAs(FORGED, FORGED, ANN)).toEqual([401, 401, 200]);
    });

    test('is counted by the key if that needs no guard, and blockFor holds', async () => {
      const options = { key: (req) => req.body.username, plan: () => undefined, per: '1s', blockFor: '1m' };
      const { login, clock } = await start(LocalGuard, daily(2, options));
      expect([await inTurn(3, () => login('wrong')), await login('right', 'bob')]).toEqual([[401, 401, 429], 200]);
      clock.advance(59_999);
      expect(await login('right')).toBe(429);
      clock.advance(1);
      expect(await login('right')).toBe(200);
    });

    test('is limited across two apps on one Redis, and a reset in one reaches the other', async () => {
      const options = { ...redis.options(), clock: new ManualClock() };
      const apps = await inTurn(2, () => start(LocalGuard, daily(2, { key: userOrAddress }), options));
      const quiet = timeKeeper(options.clock, ...apps.map(({ app }) => app));
      expect(await inTurn(10, (i) => apps[i % 2].login('wrong').finally(quiet))).toEqual([
        401,
        401,
        ...Array(8).fill(429),
      ]);
      const { limiter } = apps[0];
      expect(await limiter.reset('api', limiter.addressOf({ headers: {}, ip: '127.0.0.1' }))).toBe(true);
      options.clock.advance(100);
      expect(await apps[1].login('right')).toBe(200);
    });
  });
});

describe.each([
  ['Apollo', 'express', { driver: ApolloDriver }],
  ['Mercurius', 'fastify', { driver: MercuriusDriver }],
])('on %s', (_, platform, driver) => {
  async function start(limit) {
    @Resolver()
    class Root {
      @Mutation('me') @UseGuards(JwtGuard) @TokenBucket(limit) change() {}
      @Query('me') @UseGuards(JwtGuard) @TokenBucket(limit) me() {
        return 'ok';
      }
    }
    const imports = [
      GraphQLModule.forRoot<any>({
        typeDefs: 'type Query { me: String } type Mutation { me(password: String): String }',
        ...driver,
      }),
    ];
    const app = await startApp(redis.options(), { platform, imports, providers: [Root, ...strategies] });
    const ask = async (headers, query = '{ me }') => {
      const init = { method: 'POST', body: JSON.stringify({ query }) };
      const { body } = await app.request('/graphql', { 'content-type': 'application/json', ...headers }, init);
      return body.errors?.[0].message ?? body.data.me;
    };
    return { ...app, ask };
  }

  test('each user has a bucket and a plan, also when they come at once', async () => {
    const { ask } = await start(daily(1, { key: userOrAddress, plan: (req) => PLANS[req.user?.plan] }));
    expect(await atOnce(5, (i) => ask([ANN, BOB, PRO, PRO, PRO][i]))).toEqual(Array(5).fill('ok'));
    expect(await atOnce(2, (i) => ask([ANN, PRO][i]))).toEqual(Array(2).fill('Too Many Requests'));
  });

  test('aliases of a mutation give no more guesses', async () => {
    const { ask } = await start(daily(2, { key: userOrAddress }));
    await ask(FORGED, `mutation { ${[...'abcde'].map((each) => `${each}: me(password: "${each}")`)} }`);
    expect(checks.count).toBe(2);
  });

  test("a limit that counts only 401 counts the guard's rejections, and no others", async () => {
    const { ask } = await start(daily(2, { count: (status) => status === 401 }));
    expect(await inTurn(6, (i) => ask(i < 3 ? ANN : FORGED))).toEqual([
      ...['ok', 'ok', 'ok'],
      ...['Unauthorized', 'Unauthorized', 'Too Many Requests'],
    ]);
  });
});

describe('on a gateway', () => {
  async function start(limit, guard = JwtGuard) {
    @WebSocketGateway()
    class Chat {
      @SubscribeMessage('say') @UseGuards(guard) @TokenBucket(limit) say(_, data) {
        return { event: 'reply', data };
      }
    }
    const configure = (app) => app.useWebSocketAdapter(new IoAdapter(app.getHttpServer()));
    const { url } = await startApp(redis.options(), { providers: [Chat, ...strategies], configure });
    /** Sends the numbers from 0 at once, and gives the answers. */
    return async (extraHeaders, messages, data = (i): unknown => i) => {
      const socket = io(url, { extraHeaders, transports: ['websocket'], reconnection: false, forceNew: true });
      cleanUp(() => socket.close());
      const inbox: unknown[] = [];
      socket.onAny((_, data) => inbox.push(data.code ?? data.status ?? data));
      await once(socket as any, 'connect');
      for (let i = 0; i < messages; i++) socket.emit('say', data(i));
      await until(() => inbox.length === messages);
      return inbox;
    };
  }
  const key = (client) => client.user?.id ?? client.handshake.address;

  test('each user has a bucket and a plan, and messages keep their order', async () => {
    const say = await start(daily(1, { key, plan: (client) => client.user?.plan && daily(8) }));
    expect(await Promise.all([say(ANN, 1), say(BOB, 1), say(PRO, 8)])).toEqual([[0], [0], [0, 1, 2, 3, 4, 5, 6, 7]]);
    expect(await say(ANN, 1)).toEqual(['RATE_LIMITED']);
  });

  test('a plan sees what a guard put on the handshake', async () => {
    const guard = { canActivate: (context) => ((context.getArgs()[0].handshake.plan = 'pro'), true) };
    const say = await start(daily(1, { plan: (client) => PLANS[client.handshake.plan] }), guard);
    expect((await say({}, 4)).sort()).toEqual([0, 1, 2, 'RATE_LIMITED']);
  });

  test.each([
    [new UnauthorizedException(), 'RATE_LIMITED'],
    [new WsException('Wrong password'), 'RATE_LIMITED'],
    [new Error('The database is down'), 'error'],
  ])('after a guard has thrown %p twice, the answer is %s', async (error, last) => {
    const say = await start(daily(2, { key }), { canActivate: () => Promise.reject(error) });
    expect((await inTurn(3, () => say({}, 1, () => ({ pin: 1234 })))).flat()).toEqual(['error', 'error', last]);
  });
});
