import { describe, expect, test } from '@jest/globals';
import { applyDecorators } from '@nestjs/common';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { ConcurrencyLimit, concurrencyLimit, LeakyBucket, ManualClock, Quota, TokenBucket } from 'nestjs-buckets';
import { daily } from '../support/app-parts.js';
import { inTurn, ourLogs, settled, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { gate, watchSlots } from '../support/slots.js';
import { ADAPTERS, connectSocket } from '../support/socket-clients.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const sockets = concurrencyLimit({ name: 'sockets', capacity: 2, key: () => 'k', beforeGuards: true });

describe.each(ADAPTERS)('a limit on handleConnection, on %s', (kind, Adapter) => {
  async function start(...limits) {
    const seen = { connected: 0, disconnected: 0, messages: 0, closed: 0 };
    @WebSocketGateway()
    class Chat {
      @applyDecorators(...limits)
      async handleConnection(client, request) {
        seen.connected++;
        const { user } = (client.handshake ?? request).headers;
        await new Promise(setImmediate);
        if (user === 'stranger') return client.handshake ? client.disconnect() : client.close();
        client.user = { id: user };
        if (client.data) client.data.id = user;
      }

      handleDisconnect() {
        seen.disconnected++;
      }

      @SubscribeMessage('say')
      say() {
        seen.messages++;
        return { event: 'reply', data: 'ok' };
      }
    }
    const clock = new ManualClock(Date.parse('2026-02-27T12:00:00Z'));
    const configure = (app) => app.useWebSocketAdapter(new Adapter(app.getHttpServer()));
    const app = await startApp({ ...redis.options(), clock }, { providers: [Chat], configure });
    app.app.getHttpServer().on('connection', (socket) => socket.on('close', () => seen.closed++));
    /** Connects, and sends a message at once. */
    const join = async (user = 'ann', headers = {}) => {
      const client = await connectSocket(kind, app.url, { user, ...headers });
      client.send('say');
      return client;
    };
    const answer = async (user?, headers?) => {
      const client = await join(user, headers);
      const { data } = await until(() => client.inbox[0] ?? (client.closed && { data: 'closed' }));
      return data.retryAfter ?? data.code ?? data;
    };
    return { ...app, clock, seen, join, answer };
  }

  test('a slot is held until the socket closes. A refused client is told, closed and never served', async () => {
    const app = await start(ConcurrencyLimit(sockets));
    const slots = watchSlots(app, sockets);
    const [first] = await inTurn(2, async () => {
      const client = await app.join();
      return (await client.next(), client);
    });
    const refused = await app.join();
    expect(await until(() => refused.closed)).toBe(kind === 'ws' ? 1013 : 'io server disconnect');
    expect(refused.inbox).toEqual([
      {
        event: 'exception',
        data: { status: 'error', message: 'Too Many Requests', code: 'RATE_LIMITED', retryAfter: 1 },
      },
    ]);
    await until(() => app.seen.closed === 1);
    await slots.stay(2);
    // The gateway never heard of that client, so it is not told that it left.
    expect(app.seen).toMatchObject({ connected: 2, disconnected: 0, messages: 2 });
    first.close();
    await slots.become(1);
    expect([await app.answer(), app.seen.disconnected]).toEqual(['ok', 1]);
  });

  test.each([
    ['a token bucket', TokenBucket(daily(2)), 86_400],
    ['a quota', Quota({ capacity: 2, per: 'day' }), 43_200],
  ])('%s counts connections, and not messages', async (_, limit, retryAfter) => {
    const { answer, clock } = await start(limit);
    expect(await inTurn(3, () => answer())).toEqual(['ok', 'ok', retryAfter]);
    clock.advance(retryAfter * 1000);
    expect(await answer()).toBe('ok');
  });

  test('a leaky bucket holds connections and their messages. One that leaves meanwhile is never seen', async () => {
    const { app, join, answer, clock, seen } = await start(LeakyBucket({ capacity: 5, rate: 1 }));
    const pass = timeKeeper(clock, app);
    await answer();
    const [held, leaving] = [await join(), await join()];
    await pass(900, 300);
    leaving.close();
    await until(() => seen.closed === 1);
    expect(seen.connected).toBe(1);
    await pass(3000, 500);
    expect((await held.next()).data).toBe('ok');
    expect(seen).toMatchObject({ connected: 2, disconnected: 0, messages: 2 });
  });

  test('a client that leaves while it is checked keeps no slot, and the gateway sees both its ends or neither', async () => {
    const lookUp = gate();
    const app = await start(ConcurrencyLimit({ ...sockets, cost: () => lookUp.pass().then(() => 1) }));
    const slots = watchSlots(app, sockets);
    const client = await app.join();
    await lookUp.reached();
    client.close();
    // A ws socket is paused during the check, so the server learns of the hang-up only afterwards.
    if (kind !== 'ws') await until(() => app.seen.closed === 1);
    lookUp.open();
    await until(() => slots.counts.released === 1);
    await slots.stay(0);
    const times = kind === 'ws' ? 1 : 0;
    expect(app.seen).toMatchObject({ connected: times, disconnected: times, messages: times });
  });

  test.each([
    ['client.user.id', (client) => client.user.id],
    ['a fallback', (client) => client.user?.id ?? 'anonymous'],
    ['client.data on socket.io', (client) => (client.data ? client.data.id : client.user?.id)],
  ])('the key may be what handleConnection sets: %s', async (_, key) => {
    const app = await start(ConcurrencyLimit({ ...sockets, capacity: 1, key, beforeGuards: false }));
    const answers = await inTurn(4, (i) => app.answer(['ann', 'bob', 'ann', 'stranger'][i]));
    expect(answers).toEqual(['ok', 'ok', 1, 'closed']);
    await until(() => app.seen.disconnected === 2);
    expect(app.seen).toMatchObject({ connected: 4, messages: 2 });
    expect(ourLogs()).toEqual([]);
  });

  test.each([
    ['Basic YTpi', [86_400, 86_400], 2],
    ['Bearer expired', ['closed', 'closed'], 4],
  ])('clients with %s that handleConnection turns away then get %j', async (authorization, last, connected) => {
    const { answer, seen } = await start(TokenBucket(daily(2, { key: (client) => client.user?.id ?? 'all' })));
    expect(await inTurn(4, () => answer('stranger', { authorization }))).toEqual(['closed', 'closed', ...last]);
    expect(seen.connected).toBe(connected);
  });

  test("count: 'failures' counts only the clients that handleConnection turns away", async () => {
    const { answer, join } = await start(TokenBucket(daily(2, { count: 'failures' })));
    expect(await inTurn(3, () => answer())).toEqual(['ok', 'ok', 'ok']);
    await inTurn(2, () => join('stranger').then((client) => until(() => client.closed)));
    expect(await answer()).toBe(86_400);
  });

  test('a callback that throws closes the socket, and is logged', async () => {
    const { answer, seen } = await start(ConcurrencyLimit({ ...sockets, key: (client) => client.nobody.id }));
    expect([await answer(), seen.messages]).toEqual(['closed', 0]);
    expect(ourLogs()).toMatchObject([{ level: 'error', text: expect.stringContaining('Chat.handleConnection') }]);
  });
});

test.each([
  ['the address', undefined],
  ['the user', (client) => client.user?.id],
])('a message that is checked by %s is handled before handleDisconnect', async (_, key) => {
  const seen: string[] = [];
  const store = gate();
  @WebSocketGateway()
  class Chat {
    @SubscribeMessage('join')
    @TokenBucket(
      daily(9, { key, afterGuards: key !== undefined, beforeGuards: !key, cost: () => store.pass().then(() => 1) }),
    )
    join() {
      seen.push('join');
    }

    handleDisconnect() {
      seen.push('disconnect');
    }
  }
  const [, Adapter] = ADAPTERS.find(([kind]) => kind === 'ws')!;
  const configure = (app) => app.useWebSocketAdapter(new Adapter(app.getHttpServer()));
  const { app, url } = await startApp(redis.options(), { providers: [Chat], configure });
  const closed = new Promise((resolve) =>
    app.getHttpServer().on('connection', (socket) => socket.on('close', resolve)),
  );
  const client = await connectSocket('ws', url);
  client.send('join');
  client.close();
  await closed;
  await inTurn(3, settled);
  store.open();
  await until(() => seen.length === 2);
  expect(seen).toEqual(['join', 'disconnect']);
});
