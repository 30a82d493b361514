import { once } from 'node:events';
import { describe, expect, test } from '@jest/globals';
import { Catch, UseFilters, UseGuards } from '@nestjs/common';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import {
  BaseWsExceptionFilter,
  MessageBody,
  SubscribeMessage,
  WebSocketGateway,
  WsException,
} from '@nestjs/websockets';
import { LeakyBucket, ManualClock, RateLimitUsage, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { daily } from '../support/app-parts.js';
import { cleanUp, inTurn, logs, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';

const redis = sharedRedis();
const REFUSAL = {
  event: 'exception',
  data: { status: 'error', message: 'Too Many Requests', code: 'RATE_LIMITED', retryAfter: 86_400 },
};
const OK = { event: 'reply', data: 'ok' };
const metered = tokenBucket({ name: 'metered', key: () => 'k', ...daily(100, { cost: 10 }) });

const auth = {
  canActivate(context) {
    const [client, user] = context.getArgs();
    client.user = user;
    return user !== 'stranger';
  },
};

/** Nest 11 reports its own exceptions with `client.emit`, which sends nothing on ws. Refusals do not come this way. */
@Catch(WsException)
class SendExceptions extends BaseWsExceptionFilter {
  handleError(client, exception, cause) {
    const emit = (event, data) => client.send(JSON.stringify({ event, data }));
    super.handleError(client.handshake ? client : { emit }, exception, cause);
  }
}

@WebSocketGateway()
@UseFilters(new SendExceptions())
@UseGuards(auth)
class Chat {
  served = 0;

  @SubscribeMessage('say')
  @TokenBucket(daily(2))
  say() {
    this.served++;
    return OK;
  }

  @SubscribeMessage('mine')
  @TokenBucket(daily(1, { key: (client) => client.user }))
  mine() {
    return OK;
  }

  @SubscribeMessage('free')
  free() {
    return OK;
  }

  @SubscribeMessage('paced')
  @LeakyBucket({ capacity: 5, rate: 1 })
  paced() {
    return this.say();
  }

  @SubscribeMessage('guess')
  @TokenBucket(daily(1, { count: 'failures' }))
  guess(@MessageBody() guess) {
    if (guess !== 'right') throw new WsException('wrong');
    return OK;
  }

  @SubscribeMessage('win')
  @TokenBucket(daily(1, { count: 'successes' }))
  win() {
    return OK;
  }

  @SubscribeMessage('metered')
  @TokenBucket(metered)
  async metered(@MessageBody() used, @RateLimitUsage('metered') usage) {
    await usage.settle(used);
    return OK;
  }
}

const CLIENTS = {
  async 'socket.io'(url, headers, receive) {
    const socket = io(url, { extraHeaders: headers, transports: ['websocket'], reconnection: false, forceNew: true });
    socket.onAny((event, data) => receive({ event, data }));
    await once(socket as any, 'connect');
    return { send: (event, data) => socket.emit(event, data), close: () => socket.close() };
  },
  async ws(url, headers, receive) {
    const socket = new WebSocket(url, { headers });
    socket.on('message', (text) => receive(JSON.parse(String(text))));
    await once(socket, 'open');
    return { send: (event, data) => socket.send(JSON.stringify({ event, data })), close: () => socket.close() };
  },
};

describe.each([
  ['socket.io', IoAdapter],
  ['ws', WsAdapter],
])('on %s', (name, Adapter) => {
  async function start(options = {}) {
    const clock = new ManualClock();
    const configure = (app) => app.useWebSocketAdapter(new Adapter(app.getHttpServer()));
    const started = await startApp({ ...redis.options(), clock, ...options }, { providers: [Chat], configure });
    const connect = async (headers = {}) => {
      const inbox: any[] = [];
      const client = await CLIENTS[name](started.url, headers, (message) => inbox.push(message));
      cleanUp(client.close);
      const next = () => until(() => inbox.shift());
      return { ...client, next, ask: (event, data = 'ada') => (client.send(event, data), next()) };
    };
    return { ...started, clock, connect, chat: started.app.get(Chat) };
  }

  test.each([true, false])(
    'with globalGuard: %s, a refusal is one exception event, and reconnecting does not help',
    async (globalGuard) => {
      const { connect } = await start({ globalGuard, limits: [tokenBucket({ name: 'app', ...daily(1) })] });
      const { ask } = await connect();
      expect(await inTurn(3, () => ask('say'))).toEqual([OK, OK, REFUSAL]);
      expect(await inTurn(2, () => ask('free'))).toEqual([OK, OK]);
      expect(await (await connect()).ask('say')).toEqual(REFUSAL);
      expect(logs.filter(({ level }) => level === 'error')).toEqual([]);
    },
  );

  test("messages that the gateway's guard rejects count, also with no global guard", async () => {
    const { ask } = await (await start({ globalGuard: false })).connect();
    expect((await inTurn(3, () => ask('say', 'stranger'))).map(({ data }) => data.code)).toEqual([
      undefined,
      undefined,
      'RATE_LIMITED',
    ]);
  });

  test('trustProxy reads the handshake', async () => {
    const { connect } = await start({ trustProxy: 1 });
    const sayFrom = async (address) => (await connect({ 'x-forwarded-for': address })).ask('say');
    expect(await inTurn(4, (i) => sayFrom(`203.0.113.${i < 3 ? 1 : 2}`))).toEqual([OK, OK, REFUSAL, OK]);
  });

  test('req is the client, with what a guard put on it', async () => {
    const { connect } = await start();
    const users = ['ada', 'bob', 'ada'];
    expect(await inTurn(3, async (i) => (await connect()).ask('mine', users[i]))).toEqual([OK, OK, REFUSAL]);
  });

  test('a handler that throws is a failure', async () => {
    const { ask } = await (await start()).connect();
    const replies = await inTurn(4, (i) => ask('guess', ['right', 'right', 'wrong', 'right'][i]));
    expect(replies).toMatchObject([OK, OK, { data: { message: 'wrong', cause: { pattern: 'guess' } } }, REFUSAL]);
  });

  test('a message that a guard rejects is no success', async () => {
    const { ask } = await (await start()).connect();
    await ask('win', 'stranger');
    expect(await inTurn(2, () => ask('win'))).toEqual([OK, REFUSAL]);
  });

  test('messages under way together each settle their own charge', async () => {
    const { connect, limiter } = await start();
    const { send, next } = await connect();
    for (const used of [1, 1, 30]) send('metered', used);
    expect(await inTurn(3, next)).toEqual([OK, OK, OK]);
    expect((await limiter.peek(metered, 'k')).remaining).toBe(68);
  });

  test('a held message is served at its turn, unless its client has left', async () => {
    const { connect, limiter, clock, chat, request } = await start();
    const decisions = recordEvents(limiter, 'decision');
    const [staying, leaving] = [await connect(), await connect()];
    await staying.ask('paced');
    leaving.send('paced');
    await until(() => decisions.length === 2);
    staying.send('paced');
    leaving.close();
    await until(() => decisions.length === 3);
    await request('/nowhere');
    expect(chat.served).toBe(1);
    clock.advance(2000);
    expect([await staying.next(), chat.served]).toEqual([OK, 2]);
  });
});
