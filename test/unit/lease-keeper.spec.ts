import { expect, test } from '@jest/globals';
import { concurrencyLimit } from 'nestjs-buckets';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { ManualClock } from '../../lib/core/clock.js';
import { take } from '../../lib/core/operation.js';
import { LeaseKeeperStore } from '../../lib/store/lease-keeper.store.js';
import { MemoryStore } from '../../lib/store/memory/memory.store.js';

const { rule } = parseDefinition('test', concurrencyLimit({ name: 'slots', capacity: 1 }));

/** A keeper whose answers come only when the test says so. It has refused one take in an outage. */
async function afterRefusalInOutage() {
  const clock = new ManualClock();
  const [memory, sent, replies] = [new MemoryStore(clock), [] as string[], [] as any[]];
  const apply = (operations): any => {
    const outcomes = memory.decide(operations);
    sent.push(operations[0].type);
    return new Promise((resolve) =>
      replies.push((changes) => resolve(outcomes.map((each) => ({ ...each, ...changes })))),
    );
  };
  const [keeper, asked] = [new LeaseKeeperStore({ apply }, clock), take(rule, { caller: 'k', limit: rule.tag }, 1)];
  const refused = keeper.apply([asked]);
  replies.shift()({ degraded: true, taken: false });
  await refused;
  return { keeper, asked, sent, replies };
}

test('a release that Redis may have missed does not hit the same lease when a waiter asks for it again', async () => {
  const { keeper, asked, sent, replies } = await afterRefusalInOutage();
  const granted = keeper.apply([asked]);
  keeper.renewAll();
  replies.shift()();
  await granted;
  keeper.renewAll();
  expect(sent).toEqual(['take', 'take', 'renew']);
});

test('closing repeats the releases that Redis may have missed', async () => {
  const { keeper, sent } = await afterRefusalInOutage();
  void keeper.close();
  expect(sent).toEqual(['take', 'settle']);
});
