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
import { RateLimitException, RateLimitService, RateLimitUsage, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { firstValueFrom } from 'rxjs';
import { daily } from '../support/app-parts.js';
import { cleanUp, compile, inTurn, recordEvents, sharedRedis, startApp } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';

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

const hybrid = (hybridOptions) => async (options, transport) => {
  const configure = (app) => (app.connectMicroservice(transport, hybridOptions), app.startAllMicroservices());
  return (await startApp(options, { controllers: [Jobs], configure })).app;
};

async function standalone(options, transport) {
  const app = (await compile(options, { controllers: [Jobs] })).createNestMicroservice(transport);
  cleanUp(() => app.close());
  await app.listen();
  return app;
}

describe.each([
  ['a microservice', standalone],
  ['a hybrid app', hybrid({})],
  ['a hybrid app with inheritAppConfig', hybrid({ inheritAppConfig: true })],
])('in %s', (_, startServer) => {
  async function start() {
    const transport = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } } as const;
    const app = await startServer(
      { ...redis.options(), limits: [tokenBucket({ name: 'app', ...daily(1) })] },
      transport,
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
