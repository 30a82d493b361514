// No event escapes its limit, whatever its callbacks do.
import { expect, test } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { EventPattern } from '@nestjs/microservices';
import { ConcurrencyLimit, Priority, TokenBucket } from 'nestjs-buckets';
import { startConsumer, upTo } from '../support/event-suite.js';
import { cleanUp, compile, ourLogs } from '../support/harness.js';
import { tcpTransport } from '../support/microservices.js';
import { until } from '../support/net.mjs';
import { untilWaiting } from '../support/waiting-room.js';

const twoASecond = { name: 'paced', capacity: 2, rate: 2 };
const fail = ({ text }) => {
  throw new Error(`no such tenant: ${text}`);
};
const problems = () => ourLogs().flatMap(({ level, text }) => (level === 'log' ? [] : [text]));
const start = async (...decorators) => startConsumer({}, await tcpTransport(), decorators);

test.each([
  ['key', { key: fail }],
  ['key', { key: ({ id }) => ({ id }) }],
  ['key', { key: () => Buffer.alloc(0) }],
  ['plan', { plan: fail }],
  ['plan', { plan: () => ({ capacity: 'many' }) }],
  ['planByKey', { key: () => 'k', planByKey: async () => fail({ text: 'k' }) }],
  ['cost', { cost: fail }],
  ['cost', { cost: () => NaN }],
  ['skipIf', { skipIf: fail }],
])('if "%s" fails, events still go at the declared rate, and one line is logged (%#)', async (option, callbacks) => {
  const { app, emit, pass, times } = await start(TokenBucket({ ...twoASecond, ...callbacks } as any));
  await emit(upTo(6));
  await untilWaiting(app, 4);
  await pass(2000, 500);
  expect(times).toEqual([0, 0, 500, 1000, 1500, 2000]);
  expect(problems()).toEqual([expect.stringContaining(`"${option}" failed for an event`)]);
});

test('if the priority fails, it is 0', async () => {
  const { app, emit, times } = await start(TokenBucket({ ...twoASecond, reserved: 1 }), Priority(fail));
  await emit(upTo(2));
  await untilWaiting(app, 1);
  await until(() => times.length === 1);
  expect(problems()).toEqual([expect.stringContaining('"priority" failed for an event')]);
});

test('a cost that can never fit counts as the capacity', async () => {
  const { app, emit, pass, times } = await start(TokenBucket({ ...twoASecond, cost: () => 50 }));
  await emit(upTo(3));
  await untilWaiting(app, 2);
  await pass(2000, 500);
  expect(times).toEqual([0, 1000, 2000]);
  expect(problems()).toEqual([expect.stringContaining('an event costs 50, which can never fit. Such events cost 2.')]);
});

test('a cost that fitted until an override came still waits for its turn', async () => {
  const { app, emit, pass, times, limiter } = await start(TokenBucket({ ...twoASecond, cost: 2 }));
  await emit(upTo(3));
  await untilWaiting(app, 2);
  await limiter.override('paced', { capacity: 1, rate: 1, per: '1m' });
  await until(async () => (await pass(1000, 1000), times.length === 3));
  expect(times[2] - times[1]).toBeGreaterThanOrEqual(60_000);
});

test('more slots than there are count as all of them', async () => {
  const { emit, handled } = await start(ConcurrencyLimit({ capacity: 2, cost: 5 }));
  await emit(upTo(3));
  await until(() => handled.length === 3);
  expect(problems()).toEqual([expect.stringContaining('Such events cost 2.')]);
});

test("under whenLimited: 'drop', events with a key that is not valid share one count", async () => {
  const { emit, handled, send } = await start(TokenBucket({ ...twoASecond, whenLimited: 'drop', key: () => [] }));
  await emit(upTo(6));
  await until(() => handled.length === 2);
  await send();
  expect(handled).toEqual([0, 1]);
});

test('events that find maxQueue full wait outside the queue', async () => {
  const { emit, pass, times } = await start(TokenBucket({ ...twoASecond, maxQueue: 1 }));
  await emit(upTo(8));
  await until(async () => (await pass(500, 500), times.length === 8));
  times.forEach((time, i) => expect(time).toBeGreaterThanOrEqual(times[0] + (i - 1) * 500));
});

test("a sender's text cannot write a line of the log", async () => {
  const { emit, handled } = await start(TokenBucket({ ...twoASecond, key: fail }));
  await emit([0], { text: `x\n[Nest] ERROR forged\r\u001b[2J${'y'.repeat(100_000)}` });
  await until(() => handled.length === 1);
  const [line] = problems();
  expect(line).toContain('x\\n[Nest] ERROR forged\\r\\x1B[2J');
  expect([...line].filter((letter) => letter < ' ')).toEqual([]);
  expect(line.length).toBeLessThan(1000);
});

test('on a Nest that does not show us its servers, a limit on events stops the boot', async () => {
  const { getRpcTargetRegistry } = ModulesContainer.prototype;
  const define = (descriptor) => Object.defineProperty(ModulesContainer.prototype, 'getRpcTargetRegistry', descriptor);
  cleanUp(() => define({ value: getRpcTargetRegistry }));
  // The prototype keeps it, because Nest remembers the names of the methods that it has seen there.
  define({
    get() {
      return this instanceof ModulesContainer ? undefined : getRpcTargetRegistry;
    },
  });
  @Controller()
  class Orders {
    @EventPattern('placed') @TokenBucket(twoASecond) placed() {}
  }
  await expect(compile({}, { controllers: [Orders] })).rejects.toThrow(/Orders.placed .* 11\.1\.4 or later/);
});
