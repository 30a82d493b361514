import { once } from 'node:events';
import { connect as connectHttp2 } from 'node:http2';
import { describe, expect, jest, test } from '@jest/globals';
import { applyDecorators, Controller, Get, Headers } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { LeakyBucket, leakyBucket, ManualClock } from 'nestjs-buckets';
import { Limiter } from '../../lib/limiter/limiter.js';
import { route } from '../support/app-parts.js';
import { bothStores, compile, sharedRedis, startApp, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { untilWaiting } from '../support/waiting-room.js';
import { every, timeKeeper } from '../support/waiting.js';

const redis = sharedRedis();
const forAll = leakyBucket({ name: 'all', capacity: 50, rate: 10, key: () => 'k' });
const perUser = leakyBucket({ name: 'user', capacity: 5, rate: 1, key: (req) => req.headers.user });

async function start(options, limits, platform = 'express') {
  const clock = new ManualClock(0);
  const served: { user: string; at: number }[] = [];

  @Controller()
  class Shop {
    @Get()
    @applyDecorators(...limits.map((limit) => LeakyBucket(limit)))
    list(@Headers('user') user) {
      served.push({ user, at: clock.now() });
    }
  }

  const { app, request, limiter } = await startApp({ ...options, clock }, { platform, controllers: [Shop] });
  const pass = timeKeeper(clock, app);
  const answers: Promise<any>[] = [];
  let decisions = 0;
  limiter.events.subscribe(() => decisions++);

  /** Sends a request for each user, each after the one before has its place. */
  async function send(users: Iterable<string>, signal?: AbortSignal) {
    for (const user of users) {
      const before = decisions;
      answers.push(request('/', { user }, { signal }).catch(() => ({ status: 'left' })));
      await until(() => decisions > before);
      await pass();
    }
  }

  const times = (user?) => served.filter((each) => !user || each.user === user).map(({ at }) => at);
  const statuses = async () => (await Promise.all(answers)).map(({ status }) => status);
  return { app, clock, limiter, served, answers, send, pass, times, statuses };
}

const shortestGap = (times) => Math.min(...times.slice(1).map((time, i) => time - times[i]));

describe.each(bothStores(redis))('on %s', (_, store) => {
  test.each(['abcde'.repeat(5), 'aaaaabbbbbcccccdddddeeeee'])('stacked limits both hold for %s', async (users) => {
    const { send, pass, times, statuses } = await start(store(), [forAll, perUser]);
    await send(users);
    await pass(7000);
    expect([times().length, shortestGap(times())]).toEqual([25, 100]);
    expect([...'abcde'].map((user) => shortestGap(times(user)) >= 1000)).toEqual(Array(5).fill(true));
    expect(await statuses()).toEqual(Array(25).fill(200));
  });

  test("a key's own override paces its requests, whatever the limit's override says", async () => {
    const { limiter, send, pass, times } = await start(store(), [forAll]);
    await limiter.override('all', { rate: 1 });
    await limiter.override('all', { rate: 5 }, { key: 'k' });
    await send('abc');
    await pass(400);
    expect(times()).toEqual([0, 200, 400]);
  });

  test('a request whose turn is now skips the queue, and the next is still spaced from it', async () => {
    const { app, send, pass, times } = await start(store(), [forAll]);
    const wait = jest.spyOn(app.get(Limiter).queue, 'wait');
    await send('a');
    expect(wait).not.toHaveBeenCalled();
    await send('b');
    await pass(100);
    expect(times()).toEqual([0, 100]);
  });

  test('after a stall, requests still go 100 ms apart', async () => {
    const { clock, send, pass, times } = await start(store(), [forAll]);
    await send('abcdef');
    clock.advance(1000);
    await pass(500, 10);
    expect(times()).toEqual([0, ...every(100, 5, 1000)]);
  });

  test('a block stops the held requests, which go on at the rate when it ends', async () => {
    const { limiter, send, pass, served } = await start(store(), [forAll]);
    await send('abcde');
    await pass(150);
    await limiter.block('all', 'k', '3s');
    await pass(3500);
    expect(served).toEqual([0, 100, 3150, 3250, 3350].map((at, i) => ({ user: 'abcde'[i], at })));
  });

  test('a block that outlasts maxWait refuses them at once, and they are not charged', async () => {
    const { limiter, send, answers, statuses } = await start(store(), [forAll, perUser]);
    await send('abc');
    await limiter.block('all', 'k', '1m');
    expect(await statuses()).toEqual([200, 429, 429]);
    expect((await answers[2]).headers['retry-after']).toBe('60');
    expect([(await limiter.peek('all', 'k')).used, (await limiter.peek('user', 'c')).used]).toEqual([1, 0]);
  });

  test("one user's block does not stop the others", async () => {
    const { limiter, send, pass, statuses } = await start(store(), [forAll, perUser]);
    await send('abc');
    await limiter.block('user', 'b', '1m');
    await pass(200);
    expect(await statuses()).toEqual([200, 429, 200]);
  });

  test.each(['express', 'fastify'])(
    'on %s, clients that leave free their turns for later requests',
    async (platform) => {
      const { app, send, pass, served } = await start(store(), [forAll], platform);
      const leaving = new AbortController();
      await send('a');
      await send('xxx', leaving.signal);
      await send('bc');
      leaving.abort();
      await untilWaiting(app, 2);
      await send('d');
      await pass(700);
      expect(served).toEqual([0, 300, 400, 500].map((at, i) => ({ user: 'adbc'[i], at })));
    },
  );

  test('held requests and acquire share one limit', async () => {
    const { clock, limiter, send, pass, times } = await start(store(), [forAll]);
    await send('abc');
    const acquired = [0, 1, 2].map(() => limiter.acquire('all', 'k').then(() => clock.now()));
    await pass(500);
    expect([...times(), ...(await Promise.all(acquired))].sort((a, b) => a - b)).toEqual(every(100, 6));
  });
});

test("another process's block stops held requests", async () => {
  const options = redis.options();
  const { clock, send, pass, times } = await start(options, [forAll]);
  const other = await startService({ ...options, clock });
  await send('abcd');
  await other.limiter.block(forAll, 'k', '2s');
  await pass(2500);
  expect(times()).toEqual([0, 2000, 2100, 2200]);
});

test('on HTTP/2, a shutdown answers held requests without a Connection header', async () => {
  const module = await compile({}, route(LeakyBucket({ capacity: 5, rate: 1, per: '10s' })));
  const app = module.createNestApplication(new FastifyAdapter({ http2: true }));
  const headers: object[] = [];
  app
    .getHttpAdapter()
    .getInstance()
    .addHook('onSend', async (_, reply) => void headers.push(reply.getHeaders()));
  await app.listen(0, '127.0.0.1');
  const session = connectHttp2(await app.getUrl());
  const status = async () => (await once(session.request({ ':path': '/' }).resume(), 'response'))[0][':status'];
  await status();
  const held = status().finally(() => session.close());
  await untilWaiting(app, 1);
  await app.close();
  expect([await held, headers.some((each) => 'connection' in each)]).toEqual([503, false]);
});
