// What a user can state about a limit and the guards, and what we tell them.
import { types } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import {
  applyDecorators,
  Controller,
  Get,
  Inject,
  Injectable,
  Post,
  Scope,
  UnauthorizedException,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, EventPattern, GrpcMethod, MessagePattern } from '@nestjs/microservices';
import { FileInterceptor } from '@nestjs/platform-express';
import { WebSocketGateway } from '@nestjs/websockets';
import { ConcurrencyLimit, Priority, RateLimitService, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { lastValueFrom } from 'rxjs';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import { cleanUp, compile, inTurn, ourLogs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { grpcClient, grpcTransport, standalone, tcpTransport } from '../support/microservices.js';
import { until } from '../support/net.mjs';
import { ADAPTERS, connectSocket } from '../support/socket-clients.js';

const redis = sharedRedis();
const warnings = () => ourLogs().flatMap(({ level, text }) => (level === 'log' ? [] : [text]));

describe.each(['express', 'fastify'])('on %s', (platform) => {
  const start = (parts, options = {}) => startApp({ ...redis.options(), ...options }, { platform, ...parts });

  test('beforeGuards protects the guards, though its key reads a header that is missing', async () => {
    const limit = TokenBucket(daily(2, { beforeGuards: true, key: (req) => req.user?.id ?? req.headers['x-device'] }));
    const { statuses } = await start(route(UseGuards(AuthGuard), limit));
    expect([await statuses(3, '/', { 'x-device': 'a' }), await statuses(3, '/')]).toEqual(
      Array(2).fill([401, 401, 429]),
    );
  });

  test('with either option, each callback runs once, on the real request', async () => {
    const calls: string[] = [];
    const noting = (name, answer) => (req) => (calls.push(`${name} ${types.isProxy(req)} ${req.user?.id}`), answer);
    const limit = (order) =>
      TokenBucket(
        daily(9, { [order]: true, key: noting('key', 'k'), cost: noting('cost', 1), skipIf: noting('skipIf', false) }),
      );
    const { request } = await start(route(UseGuards(AuthGuard), limit('afterGuards'), limit('beforeGuards')));
    await request('/', { user: 'ann' });
    expect(calls).toEqual(
      ['undefined', 'ann'].flatMap((user) => ['skipIf', 'key', 'cost'].map((name) => `${name} false ${user}`)),
    );
  });

  test('beforeGuards works with planByKey, and is refunded if a later limit refuses', async () => {
    const early = TokenBucket(
      daily(1, { name: 'early', beforeGuards: true, key: () => 'k', planByKey: () => daily(3) }),
    );
    const { statuses, limiter } = await start(
      route(UseGuards(AuthGuard), early, TokenBucket(daily(1, { key: (req) => req.user.id }))),
    );
    expect([await statuses(3, '/', { user: 'ann' }), await statuses(3, '/')]).toEqual([
      [200, 429, 429],
      [401, 401, 429],
    ]);
    expect(await limiter.peek('early', 'k')).toMatchObject({ capacity: 3, used: 3 });
  });

  test('limits() says when each limit is checked, and why', async () => {
    const keys = {
      header: (req) => req.headers.user,
      address: (req, ctx) => ctx.get(RateLimitService).addressOf(req),
      user: (req) => req.user.id,
      constant: () => 'all',
      sometimes: (req) => req.query.team ?? req.user.id,
    };
    const limits = Object.entries(keys).map(([name, key]) => TokenBucket(daily(9, { name, key })));
    const planned = TokenBucket(daily(9, { name: 'planned', plan: () => undefined }));
    const { request, limiter } = await start(route(UseGuards(AuthGuard), planned, ...limits));
    const orders = () =>
      Object.fromEntries(limiter.limits().map((each) => [each.name, `${each.order}: ${each.orderReason}`]));
    expect(orders()).toMatchObject({
      user: 'unknown: no request has run its callbacks yet',
      planned: 'afterGuards: it has a plan',
    });
    for (const path of ['/', '/?team=a']) await request(path, { user: 'ann' });
    expect(orders()).toEqual({
      header: 'beforeGuards: its callbacks read only what the client sends',
      address: 'beforeGuards: its callbacks read only what the client sends',
      user: 'afterGuards: "key" reads "user", which the request does not have before them',
      constant: 'afterGuards: "key" reads nothing of the request',
      sometimes: expect.stringMatching(/^varies: before the guards if .*; after them if "key" reads "user"/),
      planned: 'afterGuards: it has a plan',
    });
  });

  test.each([false, true])(
    'ctx.resolve gives a provider that has the user (the handler uses it too: %s)',
    async (isShared) => {
      let made = 0;
      @Injectable({ scope: Scope.REQUEST })
      class Tenant {
        constructor(@Inject(REQUEST) private readonly req) {
          made++;
        }
        get id() {
          return this.req.user.id;
        }
      }
      const key = async (_, ctx) => (await ctx.resolve(Tenant)).id;
      @Controller()
      class Shop {
        @Get() @UseGuards(AuthGuard) @TokenBucket(daily(1, { key })) @TokenBucket(daily(5, { key })) list() {}
      }
      if (isShared) Inject(Tenant)(Shop, undefined, 0);
      const { request } = await start({ controllers: [Shop], providers: [Tenant] });
      const statuses = await inTurn(3, async (i) => (await request('/', { user: ['ann', 'bob', 'ann'][i] })).status);
      expect([statuses, made, warnings()]).toEqual([[200, 200, 429], 3, []]);
    },
  );
});

test('ctx.resolve works in GraphQL and on messages', async () => {
  @Injectable({ scope: Scope.REQUEST })
  class Tenant {
    readonly id;
    constructor(@Inject(REQUEST) context) {
      this.id = context.req?.headers.tenant ?? context.getData().tenant;
    }
  }
  const Limited = () => TokenBucket(daily(1, { key: async (_, ctx) => (await ctx.resolve(Tenant)).id }));
  @Resolver()
  class Root {
    @Query('one') @Limited() one() {
      return 1;
    }
  }
  @Controller()
  class Jobs {
    @MessagePattern('one') @Limited() one() {
      return 1;
    }
  }
  const transport = await tcpTransport();
  const { request } = await startApp(
    {},
    {
      imports: [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs: 'type Query { one: Int }' })],
      providers: [Root, Tenant],
      controllers: [Jobs],
      configure: (app) => (app.connectMicroservice(transport), app.startAllMicroservices()),
    },
  );
  const client = ClientProxyFactory.create(transport);
  cleanUp(() => client.close());
  const answers = await inTurn(3, async (i) => {
    const tenant = ['a', 'b', 'a'][i];
    const init = { method: 'POST', body: '{"query":"{ one }"}' };
    const { body } = await request('/graphql', { 'content-type': 'application/json', tenant }, init);
    return [body.data.one, await lastValueFrom(client.send('one', { tenant })).catch(() => null)];
  });
  expect(answers).toEqual([
    [1, 1],
    [1, 1],
    [null, null],
  ]);
});

test.each([
  [[TokenBucket(daily(1, { beforeGuards: true, afterGuards: true }))], /"beforeGuards" .* So is "afterGuards"/],
  [
    [TokenBucket(daily(1, { beforeGuards: true, plan: () => undefined }))],
    /"beforeGuards" .* "plan" runs after the guards/,
  ],
  [
    [ConcurrencyLimit({ capacity: 1, maxWait: '1s', beforeGuards: true })],
    /"beforeGuards" is not possible .* may wait/,
  ],
  [
    [TokenBucket(daily(2, { beforeGuards: true, reserved: 1 })), Priority(() => 1)],
    /"beforeGuards" .* "reserved" needs/,
  ],
  [
    [TokenBucket(daily(1, { beforeGuards: true })), EventPattern('placed')],
    /"beforeGuards" is not possible .* may wait/,
  ],
  [[TokenBucket(daily(1, { perHandler: true, charge: 'operation' }))], /"perHandler" .* "charge: 'operation'"/],
])('a combination that has no meaning stops the boot (%#)', async (decorators, message) => {
  await expect(compile({}, route(...decorators))).rejects.toThrow(message);
});

test.each([{}, { afterGuards: true }, { beforeGuards: true }])(
  'a key that reads a field of an upload logs why it has none (%j)',
  async (order) => {
    @Controller()
    class Files {
      @Post()
      @UseInterceptors(FileInterceptor('file'))
      @TokenBucket(daily(1, { key: (req) => req.body?.folder, ...order }))
      upload() {}

      @Post('anonymous')
      @UseInterceptors(FileInterceptor('file'))
      @TokenBucket(daily(9, { key: (req) => req.user?.id }))
      anonymous() {}
    }
    const { request } = await startApp({}, { controllers: [Files] });
    const upload = async (path) => {
      const body = new FormData();
      body.set('folder', 'photos');
      return (await request(path, {}, { method: 'POST', body })).status;
    };
    expect(await inTurn(4, (i) => upload(i < 2 ? '/' : '/anonymous'))).toEqual([201, 429, 201, 201]);
    expect(warnings()).toEqual([expect.stringMatching(/Files.upload: "key" cannot read the body .* after all guards/)]);
  },
);

test("a limit on 401s says so if the module's skipIf has moved it behind the guards", async () => {
  const limit = TokenBucket(daily(1, { count: (status) => status === 401 }));
  const { statuses } = await startApp({ skipIf: (req) => req.user?.isAdmin }, route(UseGuards(AuthGuard), limit));
  expect(await statuses(2, '/')).toEqual([401, 401]);
  expect(warnings()).toEqual([expect.stringMatching(/a guard has rejected .* because "skipIf" reads "user"/)]);
});

test('that warning asks "count" only once', async () => {
  const asked: number[] = [];
  const count = (status) => {
    asked.push(status);
    return false;
  };
  const limit = TokenBucket(daily(1, { count }));
  const { statuses } = await startApp({ skipIf: (req) => req.user?.isAdmin }, route(UseGuards(AuthGuard), limit));
  expect(await statuses(3, '/')).toEqual([401, 401, 401]);
  expect([asked, warnings()]).toEqual([[401], []]);
});

describe('a deposit', () => {
  const rejecting = UseGuards({ canActivate: () => Promise.reject(new UnauthorizedException()) });
  const userOrAnonymous = (req) => req.user?.id ?? 'anonymous';

  const basic = { authorization: 'Basic eDp5' };

  test("is kept when a filter turns the guard's rejection into a redirect", async () => {
    const filter = UseFilters({ catch: (error, host) => host.getArgByIndex(1).sendStatus(error.decision ? 429 : 303) });
    const { statuses } = await startApp({}, route(rejecting, filter, TokenBucket(daily(2, { key: userOrAnonymous }))));
    expect(await statuses(3, '/', basic)).toEqual([303, 303, 429]);
  });

  test('shows in a dry run', async () => {
    const limit = TokenBucket(daily(2, { key: userOrAnonymous, dryRun: true }));
    const { statuses, limiter } = await startApp({}, route(rejecting, limit));
    const events = recordEvents(limiter, 'decision');
    expect(await statuses(3, '/', basic)).toEqual([401, 401, 401]);
    expect(events.map(({ allowed }) => allowed)).toEqual([true, true, false]);
  });

  test('is paid for a message, by its key', async () => {
    @Controller()
    class Accounts {
      @MessagePattern('login')
      @applyDecorators(rejecting, TokenBucket(daily(2, { key: ({ name }) => name, planByKey: () => undefined })))
      login() {}
    }
    const transport = await tcpTransport();
    await standalone({}, transport, { controllers: [Accounts] });
    const client = ClientProxyFactory.create(transport);
    cleanUp(() => client.close());
    const isLimited = (data) => lastValueFrom(client.send('login', data)).catch(({ code }) => code === 'RATE_LIMITED');
    expect(await inTurn(3, () => isLimited({ name: 'ann', password: 'x' }))).toEqual([false, false, true]);
    expect([await isLimited({ name: 'ann', token: 'x' }), await isLimited({ name: 'bob', password: 'x' })]).toEqual([
      false,
      false,
    ]);
  });

  test('is paid for a gRPC call with Basic authorization', async () => {
    @Controller()
    class Shop {
      @GrpcMethod() @rejecting @TokenBucket(daily(2, { key: userOrAnonymous })) unary() {}
    }
    const transport = await grpcTransport();
    await standalone({}, transport, { controllers: [Shop] });
    const call = grpcClient(transport);
    const isLimited = async (authorization) => (await call('Unary', ['a'], { headers: { authorization } })).code === 8;
    expect(await inTurn(4, (i) => isLimited(i < 3 ? 'Basic eDp5' : 'Bearer x'))).toEqual([false, false, true, false]);
  });

  test.each(ADAPTERS)('is paid for a handshake on %s that has a password in its query', async (kind, Adapter) => {
    let checked = 0;
    @WebSocketGateway()
    class Chat {
      @TokenBucket(daily(2, { name: 'sockets', key: userOrAnonymous }))
      handleConnection(client) {
        checked++;
        if (kind === 'ws') client.close();
        else client.disconnect();
      }
    }
    const configure = (app) => app.useWebSocketAdapter(new Adapter(app.getHttpServer()));
    const { url } = await startApp({}, { providers: [Chat], configure });
    const connect = async (query) => {
      const client = await connectSocket(kind, `${url}/?${query}`);
      await until(() => client.closed);
    };
    await inTurn(4, () => connect('password=guess'));
    expect(checked).toBe(2);
    await connect('token=stale');
    expect(checked).toBe(3);
  });
});

test('the middleware cannot have perHandler', async () => {
  const { limiter } = await startApp({}, route());
  expect(() => limiter.middleware(tokenBucket({ name: 'a', ...daily(1), perHandler: true }))).toThrow(
    'cannot have "perHandler"',
  );
});
