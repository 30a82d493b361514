import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { ClientProxyFactory, EventPattern, Payload, Transport } from '@nestjs/microservices';
import { RateLimitService, TokenBucket } from 'nestjs-buckets';
import { lastValueFrom } from 'rxjs';
import { daily } from '../support/app-parts.js';
import { cleanUp, compile, recordEvents } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startNats } from './nats.mjs';
import { startRabbit } from './rabbit.mjs';

@Controller()
class Listener {
  handled: string[] = [];

  @EventPattern('happened')
  @TokenBucket(daily(1, { key: (payload) => payload.tenant }))
  happened(@Payload() { tenant }) {
    this.handled.push(tenant);
  }
}

describe.each<[string, () => Promise<any>, (url: string) => any]>([
  ['NATS', startNats, (url) => ({ transport: Transport.NATS, options: { servers: [url] } })],
  ['RabbitMQ', startRabbit, (url) => ({ transport: Transport.RMQ, options: { urls: [url], queue: randomUUID() } })],
])('on %s', (_name, startBroker, transportAt) => {
  let broker;
  beforeAll(async () => {
    broker = await startBroker();
  });
  afterAll(() => broker?.stop());

  async function start() {
    const transport = transportAt(broker.url);
    const app = (await compile({}, { controllers: [Listener] })).createNestMicroservice(transport);
    cleanUp(() => app.close());
    await app.listen();
    const client = ClientProxyFactory.create(transport);
    cleanUp(() => client.close());
    return { app, emit: (pattern, payload) => lastValueFrom(client.emit(pattern, payload)) };
  }

  test('an event reaches its handler, unless it is over the limit', async () => {
    const { app, emit } = await start();
    const decisions = recordEvents(app.get(RateLimitService), 'decision');
    const { handled } = app.get(Listener);
    for (const tenant of ['a', 'a', 'b']) await emit('happened', { tenant });
    await until(() => decisions.length === 3 && handled.includes('b'));
    expect(handled).toEqual(['a', 'b']);
  });
});
