import { expect, test } from '@jest/globals';
import { concurrencyLimit } from 'nestjs-buckets';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { ManualClock } from '../../lib/core/clock.js';
import { take } from '../../lib/core/operation.js';
import { LeaseKeeperStore } from '../../lib/store/lease-keeper.store.js';
import { MemoryStore } from '../../lib/store/memory/memory.store.js';

const { rule } = parseDefinition('test', concurrencyLimit({ name: 'slots', capacity: 1 }));

/** A keeper whose answers come only when the test says so. It has refused one take in an outage. */
function afterRefusalInOutage() {
  const clock = new ManualClock();
  const [memory, sent, replies] = [new MemoryStore(clock), [] as string[], [] as any[]];
  const apply = (operations, done) => {
    const outcomes = memory.applyNow(operations);
    sent.push(operations[0].type);
    replies.push((changes) => done(outcomes.map((outcome) => ({ ...outcome, ...changes }))));
  };
  const [keeper, asked] = [new LeaseKeeperStore({ apply }, clock), take(rule, { caller: 'k', limit: rule.tag }, 1)];
  keeper.apply([asked], () => {});
  replies.shift()({ degraded: true, taken: false });
  return { keeper, asked, sent, replies };
}

test('a release that Redis may have missed does not hit the same lease when a waiter asks for it again', () => {
  const { keeper, asked, sent, replies } = afterRefusalInOutage();
  keeper.apply([asked], () => {});
  keeper.renewAll();
  replies.shift()();
  keeper.renewAll();
  expect(sent).toEqual(['take', 'take', 'renew']);
});

test('closing repeats the releases that Redis may have missed', () => {
  const { keeper, sent } = afterRefusalInOutage();
  void keeper.releaseAll();
  expect(sent).toEqual(['take', 'settle']);
});
