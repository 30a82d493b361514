import { EventEmitter, on } from 'node:events';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, UseGuards } from '@nestjs/common';
import { Args, Context, GraphQLModule, Query, Resolver, Subscription } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { ClientProxyFactory, EventPattern, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { createClient } from 'graphql-ws';
import { ConcurrencyLimit, concurrencyLimit, ManualClock, Quota } from 'nestjs-buckets';
import { concat, firstValueFrom, NEVER, of } from 'rxjs';
import { WebSocket } from 'ws';
import { cleanUp, inTurn, logs, sharedRedis, startApp } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';
import { gate, watchSlots } from '../support/slots.js';
import { ADAPTERS, connectSocket } from '../support/socket-clients.js';

const redis = sharedRedis();
const slots = concurrencyLimit({ name: 'slots', capacity: 1, key: () => 'k' });
const twiceADay = Quota({ capacity: 2, per: 'day', key: () => 'k', count: 'successes' });
const BUSY = { code: 'RATE_LIMITED', retryAfter: 1 };
const SPENT = { code: 'RATE_LIMITED', retryAfter: 43_200 };

let gates;
/** A message is a text such as "wait in pipe" or "throw in guard". */
async function reach(stage, order) {
  if (order === `wait in ${stage}`) await gates[stage].pass();
  if (order === `throw in ${stage}`) throw new Error(order);
  return order;
}
const pipe = { transform: (order) => reach('pipe', order) };
const guardOf = (read) => ({ canActivate: async (context) => (await reach('guard', read(context.getArgs())), true) });
const THROWS = ['throw in guard', 'throw in pipe', 'throw in handler'];

async function start(parts) {
  gates = { guard: gate(), pipe: gate(), handler: gate(), stream: gate() };
  const clock = new ManualClock(Date.parse('2026-02-27T12:00:00Z'));
  const started = await startApp({ ...redis.options(), clock }, parts);
  return { ...started, clock, slots: watchSlots(started, slots) };
}

/** What is the same on every transport. `ask(name, order)` resolves to 'ok' or to the error. */
function commonTests(connect) {
  test('a slot is held while the handler runs, and is freed once however it ends', async () => {
    const { ask, slots } = await connect();
    const first = ask('work', 'wait in handler');
    await gates.handler.reached();
    expect(await ask('work', 'go')).toMatchObject(BUSY);
    gates.handler.open();
    expect(await first).toBe('ok');
    for (const order of THROWS) {
      await slots.become(0);
      expect(await ask('work', order)).not.toMatchObject(BUSY);
    }
    await slots.become(0);
    expect(slots.counts).toEqual({ taken: 3, released: 3 });
  });

  test('a quota counts successes, and starts again with its period', async () => {
    const { ask, clock } = await connect();
    for (const order of THROWS) await ask('counted', order);
    expect(await inTurn(3, () => ask('counted', 'go'))).toMatchObject(['ok', 'ok', SPENT]);
    clock.advance(43_200_000);
    expect(await ask('counted', 'go')).toBe('ok');
  });
}

@WebSocketGateway()
@UseGuards(guardOf((args) => args[1]))
class Gateway {
  @SubscribeMessage('work')
  @ConcurrencyLimit(slots)
  async work(@MessageBody(pipe) order) {
    return (await reach('handler', order), { event: 'reply', data: 'ok' });
  }

  @SubscribeMessage('counted')
  @twiceADay
  async counted(@MessageBody(pipe) order) {
    return (await reach('handler', order), { event: 'reply', data: 'ok' });
  }

  @SubscribeMessage('stream')
  @ConcurrencyLimit(slots)
  stream() {
    return concat(of({ event: 'reply', data: 'ok' }), NEVER);
  }
}

describe.each(ADAPTERS)('on %s', (kind, Adapter) => {
  async function connect() {
    const configure = (app) => app.useWebSocketAdapter(new Adapter(app.getHttpServer()));
    const app = await start({ providers: [Gateway], configure });
    let closed = 0;
    app.app.getHttpServer().on('connection', (socket) => socket.on('close', () => closed++));
    const join = () => connectSocket(kind, app.url);
    const ask = async (name, order) => {
      const client = await join();
      client.send(name, order);
      // Nest 11 sends none of its own errors on ws, but it logs them.
      if (order.startsWith('throw'))
        return until(() => logs.splice(0).some(({ text }) => text.includes(order))).then(() => ({}));
      return (await client.next()).data;
    };
    return { ...app, join, ask, hasClosed: () => until(() => closed > 0) };
  }

  commonTests(connect);

  test('a stream keeps its slot until the client leaves', async () => {
    const { join, slots } = await connect();
    const client = await join();
    client.send('stream');
    await client.next();
    await slots.stay(1);
    client.close();
    await slots.become(0);
  });

  test.each(['guard', 'pipe', 'handler'])('a client that leaves during a %s leaks nothing', async (stage) => {
    const { join, slots, hasClosed } = await connect();
    const client = await join();
    client.send('work', `wait in ${stage}` as any);
    await gates[stage].reached();
    client.close();
    await hasClosed();
    await slots.stay(stage === 'guard' ? 0 : 1);
    gates[stage].open();
    await until(() => slots.counts.released === 1, 2000);
    await slots.become(0);
  });
});

@Controller()
@UseGuards(guardOf((args) => args[0]))
class Jobs {
  @MessagePattern('work')
  @ConcurrencyLimit(slots)
  async work(@Payload(pipe) order) {
    return (await reach('handler', order), 'ok');
  }

  @MessagePattern('counted')
  @twiceADay
  async counted(@Payload(pipe) order) {
    return (await reach('handler', order), 'ok');
  }

  @EventPattern('happened')
  @ConcurrencyLimit(slots)
  happened() {
    return gates.handler.pass();
  }
}

describe('on a TCP microservice', () => {
  async function connect(prepare = (service) => service) {
    const transport = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } } as const;
    const configure = (app) => {
      prepare(app.connectMicroservice(transport, { deferInitialization: true }));
      return app.startAllMicroservices();
    };
    const app = await start({ controllers: [Jobs], configure });
    const client = ClientProxyFactory.create(transport);
    cleanUp(() => client.close());
    return { ...app, client, ask: (name, order) => firstValueFrom(client.send(name, order)).catch((error) => error) };
  }

  commonTests(connect);

  test('events wait for a slot, and none is lost', async () => {
    const { client, slots } = await connect();
    for (let i = 0; i < 4; i++) client.emit('happened', 'go');
    await gates.handler.reached();
    await slots.stay(1);
    expect(gates.handler.arrived).toBe(1);
    gates.handler.open();
    await gates.handler.reached(4);
    await slots.become(0);
  });

  test("if the microservice's own global interceptor answers, the slot is freed", async () => {
    const { ask, slots } = await connect((service) => service.useGlobalInterceptors({ intercept: () => of('cached') }));
    expect(await ask('work', 'go')).toBe('cached');
    await slots.stay(0);
  });
});

const typeDefs = `
  type Query { work(order: String): String, counted(order: String): String }
  type Subscription { ticks(order: String): Int, news: Int }
`;

@Resolver()
@UseGuards(guardOf((args) => args[1].order))
class Root {
  @Query('work')
  @ConcurrencyLimit(slots)
  async work(@Args('order', pipe) order) {
    return (await reach('handler', order), 'ok');
  }

  @Query('counted')
  @twiceADay
  async counted(@Args('order', pipe) order) {
    return (await reach('handler', order), 'ok');
  }

  /** As apps write it: from a publisher, and through a filter. */
  @Subscription('news', { filter: () => true })
  @ConcurrencyLimit(slots)
  news(@Context('pubsub') pubsub) {
    gates.stream.pass();
    return pubsub ? pubsub.subscribe('news') : on(new EventEmitter(), 'news');
  }

  @Subscription('ticks')
  @ConcurrencyLimit(slots)
  async ticks(@Args('order', pipe) order) {
    await reach('handler', order);
    return (async function* () {
      yield { ticks: 1 };
      await gates.stream.pass();
      await reach('stream', order);
    })();
  }
}

describe.each([
  ['Apollo', 'express', { driver: ApolloDriver, subscriptions: { 'graphql-ws': true } }],
  ['Mercurius', 'fastify', { driver: MercuriusDriver, subscription: true }],
])('on %s', (_, platform, driver) => {
  async function connect() {
    const imports = [GraphQLModule.forRoot<any>({ typeDefs, ...driver })];
    const app = await start({ platform, imports, providers: [Root] });
    let closed = 0;
    app.app.getHttpServer().on('connection', (socket) => socket.on('close', () => closed++));
    const ask = async (name, order) => {
      const init = { method: 'POST', body: JSON.stringify({ query: `{ ${name}(order: "${order}") }` }) };
      const { body } = await app.request('/graphql', { 'content-type': 'application/json' }, init);
      return body.errors ? (body.errors[0].extensions ?? {}) : body.data[name];
    };
    const url = `${app.url.replace('http', 'ws')}/graphql`;
    const client = createClient({ url, webSocketImpl: WebSocket, retryAttempts: 0, lazy: false, onNonLazyError() {} });
    cleanUp(() => client.dispose());
    await new Promise((resolve) => client.on('connected', resolve));
    const subscribe = (order) => {
      const got: any[] = [];
      const sink = { next: (value) => got.push(value), error: (error) => got.push({ errors: error }), complete() {} };
      const stop = client.subscribe({ query: `subscription { ticks(order: "${order}") }` }, sink);
      return { stop, first: () => until(() => got[0]) };
    };
    return { ...app, ask, client, subscribe, hasClosed: () => until(() => closed > 0) };
  }

  commonTests(connect);

  test.each(['ends', 'fails', 'is stopped', 'loses its socket'])(
    'a subscription has its slot until it %s',
    async (way) => {
      const { subscribe, slots, client } = await connect();
      const subscription = subscribe(way === 'fails' ? 'throw in stream' : 'go');
      expect(await subscription.first()).toEqual({ data: { ticks: 1 } });
      await slots.stay(1);
      if (way === 'is stopped') subscription.stop();
      else if (way === 'loses its socket') await client.dispose();
      else gates.stream.open();
      await slots.become(0);
      await slots.stay(0);
      expect(slots.counts).toEqual({ taken: 1, released: 1 });
    },
  );

  test.each(['guard', 'handler'])('a subscriber that leaves during a %s leaks nothing', async (stage) => {
    const { subscribe, slots, client, hasClosed } = await connect();
    subscribe(`wait in ${stage}`);
    await gates[stage].reached();
    await client.dispose();
    await hasClosed();
    gates[stage].open();
    await until(() => slots.counts.released === 1, 2000);
    await slots.become(0);
  });

  test('a filtered subscription that gets no news frees its slot when it is stopped', async () => {
    const { client, slots } = await connect();
    const stop = client.subscribe({ query: 'subscription { news }' }, { next() {}, error() {}, complete() {} });
    await gates.stream.reached();
    await slots.stay(1);
    stop();
    await slots.become(0);
  });

  test('a subscription that is stopped before it has started leaks nothing', async () => {
    const { subscribe, slots } = await connect();
    const { stop } = subscribe('wait in handler');
    await gates.handler.reached();
    stop();
    expect(JSON.stringify(await subscribe('go').first())).toMatch('Too Many Requests');
    gates.handler.open();
    await slots.become(0);
  });
});
