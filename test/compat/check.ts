// Copied into each app, and compiled there under `strict` against the installed package's own types.
import 'reflect-metadata';
import { deepStrictEqual } from 'node:assert';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { WsAdapter } from '@nestjs/platform-ws';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { Redis } from 'ioredis';
import { RateLimitModule, RateLimitUsage, TokenBucket, withRateLimitResponses } from 'nestjs-buckets';
import { RateLimitDashboardModule } from 'nestjs-buckets/dashboard';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';

const oneADay = { capacity: 1, rate: 1, per: '1d' };

@Controller()
class Route {
  @Get()
  @TokenBucket({ ...oneADay, key: (req) => req.user?.id })
  route(): void {}
}

@WebSocketGateway()
class Gateway {
  @SubscribeMessage('say')
  @TokenBucket(oneADay)
  say(@RateLimitUsage() usage: RateLimitUsage): object {
    return { event: 'said', data: { remaining: usage.decision.remaining } };
  }
}

/** Limits a route and a WebSocket message through Redis. */
export async function check(adapter: 'socket.io' | 'ws'): Promise<void> {
  const redis = new Redis(process.env.REDIS_URL!);
  const prefix = randomUUID();
  @Module({
    imports: [
      RateLimitModule.forRoot({ redis, prefix, trustProxy: 1 }),
      RateLimitDashboardModule.register({ guards: [{ canActivate: () => true }] }),
    ],
    controllers: [Route],
    providers: [Gateway],
  })
  class App {}
  const app = await NestFactory.create(App, { logger: ['error', 'warn'] });
  if (adapter === 'ws') app.useWebSocketAdapter(new WsAdapter(app));
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  const say = async (address: string): Promise<[string, object]> => {
    const headers = { 'x-forwarded-for': address };
    if (adapter === 'socket.io') {
      const socket = io(url, { extraHeaders: headers, transports: ['websocket'], forceNew: true }).emit('say');
      return new Promise<[string, object]>((resolve) => socket.onAny((event, data) => resolve([event, data]))).finally(
        () => socket.close(),
      );
    }
    const socket = new WebSocket(url, { headers }).on('open', () => socket.send('{"event":"say"}'));
    const { event, data } = JSON.parse(String((await once(socket, 'message'))[0]));
    socket.close();
    return [event, data];
  };

  try {
    deepStrictEqual([(await fetch(url)).status, (await fetch(url)).status], [200, 429]);
    deepStrictEqual((await (await fetch(`${url}/admin/limits`)).text()).includes('This includes uPlot'), true);
    const said = ['said', { remaining: 0 }];
    const refused = [
      'exception',
      { status: 'error', message: 'Too Many Requests', code: 'RATE_LIMITED', retryAfter: 86_400 },
    ];
    const replies = [await say('203.0.113.1'), await say('203.0.113.1'), await say('203.0.113.2')];
    deepStrictEqual(JSON.stringify(replies), JSON.stringify([said, refused, said]));
    deepStrictEqual((await redis.keys(`${prefix}:{????????????????}*`)).length, 3);
    const document = withRateLimitResponses(app, () =>
      SwaggerModule.createDocument(app, new DocumentBuilder().build()),
    );
    deepStrictEqual(Object.keys(document.paths['/'].get!.responses).join(), '200,429');
  } finally {
    await app.close();
    redis.disconnect();
  }
}
