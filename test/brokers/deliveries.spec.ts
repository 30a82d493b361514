// On the real clock, because the subject is how long a broker keeps a delivery.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { applyDecorators, Catch, Controller, UseFilters } from '@nestjs/common';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  ServerKafka,
  ServerRMQ,
  Transport,
} from '@nestjs/microservices';
import kafkajs from 'kafkajs';
import { LeakyBucket, Quota, RateLimitService, TokenBucket } from 'nestjs-buckets';
import { lastValueFrom, of, throwError } from 'rxjs';
import { daily } from '../support/app-parts.js';
import { upTo } from '../support/event-suite.js';
import { cleanUp, logs, sharedRedis } from '../support/harness.js';
import { hybridApp, standalone } from '../support/microservices.js';
import { until } from '../support/net.mjs';
import { untilWaiting } from '../support/waiting-room.js';
import { startKafka } from './kafka.mjs';
import { startRabbit } from './rabbit.mjs';
import { sharedBroker } from './shared-broker.js';

const redis = sharedRedis();
const key = () => 'k';
/** Paces by the limit that is named, and counts in a quota what was charged. */
const pacedAt = (rate) => [
  LeakyBucket({ name: 'paced', capacity: 1, rate, key }),
  Quota({ name: 'charged', capacity: 1000, per: 'year', key, whenLimited: 'drop' }),
];
const filterThat = (answer) => {
  @Catch()
  class Filter {
    catch = answer;
  }
  return UseFilters(new Filter());
};

/** Consumers of one topic or queue, which share their limits and note what they handle. */
function group(newTransport, decorators, { pattern = EventPattern, startServer = standalone }: any = {}) {
  const [topic, options] = [randomUUID(), redis.options()];
  const handled: { id: number; at: number }[] = [];
  async function join() {
    @Controller()
    class Consumer {
      @pattern(topic)
      @applyDecorators(...decorators)
      onEvent(@Payload() { id }, @Ctx() context) {
        handled.push({ id, at: performance.now() });
        context.getChannelRef?.().ack(context.getMessage());
        return 'ok';
      }
    }
    const app = await startServer(options, newTransport(topic), { controllers: [Consumer] });
    return { app, limiter: app.get(RateLimitService) };
  }
  const ids = () => handled.map(({ id }) => id);
  const shortestGapMs = () => Math.min(...handled.slice(1).map(({ at }, i) => at - handled[i].at));
  return { topic, join, ids, shortestGapMs, reach: (count) => until(() => handled.length >= count, 60_000) };
}

/** As an app with several servers of one kind sets them up. */
function withOwnId(Server, { options }) {
  const strategy = new Server(options);
  strategy.setTransportId(Symbol());
  return { strategy };
}

/** Two handlers of one pattern. The first is dropped from the second event on. The other fails once, on event 2. */
async function startPair(transport, topic, { acknowledger = 'none', filters = [] as any[] } = {}) {
  const handled = { limited: [] as number[], other: [] as number[] };
  const finish = (name, id, context) => {
    handled[name].push(id);
    if (name === 'other' && id === 2 && !handled.other.slice(0, -1).includes(2)) throw new Error('failed');
    if (name === acknowledger) context.getChannelRef().ack(context.getMessage());
  };
  @Controller()
  class Pair {
    @EventPattern(topic)
    @applyDecorators(TokenBucket(daily(1, { whenLimited: 'drop' })), ...filters)
    limited(@Payload() { id }, @Ctx() context) {
      finish('limited', id, context);
    }

    @EventPattern(topic)
    other(@Payload() { id }, @Ctx() context) {
      finish('other', id, context);
    }
  }
  return { handled, app: await standalone(redis.options(), transport, { controllers: [Pair] }) };
}

describe('on Kafka', () => {
  const broker = sharedBroker(startKafka);
  const SESSION_MS = 3000;
  const client = () => new kafkajs.Kafka({ brokers: [broker.address], logLevel: kafkajs.logLevel.NOTHING });
  const transport = (topic) => ({
    transport: Transport.KAFKA,
    options: {
      client: { brokers: [broker.address] },
      consumer: { groupId: topic, sessionTimeout: SESSION_MS, heartbeatInterval: 300, maxWaitTimeInMs: 100 },
      producer: { createPartitioner: kafkajs.Partitioners.DefaultPartitioner },
      // Unlike Kafka, the stand-in takes no commit during a rebalance, so we must not leave any for then.
      run: { autoCommitThreshold: 1 },
      subscribe: { fromBeginning: true },
    },
  });
  const crashes = () => logs.filter(({ text }) => /Crash|not aware of this member/.test(text));

  async function produce(topic, ids, partitions = 1) {
    const producer = client().producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
    await producer.connect();
    const messages = ids.map((id) => ({ value: JSON.stringify({ id }), partition: id % partitions }));
    await producer.send({ topic, messages }).finally(() => producer.disconnect());
  }

  async function committed(topic) {
    const admin = client().admin();
    await admin.connect();
    const [{ partitions }] = await admin.fetchOffsets({ groupId: `${topic}-server`, topics: [topic] });
    await admin.disconnect();
    return partitions.reduce((sum, { offset }) => sum + Math.max(0, Number(offset)), 0);
  }

  test.each([
    ['@EventPattern', EventPattern],
    ['@MessagePattern', MessagePattern],
  ])('under %s, an event that waits longer than the session is handled once, and committed', async (_, pattern) => {
    const { topic, join, ids, reach } = group(transport, [TokenBucket({ capacity: 1, rate: 1, per: '7s' })], {
      pattern,
    });
    await produce(topic, upTo(2));
    await join();
    await reach(2);
    await until(async () => (await committed(topic)) === 2);
    expect([ids(), crashes()]).toEqual([upTo(2), []]);
  });

  test.each([
    ['no filter', []],
    ['a filter that fails', [filterThat(() => throwError(() => new Error('failed')))]],
  ])('with %s, a dropped event is skipped', async (_, filters) => {
    const limit = TokenBucket(daily(1, { whenLimited: 'drop', key: ({ id }) => Math.floor(id / 5) }));
    const { topic, join, ids } = group(transport, [limit, ...filters]);
    await produce(topic, upTo(11));
    await join();
    await until(async () => (await committed(topic)) === 11, 20_000);
    expect([ids(), crashes()]).toEqual([[0, 5, 10], []]);
  });

  test("a wait holds up a consumer's other partitions, even if they are consumed concurrently, but no other consumer", async () => {
    const concurrently = (topic) => {
      const plain = transport(topic);
      return { ...plain, options: { ...plain.options, run: { partitionsConsumedConcurrently: 4 } } };
    };
    const limit = () => [TokenBucket(daily(1, { key: ({ id }) => id % 2 }))];
    const slow = group(concurrently, limit());
    const other = group(transport, limit());
    await produce(slow.topic, [0, 2], 2);
    const { app } = await slow.join();
    await slow.reach(1);
    await untilWaiting(app, 1);

    await produce(slow.topic, [1], 2);
    await produce(other.topic, [1], 2);
    await other.join();
    await other.reach(1);
    expect(slow.ids()).toEqual([0]);
  });

  test('a server with a transport id of its own is limited too', async () => {
    const { topic, join, ids, reach, shortestGapMs } = group(
      (name) => withOwnId(ServerKafka, transport(name)),
      pacedAt(4),
    );
    await produce(topic, upTo(4));
    await join();
    await reach(4);
    expect([ids(), shortestGapMs() > 200]).toEqual([upTo(4), true]);
  });

  test('if one handler of a pattern is dropped and the other fails, the event comes again', async () => {
    const topic = randomUUID();
    await produce(topic, upTo(4));
    const filters = [filterThat(() => throwError(() => new Error('failed')))];
    const { handled } = await startPair(transport(topic), topic, { filters });
    await until(async () => (await committed(topic)) === 4, 20_000);
    expect(handled).toEqual({ limited: [0], other: [0, 1, 2, 2, 3] });
  });

  test.each([
    ['a microservice', standalone],
    ['a hybrid app', hybridApp],
  ])('when %s closes, the records stay in the topic, whatever its filter says', async (_, startServer) => {
    const { topic, join, ids, reach } = group(transport, [...pacedAt(2), filterThat(() => of(null))], { startServer });
    await produce(topic, upTo(500));
    const { app } = await join();
    await reach(3);
    await app.close();
    expect([ids(), await committed(topic), crashes()]).toEqual([upTo(3), 3, []]);
  });

  test('as consumers come and go in the middle of a wait, each event is handled once, in order and in time', async () => {
    const { topic, join, ids, reach, shortestGapMs } = group(transport, pacedAt(4));
    await produce(topic, upTo(24), 4);
    const first = await join();
    await reach(4);
    // The block lasts until the rebalance is over, so that it finds an event waiting.
    const rebalance = async (change, remaining) => {
      await remaining.limiter.block('paced', 'k', '1h');
      await sleep(200);
      const [, consumer] = remaining.app.unwrap();
      const rejoined = new Promise((resolve) => consumer.on(consumer.events.GROUP_JOIN, resolve));
      const [result] = await Promise.all([change(), rejoined]);
      await remaining.limiter.reset('paced', 'k');
      return result;
    };
    const second = await rebalance(join, first);
    await reach(6);
    await rebalance(() => untilWaiting(second.app, 1).then(() => second.app.close()), first);
    await reach(24);
    await until(async () => (await committed(topic)) === 24);
    for (const partition of upTo(4)) {
      expect(ids().filter((id) => id % 4 === partition)).toEqual(upTo(6).map((i) => 4 * i + partition));
    }
    expect(shortestGapMs()).toBeGreaterThan(200);
    expect((await first.limiter.peek('charged', 'k')).used).toBe(24);
  });
});

describe('on RabbitMQ', () => {
  const broker = sharedBroker(() => startRabbit(4000));
  const transport = (queue) => ({
    transport: Transport.RMQ,
    options: {
      urls: [broker.url],
      queue,
      noAck: false,
      prefetchCount: 3,
      socketOptions: { reconnectTimeInSeconds: 0.2 },
    },
  });

  function clientOf(queue) {
    const client = ClientProxyFactory.create({ transport: Transport.RMQ, options: { urls: [broker.url], queue } });
    cleanUp(() => client.close());
    return client;
  }

  async function produce(topic, ids) {
    const client = clientOf(topic);
    for (const id of ids) await lastValueFrom(client.emit(topic, { id }), { defaultValue: undefined });
  }

  test('a server with a transport id of its own is limited too', async () => {
    const { topic, join, ids, reach, shortestGapMs } = group(
      (name) => withOwnId(ServerRMQ, transport(name)),
      pacedAt(4),
    );
    await join();
    await produce(topic, upTo(4));
    await reach(4);
    expect([ids(), shortestGapMs() > 200]).toEqual([upTo(4), true]);
  });

  test.each(['limited', 'other'])(
    'if one handler of a pattern is dropped and the other fails, only that event comes again (the %s one acknowledges)',
    async (acknowledger) => {
      const topic = randomUUID();
      const first = await startPair(transport(topic), topic, { acknowledger });
      await produce(topic, upTo(8));
      await until(() => first.handled.other.length === 8);
      await sleep(200);
      await first.app.close();
      const second = await startPair(transport(topic), topic, { acknowledger });
      await until(() => second.handled.other.length > 0);
      await sleep(200);
      expect([first.handled.limited, second.handled.other]).toEqual([[0], [2]]);
    },
  );

  test('after the broker closes the channel, each event is handled once, from its new delivery', async () => {
    const { topic, join, ids, reach } = group(transport, pacedAt(10));
    const { limiter } = await join();
    await limiter.block('paced', 'k', '6s');
    await produce(topic, upTo(5));
    await reach(5);
    await sleep(1000);
    expect([ids(), (await limiter.peek('charged', 'k')).used]).toEqual([upTo(5), 5]);
    expect(logs.map(({ text }) => text).join()).toContain('Disconnected from RMQ');
  });

  test('a message whose channel closes while it is held is answered once, by its new delivery', async () => {
    const limit = LeakyBucket({ capacity: 5, rate: 1, per: '6s' });
    const { topic, join, ids } = group(transport, [limit], { pattern: MessagePattern });
    await join();
    const client = clientOf(topic);
    const send = (id) => lastValueFrom(client.send(topic, { id }));
    expect([await send(0), await send(1), ids()]).toEqual(['ok', 'ok', upTo(2)]);
  });

  test('when one of two consumers leaves in the middle of a wait, each event is handled once and in time', async () => {
    const { topic, join, ids, reach, shortestGapMs } = group(transport, pacedAt(4));
    const [first, second] = [await join(), await join()];
    await produce(topic, upTo(20));
    await reach(6);
    await sleep(100);
    await first.app.close();
    await reach(20);
    await sleep(500);
    expect(ids().sort((a, b) => a - b)).toEqual(upTo(20));
    expect(shortestGapMs()).toBeGreaterThan(200);
    expect((await second.limiter.peek('charged', 'k')).used).toBe(20);
  });
});
