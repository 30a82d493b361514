import { expect, test } from '@jest/globals';
import { concurrencyLimit, ManualClock, tokenBucket } from 'nestjs-buckets';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { peek, take } from '../../lib/core/operation.js';
import { MemoryStore } from '../../lib/store/memory/memory.store.js';
import { StateTable } from '../../lib/store/memory/state-table.js';

const bucket = (options) => parseDefinition('test', tokenBucket({ name: 'ten', capacity: 10, ...options })).rule;
const [quick, monthly] = [bucket({ rate: 1 }), bucket({ rate: 10, per: '30d' })];
const ROWS = 100;
const idOf = (caller, limit = 'ten') => ({ caller, limit });

function start() {
  const clock = new ManualClock();
  const dropped: string[] = [];
  const table = new StateTable(clock, (id) => dropped.push(id.caller), ROWS);
  const store = new MemoryStore(clock, table);
  const use = (id, cost, rule = quick) => store.decide([take(rule, idOf(id), cost)])[0];
  const look = (id, rule = quick) => {
    const [{ state, reason }] = store.decide([peek(rule, idOf(id))]);
    return { ...state, reason };
  };
  const flood = (costs, rule = quick) => {
    for (let i = 0; i < 10 * ROWS; i++) for (const cost of costs) use(`flood ${costs} ${i}`, cost, rule);
  };
  const block = (id, blockMs) => store.decide([{ type: 'block', rule: quick, id: idOf(id), blockMs }]);
  return { clock, table, dropped, use, look, flood, block };
}

test('a flood of light use evicts no heavy use, and a flood of heavier use does', () => {
  const { use, look, flood } = start();
  use('heavy', 9);
  flood([1]);
  expect(look('heavy').level).toBe(9);
  flood([10]);
  expect(look('heavy').level).toBe(0);
});

test("a ban, a month's use and a slot outlast callers who are refused and blocked for a minute", () => {
  const { table, dropped, use, look, flood, block } = start();
  const slots = parseDefinition('test', concurrencyLimit({ name: 'slots', capacity: 1 })).rule;
  block('banned', 86_400_000);
  use('monthly', 5, monthly);
  use('running', 1, slots);
  flood([10, 1], bucket({ rate: 10, per: '1m' }));
  expect(look('running', slots).reason).toBe('exhausted');
  flood([10, 2], bucket({ rate: 10, blockFor: '1m' }));
  expect([look('banned').reason, look('monthly', monthly).level]).toEqual(['blocked', 5]);
  expect([table.size, dropped.length]).toEqual([ROWS, 3 + 20 * ROWS - ROWS]);
});

test('at full size, a one-day ban outlasts 260,000 callers who have used up a one-minute limit', () => {
  const store = new MemoryStore(new ManualClock());
  const rule = bucket({ rate: 10, per: '1m' });
  const spend = take(rule, idOf('banned'), 10);
  store.decide([{ type: 'block', rule, id: idOf('banned'), blockMs: 86_400_000 }]);
  for (let i = 0; i < 260_000; i++) store.decide([{ ...spend, id: idOf(String(i)) }]);
  expect(store.decide([spend])[0].reason).toBe('blocked');
});

test('a ban that is over counts for nothing', () => {
  const { clock, dropped, flood, block } = start();
  block('banned', 1000);
  clock.advance(1000);
  flood([1]);
  expect(dropped).toContain('banned');
});

test('drained buckets are dropped with no further call, and no others', () => {
  const { clock, table, use, look, flood } = start();
  flood([1]);
  use('slow', 10);
  clock.advance(5000);
  expect([table.size, look('slow').level]).toEqual([1, 5]);
  expect([use('new', 2).state.level, look('slow').level]).toEqual([2, 5]);
  clock.advance(5000);
  expect(table.size).toBe(0);
});

test('every id is found, and no other, while the table grows, evicts and sweeps', () => {
  const clock = new ManualClock();
  const kept = new Set<string>();
  const table = new StateTable(clock, (id) => kept.delete(id.caller), 20_000);
  const store = new MemoryStore(clock, table);
  const ids = Array.from({ length: 25_000 }, (_, i) => `{ü${i}${'x'.repeat(i % 40)}}`);
  const wrong = () =>
    ids.filter((id, i) => table.get(idOf(id))?.state.level !== (kept.has(id) ? 1 + (i % 7) : undefined)).length;
  ids.forEach((id, i) => (kept.add(id), store.decide([take(i % 100 ? quick : monthly, idOf(id), 1 + (i % 7))])));
  expect([table.size, kept.size, wrong()]).toEqual([20_000, 20_000, 0]);
  ids.forEach((id, i) => i % 3 === 0 && table.delete(idOf(id)));
  expect([table.size, wrong()]).toEqual([kept.size, 0]);
  clock.advance(10_000);
  expect([table.size, kept.size, wrong()]).toEqual([166, 166, 0]);
});

test('a flood on one limit evicts no caller of a smaller one, however little they have used', () => {
  const store = new MemoryStore(new ManualClock(), new StateTable(new ManualClock(), undefined, ROWS));
  const few = Array.from({ length: ROWS / 4 }, (_, i) => idOf(String(i), 'few'));
  for (const id of few) store.decide([take(quick, id, 1)]);
  for (let i = 0; i < 10 * ROWS; i++) store.decide([take(monthly, idOf(String(i)), 10)]);
  expect(few.map((id) => store.decide([peek(quick, id)])[0].state.level)).toEqual(few.map(() => 1));
});
