// Work on very many ids goes in steps. These tests count the steps, and bench/scale.mjs times them.
import { describe, expect, test } from '@jest/globals';
import { concurrencyLimit, ManualClock, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { apply } from '../../lib/core/apply.js';
import { ITEMS_PER_STEP } from '../../lib/core/in-steps.js';
import { peek, take } from '../../lib/core/operation.js';
import { LeaseKeeperStore } from '../../lib/store/lease-keeper.store.js';
import { MemoryStore } from '../../lib/store/memory/memory.store.js';
import { StateTable } from '../../lib/store/memory/state-table.js';
import { FallbackStore } from '../../lib/store/outage/fallback.store.js';
import { RENEWALS_PER_STEP } from '../../lib/store/renewal-rounds.js';

const ruleOf = (definition) => parseDefinition('test', definition).rule;
const slots = ruleOf(concurrencyLimit({ name: 'slots', capacity: 1 }));
const bucket = ruleOf(tokenBucket({ name: 'bucket', capacity: 10, rate: 1, per: '1d' }));
const idsOf = (count, limit = 'limit') => Array.from({ length: count }, (_, i) => ({ limit, caller: String(i) }));
const nextTurn = () => new Promise((resolve) => setImmediate(resolve));

describe('slots on many keys', () => {
  const ids = idsOf(3.5 * RENEWALS_PER_STEP);

  async function holdAll() {
    const clock = new ManualClock();
    const memory = new MemoryStore(clock);
    const sent: any[] = [];
    const keeper = new LeaseKeeperStore({ apply: (list) => (sent.push(...list), memory.apply(list)) }, clock);
    const takeSlot = (id) => keeper.apply([take(slots, id, 1, 0, undefined, keeper.lease)]);
    await Promise.all(ids.map(takeSlot));
    sent.length = 0;
    const countHeld = () => ids.filter((id) => memory.decide([peek(slots, id)])[0].used > 0).length;
    return { clock, memory, sent, keeper, takeSlot, countHeld };
  }

  test('are renewed in steps, each once in 4 s', async () => {
    const { clock, sent } = await holdAll();
    const steps: number[] = [];
    for (let ms = 0; ms < 11_000; ms += 10) {
      clock.advance(10);
      if (sent.length > 0) steps.push(sent.splice(0).length);
    }
    expect(steps).toEqual([1000, 1000, 1000, 500, 1000, 1000, 1000, 500]);
  });

  test.each([4000, 13_000])('stay held when the clock moves by %d ms at a time', async (stepMs) => {
    const { clock, countHeld } = await holdAll();
    for (let i = 0; i < 5; i++) {
      clock.advance(stepMs);
      expect(countHeld()).toBe(ids.length);
    }
  });

  test('are all renewed, however often Redis comes back', async () => {
    const { clock, sent, keeper } = await holdAll();
    for (let i = 0; i < 4; i++) {
      keeper.renewAll();
      clock.advance(40);
    }
    expect(new Set(sent.map(({ id }) => id.caller)).size).toBe(ids.length);
  });

  test('are not given twice after a loss of data, while their renewal has yet to come', async () => {
    const { memory, keeper, takeSlot } = await holdAll();
    memory.clear();
    keeper.renewAll();
    expect(await takeSlot(ids.at(-1))).toMatchObject([{ taken: false }]);
  });
});

describe('many states from Redis', () => {
  const ids = idsOf(4 * ITEMS_PER_STEP);
  const loss = {
    returnedAt: 1,
    wasEmpty: true,
    isFailover: true,
    since: -Infinity,
    until: Infinity,
    remainingMs: 9000,
  };

  function start() {
    const clock = new ManualClock(0);
    const remote: any = { processes: 1, clockOffset: 0, isUp: true, sent: [], looks: 0 };
    remote.reaches = () => (remote.looks++, remote.isUp);
    remote.apply = async (list) => remote.sent.push(...list);
    const store = new FallbackStore(remote, clock, 'local');
    const see = (id, cost) => store.record([apply(take(bucket, id, cost), undefined, 0)], 0);
    for (const id of ids) see(id, 1);
    return { store, remote, see };
  }

  /** The most that a count grows in one turn of the loop, while the work runs. */
  async function mostInOneTurn(count, work) {
    let before = count();
    let most = 0;
    let isDone = false;
    void work().then(() => (isDone = true));
    do {
      await nextTurn();
      most = Math.max(most, count() - before);
      before = count();
    } while (!isDone);
    return most;
  }

  test('are searched and restored in steps after a loss', async () => {
    const { store, remote } = start();
    let looks = 0;
    const most = await mostInOneTurn(
      () => looks + remote.sent.length,
      () => {
        store.recovery.begin({ ...loss, isAffected: () => ++looks > 0 });
        return store.catchUp.sendAll();
      },
    );
    expect(most).toBeLessThanOrEqual(2 * ITEMS_PER_STEP);
    expect(remote.sent.filter(({ seen }) => seen.length > 0)).toHaveLength(ids.length);
  });

  test('an answer that comes during that search neither replaces a lost state, nor is restored itself', async () => {
    const { store, remote, see } = start();
    // The search goes from the last row to the first, one limit after another.
    const otherLimit = (caller) => ({ limit: 'other', caller });
    see(otherLimit('old'), 1);
    store.recovery.begin({ ...loss, isAffected: () => true });
    see(ids[0], 5);
    see(otherLimit('new'), 5);
    await store.catchUp.sendAll();

    const restoresOf = (caller) => remote.sent.filter(({ id }) => id.caller === caller).map(({ seen }) => seen);
    const seenBefore = bucket.format.encode(apply(take(bucket, ids[0], 1), undefined, 0).state);
    expect(['0', 'old', 'new'].map(restoresOf)).toEqual([[seenBefore], [seenBefore], []]);
  });

  test('are forgotten in steps after FLUSHALL', async () => {
    const { store } = start();
    let looks = 0;
    const forget = () => store.lastSeen.forget(() => ++looks > 0);
    expect(await mostInOneTurn(() => looks, forget)).toBeLessThanOrEqual(2 * ITEMS_PER_STEP);
    expect(store.lastSeen.isEmpty).toBe(true);
  });

  test('their debts are passed over in steps while Redis stays down', async () => {
    const { store, remote } = start();
    remote.isUp = false;
    await Promise.all(ids.map((id) => store.apply([take(bucket, id, 1)])));
    const catchUp = () => store.catchUp.sendAll();
    expect(await mostInOneTurn(() => remote.looks, catchUp)).toBeLessThanOrEqual(2 * ITEMS_PER_STEP);

    remote.isUp = true;
    await catchUp();
    expect(remote.sent).toHaveLength(ids.length);
  });
});

test('long windows are evicted when they take too many bytes, and spare the callers of other limits', () => {
  const clock = new ManualClock();
  const table = new StateTable(clock, undefined, 1000, 50_000);
  const store = new MemoryStore(clock, table);
  const window = ruleOf(slidingWindow({ name: 'window', capacity: 100, per: '1h' }));
  const bystanders = idsOf(100, 'bucket');
  for (const id of bystanders) store.decide([take(bucket, id, 1)]);

  for (const id of idsOf(60, 'window')) {
    for (let i = 0; i < 100; i++) {
      store.decide([take(window, id, 1)]);
      clock.advance(1);
    }
    expect(table.total.bytes).toBeLessThanOrEqual(50_000);
  }
  expect(table.total.bytes).toBeGreaterThan(45_000);
  expect(bystanders.filter((id) => table.get(id))).toHaveLength(100);

  clock.advance(3_600_000);
  expect([table.size, table.total.bytes]).toEqual([100, 0]);
});
