import { describe, expect, test } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import {
  ClientProxyFactory,
  EventPattern,
  MessagePattern,
  Payload,
  RpcException,
  Transport,
} from '@nestjs/microservices';
import {
  LeakyBucket,
  ManualClock,
  RateLimitException,
  RateLimitService,
  RateLimitUsage,
  TokenBucket,
  tokenBucket,
} from 'nestjs-buckets';
import { firstValueFrom } from 'rxjs';
import { Limiter } from '../../lib/limiter/limiter.js';
import { daily } from '../support/app-parts.js';
import { cleanUp, inTurn, ownRedis, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { describeEvents, startConsumer, upTo, warnings } from '../support/event-suite.js';
import { APP_KINDS, hybridApp, tcpTransport } from '../support/microservices.js';
import { until } from '../support/net.mjs';
import { untilWaiting } from '../support/waiting-room.js';
import { timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const REFUSAL = { status: 'error', message: 'Too Many Requests', code: 'RATE_LIMITED', retryAfter: 86_400 };
const metered = tokenBucket({ name: 'metered', key: (payload) => payload.tenant, ...daily(100, { cost: 10 }) });

@Controller()
class Jobs {
  handled = 0;

  @Get()
  @MessagePattern('run')
  @TokenBucket(daily(2))
  run() {
    return 'ok';
  }

  @MessagePattern('free')
  free() {
    return 'ok';
  }

  @MessagePattern('metered')
  @TokenBucket({ ...metered, count: 'successes' })
  async metered(@Payload() { used }, @RateLimitUsage('metered') usage) {
    if (!used) throw new RpcException('nothing to do');
    return (await usage.settle(used)).remaining;
  }

  @MessagePattern('outbound')
  outbound() {
    throw new RateLimitException({ retryAfterMs: 86_400_000 } as any);
  }

  @EventPattern('happened')
  @TokenBucket(daily(1, { whenLimited: 'drop' }))
  happened() {
    this.handled++;
  }
}

describe.each(APP_KINDS)('in %s', (_, startServer) => {
  async function start() {
    const transport = await tcpTransport();
    const app = await startServer(
      { ...redis.options(), limits: [tokenBucket({ name: 'app', ...daily(1) })] },
      transport,
      { controllers: [Jobs] },
    );
    const client = ClientProxyFactory.create(transport);
    cleanUp(() => client.close());
    const send = (pattern, payload: any = {}) => firstValueFrom(client.send(pattern, payload)).catch((error) => error);
    return { app, client, send };
  }

  test('a handler with no key has one bucket, and app-wide limits do not apply', async () => {
    const { send } = await start();
    expect(await inTurn(3, (i) => send('run', i))).toEqual(['ok', 'ok', REFUSAL]);
    expect(await inTurn(2, () => send('free'))).toEqual(['ok', 'ok']);
  });

  test('req is the payload, and charges are settled or given back', async () => {
    const { send } = await start();
    const payloads = [
      { tenant: 'a', used: 30 },
      { tenant: 'a' },
      { tenant: 'a', used: 1 },
      { tenant: 'b', used: 5 },
      { tenant: {} },
    ];
    expect(await inTurn(5, (i) => send('metered', payloads[i]))).toMatchObject([
      70,
      { message: 'nothing to do' },
      69,
      95,
      { code: 'BAD_REQUEST' },
    ]);
  });

  test("a RateLimitException from the app's own code is a refusal", async () => {
    expect(await (await start()).send('outbound')).toEqual(REFUSAL);
  });

  test('with whenLimited: drop, a refused event is dropped', async () => {
    const { app, client, send } = await start();
    const decisions = recordEvents(app.get(RateLimitService), 'decision');
    for (let i = 0; i < 3; i++) client.emit('happened', {});
    await until(() => decisions.length === 3);
    expect([await send('free'), app.get(Jobs).handled]).toEqual(['ok', 1]);
  });
});

test('a handler that is also an HTTP route refuses there with a 429', async () => {
  expect(await (await startApp(redis.options(), { controllers: [Jobs] })).statuses(3, '/')).toEqual([200, 200, 429]);
});

// test/brokers runs the same on NATS and RabbitMQ.
describe('on the Redis transport', () => {
  describeEvents(redis, () => ({
    transport: Transport.REDIS,
    options: { host: '127.0.0.1', port: redis.server.port },
  }));
});

test('a microservice that closes by itself does not end waiting in the rest of the app', async () => {
  const clock = new ManualClock(0);
  const app = await hybridApp({ clock }, await tcpTransport(), { controllers: [Jobs] });
  // As a RabbitMQ server does when it gives up connecting.
  await app.getMicroservices()[0].serverInstance.close();
  const acquire = () => app.get(RateLimitService).acquire(tokenBucket({ name: 'a', capacity: 1, rate: 1 }), 'k');
  await acquire();
  const [second] = await Promise.all([acquire(), timeKeeper(clock, app)(1000, 500)]);
  expect(second.delayMs).toBe(1000);
});

describe('events', () => {
  const start = async (options, ...decorators) => startConsumer(options, await tcpTransport(), decorators);

  test('that find the queue full wait outside it, and are handled at once only at a shutdown', async () => {
    const { app, emit, handled, limiter } = await start({}, TokenBucket(daily(1)));
    Object.assign(app.get(Limiter).queue, { maxWaiting: 2 });
    const decisions = recordEvents(limiter, 'decision');
    await emit([0]);
    await until(() => handled.length === 1);
    await emit(upTo(6, 1));
    await until(() => decisions.length === 4);
    expect(handled).toEqual([0]);
    await app.close();
    expect(handled.sort()).toEqual(upTo(6));
    expect(warnings()).toEqual([
      expect.stringMatching(/too many are waiting\. Handled at once: 0\. Kept for later: 3\./),
      expect.stringMatching(/the app is closing\. Handled at once: 5\./),
    ]);
  });

  test("that a leaky bucket with whenLimited: 'drop' has admitted are not dropped at shutdown", async () => {
    const { app, emit, handled, limiter } = await start(
      {},
      LeakyBucket(daily(3, { whenLimited: 'drop', maxWait: '9d' })),
    );
    const decisions = recordEvents(limiter, 'decision');
    await emit(upTo(5));
    await until(() => decisions.length === 5 && handled.length === 1);
    await app.close();
    expect(handled).toEqual(upTo(3));
  });

  test("under onOutage: 'deny', wait until Redis is back, unless they may be dropped", async () => {
    const server = await ownRedis();
    const mayDrop = TokenBucket(daily(5, { name: 'a', whenLimited: 'drop', skipIf: ({ id }) => id !== 0 }));
    const mustWait = TokenBucket(daily(5, { name: 'b', skipIf: ({ id }) => id === 0 }));
    const { app, emit, handled, limiter, pass } = await start(
      { redis: server.url, onOutage: 'deny' },
      mayDrop,
      mustWait,
    );
    await server.kill();
    await until(async () => (await limiter.peek('a', 'k')).degraded);
    await emit(upTo(3));
    await untilWaiting(app, 2);
    await pass(3000, 1000);
    expect(handled).toEqual([]);
    await server.launch();
    await until(async () => (await pass(1000, 1000), handled.length === 2));
    expect(handled).toEqual([1, 2]);
  });
});
