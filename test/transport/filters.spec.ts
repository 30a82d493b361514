import { once } from 'node:events';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { applyDecorators, Catch, Controller, Get, UseFilters } from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, EventPattern, GrpcMethod, MessagePattern } from '@nestjs/microservices';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimitException, TokenBucket } from 'nestjs-buckets';
import { firstValueFrom, of } from 'rxjs';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { daily } from '../support/app-parts.js';
import { cleanUp, logs, startApp } from '../support/harness.js';
import {
  grpcClient,
  grpcTransport,
  hybridApp,
  inheritingApp,
  standalone,
  tcpTransport,
} from '../support/microservices.js';
import { until } from '../support/net.mjs';

type Level = 'method' | 'class' | 'global' | 'no';
const CAUGHT = 'caught';

/** Starts an app around `Host`, calls its handler once, and resolves to the answer. */
type Call = (Host, providers) => Promise<unknown>;

const overHttp =
  (platform): Call =>
  async (Host, providers) =>
    (await (await startApp({}, { platform, controllers: [Host], providers })).request('/')).body;

const overGraphql: Call = async (Host, providers) => {
  const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs: 'type Query { ask: String }' })];
  const { request } = await startApp({}, { imports, providers: [Host, ...providers] });
  const init = { method: 'POST', body: JSON.stringify({ query: '{ ask }' }) };
  const { body } = await request('/graphql', { 'content-type': 'application/json' }, init);
  return body.data.ask ?? body.errors[0].extensions;
};

async function startGateway(Host, providers, Adapter) {
  const configure = (app) => app.useWebSocketAdapter(new Adapter(app.getHttpServer()));
  return (await startApp({}, { providers: [Host, ...providers], configure })).url;
}

const overSocketIo: Call = async (Host, providers) => {
  const socket = io(await startGateway(Host, providers, IoAdapter), { transports: ['websocket'], forceNew: true });
  cleanUp(() => socket.close());
  return new Promise((resolve) => socket.on('exception', resolve).emit('ask', {}));
};

const overWs: Call = async (Host, providers) => {
  const socket = new WebSocket((await startGateway(Host, providers, WsAdapter)).replace('http', 'ws'));
  cleanUp(() => socket.terminate());
  await once(socket, 'open');
  socket.send(JSON.stringify({ event: 'ask', data: {} }));
  return JSON.parse(String((await once(socket, 'message'))[0])).data;
};

async function tcpClient(startServer, Host, providers) {
  const transport = await tcpTransport();
  await startServer({}, transport, { controllers: [Host], providers });
  const client = ClientProxyFactory.create(transport);
  cleanUp(() => client.close());
  return client;
}

const overTcp =
  (startServer): Call =>
  async (Host, providers) =>
    firstValueFrom((await tcpClient(startServer, Host, providers)).send('ask', {})).catch((error) => error);

const overGrpc =
  (startServer): Call =>
  async (Host, providers) => {
    const transport = await grpcTransport();
    await startServer({}, transport, { controllers: [Host], providers });
    const { replies, ...status } = await grpcClient(transport)('Unary');
    return replies[0] ?? status;
  };

const answers = {
  http: (host) => void host.switchToHttp().getResponse().status(429).send(CAUGHT),
  graphql: () => CAUGHT,
  socketIo: (host) => void host.getArgByIndex(0).emit('exception', CAUGHT),
  ws: (host) => void host.getArgByIndex(0).send(JSON.stringify({ data: CAUGHT })),
  rpc: () => of(CAUGHT),
  grpc: () => of({ text: CAUGHT }),
};

/** A class with one handler that is refused, and a filter at `level`. `caught` lists what the filter was given. */
function build([onClass, onMethod], answer, level: Level, thrower: string, more = {}) {
  const caught: unknown[] = [];

  @Catch(RateLimitException)
  class Filter {
    catch(error, host) {
      caught.push(error.decision.reason);
      return answer(host);
    }
  }

  const filterAt = (wanted) => (level === wanted ? [UseFilters(Filter)] : []);
  const limits = thrower === 'the guard' ? [TokenBucket(daily(1, { cost: () => 2, ...more }))] : [];

  @applyDecorators(onClass, ...filterAt('class'))
  class Host {
    @applyDecorators(...limits, ...filterAt('method'), onMethod)
    ask() {
      throw new RateLimitException({ reason: 'too-costly', retryAfterMs: Infinity } as any);
    }
  }

  return { Host, caught, providers: level === 'global' ? [{ provide: APP_FILTER, useClass: Filter }] : [] };
}

const LIMITED = { code: 'RATE_LIMITED' };
const EXHAUSTED = { code: 8, pushback: '-1' };
const http = [Controller(), Get()];
const gateway = [WebSocketGateway(), SubscribeMessage('ask')];
const message = [Controller(), MessagePattern('ask')];
const unary = [Controller(), GrpcMethod('Shop', 'Unary')];

// Nest does not run global filters for gateways, nor in a hybrid app without `inheritAppConfig`.
describe.each<[string, any, any, Call, object, boolean]>([
  ['Express', http, answers.http, overHttp('express'), { statusCode: 429 }, true],
  ['Fastify', http, answers.http, overHttp('fastify'), { statusCode: 429 }, true],
  ['GraphQL', [Resolver(), Query('ask')], answers.graphql, overGraphql, LIMITED, true],
  ['socket.io', gateway, answers.socketIo, overSocketIo, LIMITED, false],
  ['ws', gateway, answers.ws, overWs, LIMITED, false],
  ['a microservice', message, answers.rpc, overTcp(standalone), LIMITED, true],
  ['a hybrid app', message, answers.rpc, overTcp(hybridApp), LIMITED, false],
  ['a hybrid app that inherits', message, answers.rpc, overTcp(inheritingApp), LIMITED, true],
  ['gRPC', unary, answers.grpc, overGrpc(standalone), EXHAUSTED, true],
  ['gRPC in a hybrid app', unary, answers.grpc, overGrpc(hybridApp), EXHAUSTED, false],
])('on %s', (_, decorators, answer, call, usualRefusal, hasGlobalFilters) => {
  describe.each(['the guard', 'the app'])('what %s throws', (thrower) => {
    test.each<Level>(['method', 'class', 'global', 'no'])('is answered with %s filter', async (level) => {
      const { Host, caught, providers } = build(decorators, answer, level, thrower);
      const isCaught = level === 'global' ? hasGlobalFilters : level !== 'no';
      expect(await call(Host, providers)).toEqual(isCaught ? CAUGHT : expect.objectContaining(usualRefusal));
      expect(caught).toEqual(isCaught ? ['too-costly'] : []);
      expect(logs.filter(({ level }) => level === 'error')).toEqual([]);
    });
  });
});

describe.each(['the guard', 'the app'])('for an event, what %s throws', (thrower) => {
  const event: any = [Controller(), EventPattern('ask')];

  test.each<Level>(['method', 'class', 'global'])('reaches a %s filter', async (level) => {
    const { Host, caught, providers } = build(event, answers.rpc, level, thrower, { whenLimited: 'drop' });
    (await tcpClient(standalone, Host, providers)).emit('ask', {});
    await until(() => caught.length > 0);
    expect(caught).toEqual(['too-costly']);
  });
});
