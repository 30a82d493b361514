import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { Catch, UseFilters } from '@nestjs/common';
import { Transport } from '@nestjs/microservices';
import { connect } from 'amqplib';
import { TokenBucket } from 'nestjs-buckets';
import { EMPTY } from 'rxjs';
import { daily } from '../support/app-parts.js';
import { describeEvents, errors, startConsumer, upTo, warnings } from '../support/event-suite.js';
import { inTurn, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { untilWaiting } from '../support/waiting-room.js';
import { sharedBroker } from './shared-broker.js';
import { startMosquitto } from './mosquitto.mjs';
import { startNats } from './nats.mjs';
import { startRabbit } from './rabbit.mjs';

const redis = sharedRedis();

describe('on NATS', () => {
  const nats = sharedBroker(startNats);
  describeEvents(redis, () => ({ transport: Transport.NATS, options: { servers: [nats.url] } }));
});

describe('on MQTT', () => {
  const mqtt = sharedBroker(startMosquitto);
  describeEvents(redis, () => ({ transport: Transport.MQTT, options: { url: mqtt.url } }));
});

describe('on RabbitMQ', () => {
  const rabbit = sharedBroker(startRabbit);
  const queue = (more = {}) => ({
    transport: Transport.RMQ,
    options: { urls: [rabbit.url], queue: randomUUID(), ...more },
  });

  async function backlog({ options }) {
    const connection = await connect(rabbit.url);
    const { messageCount } = await (await connection.createChannel()).checkQueue(options.queue);
    await connection.close();
    return messageCount;
  }

  describe('with automatic acknowledgement', () => describeEvents(redis, queue));

  describe('with manual acknowledgement', () => {
    const manual = (prefetchCount = 0) => queue({ noAck: false, prefetchCount });
    describeEvents(redis, manual, backlog);

    test('no more events wait than the prefetch, and the consumer never stalls', async () => {
      const transport = manual(5);
      const limit = TokenBucket({ capacity: 2, rate: 5 });
      const { app, emit, pass, handled, times } = await startConsumer(redis.options(), transport, [limit]);
      await emit(upTo(20));
      for (let done = 2; done < 20; done++) {
        await until(() => handled.length === done);
        await untilWaiting(app, Math.min(5, 20 - done));
        await pass(200, 200);
      }
      await until(() => handled.length === 20);
      expect([handled, times]).toEqual([upTo(20), [0, ...upTo(19).map((i) => i * 200)]]);
    });

    test('a cost that can never fit does not stall the queue behind it', async () => {
      const limit = TokenBucket({ capacity: 5, rate: 1, cost: ({ id }) => (id === 0 ? 6 : 1) });
      const { app, emit, handled, times, pass } = await startConsumer(redis.options(), manual(1), [limit]);
      await emit(upTo(2));
      await until(() => handled.length === 1);
      await untilWaiting(app, 1);
      await pass(1000, 1000);
      await until(() => handled.length === 2);
      expect(times).toEqual([0, 1000]);
    });

    test('a pause uses up none of the deliveries that a quorum queue allows', async () => {
      const queueOptions = { durable: true, arguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 1 } };
      const transport = queue({ noAck: false, prefetchCount: 1, queueOptions });
      const limit = TokenBucket(daily(5, { name: 'paused' }));
      const { emit, handled, limiter, pass } = await startConsumer(redis.options(), transport, [limit]);
      await limiter.override('paused', { capacity: 0 });
      await emit(upTo(2));
      await inTurn(8, () => sleep(500).then(() => pass(1000, 1000)));
      await limiter.clearOverride('paused');
      await until(() => handled.length === 2);
      expect(warnings()).toEqual([expect.stringContaining('"paused" has no room for them')]);
    });

    test('refused messages are acknowledged, so they do not fill the prefetch', async () => {
      const { send } = await startConsumer(redis.options(), manual(3), [TokenBucket(daily(1))]);
      expect(await inTurn(8, async () => (await send()).code)).toEqual([undefined, ...Array(7).fill('RATE_LIMITED')]);
    });

    test('an event that is sent to a @MessagePattern waits like any other', async () => {
      const transport = manual();
      const { app, client, message, send } = await startConsumer(redis.options(), transport, [TokenBucket(daily(2))]);
      client.emit(message, {});
      // An event is in the queue while it is being admitted too. By this reply, the first one has left it.
      expect(await send()).toBe('ok');
      for (let i = 0; i < 2; i++) client.emit(message, {});
      await untilWaiting(app, 2);
      await app.close();
      await until(async () => (await backlog(transport)) === 2);
    });

    describe.each(['ack', 'nack'])("with a filter of the app's own that calls %s on every error", (answer) => {
      @Catch()
      class Answer {
        catch(_, host) {
          const context = host.switchToRpc().getContext();
          context.getChannelRef()[answer](context.getMessage(), false, false);
          return EMPTY;
        }
      }

      test('a dropped event is acknowledged once', async () => {
        const limit = TokenBucket(daily(1, { whenLimited: 'drop', key: ({ id }) => Math.floor(id / 5) }));
        const { emit, handled } = await startConsumer(redis.options(), manual(1), [limit, UseFilters(new Answer())]);
        await emit(upTo(11));
        await until(() => handled.length === 3);
        expect([handled, errors()]).toEqual([[0, 5, 10], []]);
      });

      test('closing still loses no event', async () => {
        const transport = manual();
        const decorators = [TokenBucket(daily(1)), UseFilters(new Answer())];
        const { app, emit, handled } = await startConsumer(redis.options(), transport, decorators);
        await emit(upTo(5));
        await until(() => handled.length === 1);
        await untilWaiting(app, 4);
        await app.close();
        await until(async () => (await backlog(transport)) === 4);
        expect(handled).toEqual([0]);
      });
    });

    test.each([true, false])('of two queues in one app, each keeps its own noAck (%s)', async (noAck) => {
      const withSecondQueue = async (options, transport, metadata) => {
        const configure = (app) => {
          for (const each of [queue({ noAck: !noAck }), transport]) app.connectMicroservice(each);
          return app.startAllMicroservices();
        };
        return (await startApp(options, { ...metadata, configure })).app;
      };
      const transport = queue({ noAck });
      const limit = TokenBucket(daily(1));
      const { app, emit, handled } = await startConsumer(redis.options(), transport, [limit], withSecondQueue);
      await emit(upTo(3));
      await until(() => handled.length === 1);
      await untilWaiting(app, 2);
      await app.close();
      expect([handled, errors()]).toEqual([upTo(noAck ? 3 : 1), []]);
      await until(async () => (await backlog(transport)) === (noAck ? 0 : 2));
    });
  });
});
