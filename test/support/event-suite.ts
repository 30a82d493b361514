import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { applyDecorators, Controller } from '@nestjs/common';
import { ClientProxyFactory, Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { ConcurrencyLimit, LeakyBucket, ManualClock, RateLimitService, TokenBucket } from 'nestjs-buckets';
import { lastValueFrom, timeout } from 'rxjs';
import { daily } from './app-parts.js';
import { cleanUp, logs, ourLogs, recordEvents } from './harness.js';
import { APP_KINDS, standalone } from './microservices.js';
import { until } from './net.mjs';
import { untilWaiting } from './waiting-room.js';
import { timeKeeper } from './waiting.js';

export const upTo = (count, from = 0) => Array.from({ length: count - from }, (_, i) => from + i);
export const warnings = () => ourLogs().flatMap(({ level, text }) => (level === 'warn' ? [text] : []));
export const errors = () => logs.filter(({ level }) => level === 'error');

/** An app with an event handler and a message handler under these decorators, on a manual clock, and its client. */
export async function startConsumer(options, transport, decorators, startServer = standalone) {
  const clock = new ManualClock(0);
  const [event, message] = [randomUUID(), randomUUID()];
  const [handled, times]: number[][] = [[], []];
  const acknowledge = (context) =>
    transport.options.noAck === false && context.getChannelRef().ack(context.getMessage());

  @Controller()
  class Consumer {
    @EventPattern(event)
    @applyDecorators(...decorators)
    async onEvent(@Payload() { id }, @Ctx() context) {
      times.push(clock.now());
      // Real work, so that a shutdown has to wait for it.
      await sleep(5);
      handled.push(id);
      acknowledge(context);
    }

    @MessagePattern(message)
    @applyDecorators(...decorators)
    onMessage(@Ctx() context) {
      acknowledge(context);
      return 'ok';
    }
  }

  const app = await startServer({ ...options, clock }, transport, { controllers: [Consumer] });
  // On Nest 11, the Redis transport throws if the clean-up closes it a second time.
  const close = app.close.bind(app);
  let closing;
  Object.defineProperty(app, 'close', { value: () => (closing ??= close()) });
  // A RabbitMQ client's own `noAck` is about its replies.
  const client = ClientProxyFactory.create({ ...transport, options: { ...transport.options, noAck: true } });
  cleanUp(() => client.close());
  await client.connect();
  return {
    app,
    handled,
    times,
    limiter: app.get(RateLimitService),
    client,
    message,
    pass: timeKeeper(clock, app),
    send: () => lastValueFrom(client.send(message, {}).pipe(timeout(5000))).catch((error) => error),
    async emit(ids, more = {}) {
      for (const id of ids) await lastValueFrom(client.emit(event, { id, ...more }), { defaultValue: undefined });
    },
  };
}

/** What holds on every broker. `backlog` counts the events that a broker with manual acknowledgement has kept. */
export function describeEvents(redis, newTransport, backlog?: (transport) => Promise<number>) {
  describe.each(APP_KINDS.slice(0, 2))('in %s', (_, startServer) => {
    async function start(...decorators) {
      const transport = newTransport();
      return { transport, ...(await startConsumer(redis.options(), transport, decorators, startServer)) };
    }

    test('20 events under a leaky bucket of capacity 5 are all handled, in order and at the rate', async () => {
      const { app, emit, pass, handled, times } = await start(LeakyBucket({ capacity: 5, rate: 10 }));
      await emit(upTo(20));
      await until(() => times.length === 1);
      await untilWaiting(app, 19);
      await pass(1900, 100);
      await until(() => handled.length === 20);
      expect([handled, times, warnings(), errors()]).toEqual([upTo(20), upTo(20).map((i) => i * 100), [], []]);
    });

    test('closing loses none of the events that wait, and logs their count', async () => {
      const { app, emit, handled, transport } = await start(TokenBucket(daily(5)));
      await emit(upTo(20));
      await until(() => handled.length === 5);
      await untilWaiting(app, 15);
      await app.close();
      expect([handled, errors()]).toEqual([upTo(backlog ? 5 : 20), []]);
      expect(warnings()).toEqual([
        'Events could not wait for their rate limit, because the app is closing. ' +
          `Handled at once: ${backlog ? 0 : 15}. Kept for later: ${backlog ? 15 : 0}.`,
      ]);
      if (backlog) await until(async () => (await backlog(transport)) === 15);
    });

    test('closing answers a send() that waits', async () => {
      const { app, send } = await start(LeakyBucket({ capacity: 2, rate: 1 }));
      await send();
      const answer = send();
      await untilWaiting(app, 1);
      await app.close();
      expect(await answer).toMatchObject({ code: 'SERVICE_UNAVAILABLE', retryAfter: 1 });
    });

    test("whenLimited: 'drop' drops what is over the limit, and reports it", async () => {
      const { app, emit, pass, handled, limiter, transport } = await start(
        TokenBucket(daily(2, { whenLimited: 'drop' })),
      );
      const decisions = recordEvents(limiter, 'decision');
      await emit(upTo(20));
      await until(() => decisions.length === 20);
      await pass(86_400_000, Infinity);
      await emit([20]);
      await until(() => handled.length === 3);
      await app.close();
      expect([handled, decisions.filter(({ allowed }) => !allowed).length, errors()]).toEqual([[0, 1, 20], 18, []]);
      if (backlog) expect(await backlog(transport)).toBe(0);
    });
  });

  const start = (...decorators) => startConsumer(redis.options(), newTransport(), decorators);

  test('events wait longer than the default maxWait, and through a block', async () => {
    const limit = { name: 'slow', capacity: 1_000_000, rate: 2, key: () => 'k' };
    const { app, emit, pass, handled, times, limiter } = await start(LeakyBucket(limit));
    await emit(upTo(100));
    await until(() => times.length === 1);
    await untilWaiting(app, 99);
    await limiter.block('slow', 'k', '1m');
    await pass(60_000, 20_000);
    await pass(49_000, 500);
    await until(() => handled.length === 100);
    expect(times).toEqual([0, ...upTo(99).map((i) => 60_000 + i * 500)]);
  });

  test('under a capacity of 0, events wait in order until the pause ends', async () => {
    const { emit, handled, limiter, pass } = await start(TokenBucket(daily(5, { name: 'paused' })));
    const decisions = recordEvents(limiter, 'decision');
    await limiter.override('paused', { capacity: 0 });
    await emit(upTo(3));
    await until(() => decisions.length === 3);
    await pass(30_000, 1000);
    expect(handled).toEqual([]);
    await limiter.clearOverride('paused');
    await until(() => handled.length === 3);
    expect(handled).toEqual(upTo(3));
  });

  test('events wait for a slot', async () => {
    const { emit, handled } = await start(ConcurrencyLimit({ capacity: 1 }));
    await emit(upTo(10));
    await until(() => handled.length === 10);
    expect([handled, warnings()]).toEqual([upTo(10), []]);
  });

  test('an event whose cost can never fit, or is no number, is still limited', async () => {
    const limit = TokenBucket({ capacity: 5, rate: 1, cost: ({ cost }) => cost });
    const { app, emit, handled, times, pass } = await start(limit);
    await emit([0], { cost: 'many' });
    await until(() => handled.length === 1);
    await emit([1], { cost: 6 });
    await untilWaiting(app, 1);
    await pass(1000, 500);
    await until(() => handled.length === 2);
    expect(times).toEqual([0, 1000]);
  });
}
