import { status } from '@grpc/grpc-js';
import { describe, expect, test } from '@jest/globals';
import { applyDecorators, Controller, UseGuards } from '@nestjs/common';
import { GrpcMethod, GrpcStreamCall, GrpcStreamMethod } from '@nestjs/microservices';
import { ConcurrencyLimit, LeakyBucket, ManualClock, RateLimitService, TokenBucket } from 'nestjs-buckets';
import { map, of, reduce } from 'rxjs';
import { daily } from '../support/app-parts.js';
import { atOnce, inTurn, logs, sharedRedis } from '../support/harness.js';
import { APP_KINDS, grpcClient, grpcTransport, standalone } from '../support/microservices.js';
import { freePort, until } from '../support/net.mjs';
import { untilWaiting } from '../support/waiting-room.js';

const redis = sharedRedis();
const METHODS = ['Unary', 'Download', 'Upload', 'Chat', 'RawUpload', 'RawChat'];
const TEXTS = ['a', 'b', 'c'];
const REPLIES = [['a'], ['a', 'a'], ['abc'], TEXTS, ['abc'], TEXTS];
const SERVED = REPLIES.map((replies) => ({ code: status.OK, replies }));
const refused = (code, pushback?) => METHODS.map(() => ({ code, replies: [], pushback }));

/** A service with a method of every shape, each under these decorators. */
async function start(decorators, options = {}, startServer = standalone) {
  const served: string[] = [];
  const limited = applyDecorators(...decorators);

  @Controller()
  class Shop {
    @GrpcMethod()
    @limited
    unary(item) {
      served.push('Unary');
      return item;
    }

    @GrpcMethod()
    @limited
    download(item) {
      served.push('Download');
      return of(item, item);
    }

    @GrpcStreamMethod()
    @limited
    upload(items) {
      served.push('Upload');
      return items.pipe(reduce((all: any, item: any) => ({ text: all.text + item.text })));
    }

    @GrpcStreamMethod()
    @limited
    chat(items) {
      served.push('Chat');
      return items.pipe(map((item) => item));
    }

    @GrpcStreamCall()
    @limited
    rawUpload(call, reply) {
      served.push('RawUpload');
      let text = '';
      call.on('data', (item) => (text += item.text)).on('end', () => reply(null, { text }));
    }

    @GrpcStreamCall()
    @limited
    rawChat(call) {
      served.push('RawChat');
      call.on('data', (item) => call.write(item)).on('end', () => call.end());
    }
  }

  const [clock, transport] = [new ManualClock(0), await grpcTransport()];
  const app = await startServer({ ...redis.options(), clock, ...options }, transport, { controllers: [Shop] });
  const call = grpcClient(transport);
  const callAll = (more = {}) =>
    Promise.all(METHODS.map((method) => call(method, TEXTS, { deadline: Date.now() + 5000, ...more })));
  return { app, clock, transport, served, call, callAll, limiter: app.get(RateLimitService) };
}

describe.each(APP_KINDS)('in %s', (_, startServer) => {
  test('a call of any shape gets its messages, or RESOURCE_EXHAUSTED', async () => {
    const { callAll, served } = await start([TokenBucket(daily(2))], {}, startServer);
    expect(await inTurn(3, () => callAll())).toEqual([SERVED, SERVED, refused(status.RESOURCE_EXHAUSTED, '-1')]);
    expect([served.length, logs.filter(({ level }) => level === 'error')]).toEqual([12, []]);
  });

  test('closing answers the calls that are held with UNAVAILABLE', async () => {
    const { app, callAll } = await start([LeakyBucket({ capacity: 2, rate: 1 })], {}, startServer);
    await callAll();
    const held = callAll();
    await untilWaiting(app, METHODS.length);
    await app.close();
    expect(await held).toEqual(refused(status.UNAVAILABLE, '1000'));
  });
});

test('a bad cost is INVALID_ARGUMENT, and one that never fits tells the client not to retry', async () => {
  const cost = (_, ctx) =>
    Number(
      ctx.execution
        .getArgs()
        .findLast((arg) => arg?.metadata)
        .metadata.get('cost')[0],
    );
  const { callAll } = await start([TokenBucket(daily(2, { cost }))]);
  expect(await callAll({ headers: { cost: 'much' } })).toEqual(refused(status.INVALID_ARGUMENT));
  expect(await callAll({ headers: { cost: '3' } })).toEqual(refused(status.RESOURCE_EXHAUSTED, '-1'));
});

test("an outage under onOutage: 'deny' is UNAVAILABLE", async () => {
  const options = { redis: `redis://127.0.0.1:${await freePort()}`, onOutage: 'deny' };
  const { callAll } = await start([TokenBucket(daily(2))], options);
  expect(await callAll()).toEqual(refused(status.UNAVAILABLE, '1000'));
});

test('callers are counted by their address, whatever their connection or their metadata', async () => {
  const keys: string[] = [];
  const { call, transport } = await start([TokenBucket(daily(1))], { onRefused: ({ key }) => keys.push(String(key)) });
  await call('Unary');
  const other = grpcClient(transport, { 'grpc.use_local_subchannel_pool': 1 });
  await other('Unary', TEXTS, { headers: { 'x-forwarded-for': '192.0.2.1' } });
  expect(keys).toEqual(['127.0.0.1']);
});

test('behind a trusted proxy, they are counted by the forwarded address', async () => {
  const { call } = await start([TokenBucket(daily(1))], { trustProxy: 1 });
  const from = async (host) => (await call('Unary', TEXTS, { headers: { 'x-forwarded-for': `192.0.2.${host}` } })).code;
  expect([await from(1), await from(2), await from(1)]).toEqual([status.OK, status.OK, status.RESOURCE_EXHAUSTED]);
});

test('a held call gets its messages at its turn', async () => {
  const { app, clock, callAll, served } = await start([LeakyBucket({ capacity: 2, rate: 1 })]);
  await callAll();
  const held = callAll();
  await untilWaiting(app, METHODS.length);
  expect(served).toHaveLength(6);
  clock.advance(1000);
  expect(await held).toEqual(SERVED);
});

test('a held call that passes its deadline is never handled, and frees its turn', async () => {
  const { app, clock, callAll, served } = await start([LeakyBucket({ capacity: 2, rate: 1 })]);
  await callAll();
  expect(await callAll({ deadline: Date.now() + 200 })).toEqual(refused(status.DEADLINE_EXCEEDED));
  await untilWaiting(app, 0);
  const next = callAll();
  await untilWaiting(app, METHODS.length);
  clock.advance(1000);
  expect([await next, served.length]).toEqual([SERVED, 12]);
  expect(logs.filter(({ level }) => level === 'error')).toEqual([]);
});

test("a call that the app's guard rejects is answered", async () => {
  const { callAll } = await start([TokenBucket(daily(2)), UseGuards({ canActivate: () => false })]);
  expect((await callAll()).map(({ code }) => code)).toEqual(METHODS.map(() => status.UNKNOWN));
});

test('a slot is held until the call has ended, also when the handler returns at once', async () => {
  const { callAll, limiter, served } = await start([ConcurrencyLimit({ name: 'slots', capacity: 6, key: () => 'k' })]);
  const used = async () => (await limiter.peek('slots', 'k')).used;
  let end;
  const calls = callAll({ endsAfter: new Promise((resolve) => (end = resolve)) });
  await until(async () => served.length === 6 && (await used()) <= 4);
  expect(await inTurn(3, used)).toEqual([4, 4, 4]);
  end();
  expect(await calls).toEqual(SERVED);
  await until(async () => (await used()) === 0);
});

test('many streams at once each get all their messages', async () => {
  const { call } = await start([TokenBucket(daily(100))]);
  const texts = Array.from({ length: 40 }, (_, i) => String(i));
  const results = await atOnce(16, (i) => call(i % 2 ? 'Chat' : 'Upload', texts, { deadline: Date.now() + 5000 }));
  expect(results.map(({ replies }) => replies.join(''))).toEqual(Array(16).fill(texts.join('')));
});

test.each([
  ['1m', '60000'],
  ['1d', '-1'],
  ['30d', '-1'],
])('a client that must wait %s gets a pushback of %s', async (per, pushback) => {
  const { callAll } = await start([TokenBucket({ capacity: 1, rate: 1, per })]);
  await callAll();
  expect(await callAll()).toEqual(refused(status.RESOURCE_EXHAUSTED, pushback));
});
