import { expect, test } from '@jest/globals';
import { ManualClock, tokenBucket } from 'nestjs-buckets';
import { adjust, take } from '../../lib/bucket/charge.js';
import { readDefinedLimit } from '../../lib/limit.js';
import { BucketTable } from '../../lib/store/bucket-table.js';
import { LocalLedger } from '../../lib/store/local-ledger.js';
import { MemoryStore } from '../../lib/store/memory.store.js';

const { rule } = readDefinedLimit('test', tokenBucket({ name: 'ten', capacity: 10, rate: 1 }));

function start() {
  const clock = new ManualClock();
  const table = new BucketTable(clock, undefined, 100);
  const store = new MemoryStore(clock, table);
  const use = (id, cost) => store.applyNow([take(rule, id, cost)])[0];
  const flood = (cost) => {
    for (let i = 0; i < 1000; i++) use(`flood ${cost} ${i}`, cost);
  };
  return { clock, table, store, use, flood };
}

test('a flood of new keys evicts the least used first, and the refused and blocked last', () => {
  const { table, store, use, flood } = start();
  use('heavy', 9);
  use('refused', 6);
  use('refused', 6);
  store.applyNow([adjust(rule, 'blocked', 0, { blockMs: 1000 })]);
  flood(1);
  expect(table.get('heavy')).toBeDefined();
  flood(10);
  expect(table.size).toBeLessThanOrEqual(100);
  expect([use('heavy', 6).reason, use('refused', 6).reason, use('blocked', 1).reason]).toEqual([
    undefined,
    'exhausted',
    'blocked',
  ]);
});

test('the cap holds when every caller is being refused', () => {
  const { table, flood, use } = start();
  for (let i = 0; i < 1000; i++) [10, 1].forEach((cost) => use(`refused ${i}`, cost));
  flood(1);
  expect(table.size).toBeLessThanOrEqual(100);
});

test('drained buckets are dropped with no further call, and no others', () => {
  const { clock, table, use, flood } = start();
  use('slow', 10);
  flood(1);
  clock.advance(5000);
  expect([table.size, use('slow', 0).level]).toEqual([1, 5]);
  expect([use('new', 2).level, use('slow', 0).level]).toEqual([2, 5]);
  clock.advance(5000);
  expect(table.size).toBe(0);
});

test('debts are dropped with their buckets, but a refund that Redis owes is kept', () => {
  const clock = new ManualClock();
  const ledger = new LocalLedger(clock, 1);
  ledger.decide([take(rule, 'spent', 1)], false);
  ledger.decide([adjust(rule, 'refunded', -8)], false);
  clock.advance(5000);
  expect([...ledger.debts.keys()]).toEqual(['refunded']);
});
