import { expect, test } from '@jest/globals';
import { tokenBucket } from 'nestjs-buckets';
import { filter, firstValueFrom, map } from 'rxjs';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { Limiter } from '../../lib/limiter/limiter.js';
import { inTurn, ourLogs, recordEvents, settled, sharedRedis, startService } from '../support/harness.js';

const redis = sharedRedis();
const limit = tokenBucket({ name: 'once', capacity: 1, rate: 1, per: '1d' });

test('every decision is an event, those refused in the process too', async () => {
  const { limiter } = await startService(redis.options());
  const events = recordEvents(limiter, 'decision');
  await inTurn(3, () => limiter.consume(limit, 'k'));
  await limiter.peek(limit, 'k');
  await inTurn(2, () => limiter.consume({ ...limit, dryRun: true }, 'k'));
  expect(events.map(({ name, allowed, reason, dryRun }) => [name, allowed, reason, dryRun])).toEqual([
    ['once', true, undefined, false],
    ['once', false, 'exhausted', false],
    ['once', false, 'exhausted', false],
    ['once', true, undefined, true],
    ['once', false, 'exhausted', true],
  ]);
});

test.each([5, Infinity])(
  'a shared charge that a later call counts is reported again, at capacity %d',
  async (capacity) => {
    const { app, limiter } = await startService({});
    const corrections = recordEvents(limiter, 'correction');
    await limiter.override(limit, { capacity });
    const { rule } = parseDefinition('test', limit);
    const inner = app.get(Limiter);
    const counts = (status) => status === 200;
    const reservation = await inner.reserve([
      { rule, id: inner.idOf(rule, 'k'), key: 'k', cost: 1, priority: 0, counts },
    ]);
    reservation.isShared = true;
    for (const status of [500, 200, 500]) reservation.count(status);
    expect(corrections.map(({ cost }) => cost)).toEqual([-1, 1]);
  },
);

test('a subscriber that throws is logged, and breaks neither the call nor other subscribers', async () => {
  const { limiter } = await startService(redis.options());
  const fail = () => {
    throw new Error('subscriber');
  };
  limiter.events.subscribe(fail);
  limiter.events.subscribe({ next: async () => fail() });
  limiter.events.pipe(filter(Boolean)).pipe(map(String)).subscribe(fail);
  limiter.events.pipe(map(fail)).subscribe();
  const first = firstValueFrom(limiter.events);
  expect((await limiter.consume(limit, 'k')).allowed).toBe(true);
  expect(await first).toMatchObject({ type: 'decision' });
  await settled();
  expect(ourLogs().map(({ level }) => level)).toEqual(['error', 'error', 'error', 'error']);
});
