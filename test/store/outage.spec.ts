import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { expect, jest, test } from '@jest/globals';
import { ManualClock, tokenBucket } from 'nestjs-buckets';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { apply } from '../../lib/core/apply.js';
import { adjust, peek, take } from '../../lib/core/operation.js';
import { CatchUp } from '../../lib/store/outage/catch-up.js';
import { LastSeen } from '../../lib/store/outage/last-seen.js';
import { LocalLimiter } from '../../lib/store/outage/local-limiter.js';
import { Notices } from '../../lib/store/outage/notices.js';
import { Recovery } from '../../lib/store/outage/recovery.js';

const { rule } = parseDefinition('test', tokenBucket({ name: 'ten', capacity: 10, rate: 1 }));
const id = { limit: 'ten', caller: 'k' };
const ONE_PROCESS = { processes: 1, clockOffset: 0 };

function afterSeeing(level) {
  const clock = new ManualClock();
  const lastSeen = new LastSeen(clock, ONE_PROCESS);
  lastSeen.record(apply(adjust(rule, id, level), undefined, clock.now()), clock.now());
  return { clock, lastSeen };
}

test('use that was refunded in an outage does not come back from the state that was last seen', () => {
  const { clock, lastSeen } = afterSeeing(30);
  const local = new LocalLimiter(clock, ONE_PROCESS, lastSeen);
  local.decide([adjust(rule, id, -30)], undefined);

  clock.advance(15_000);
  const [outcome] = local.decide([peek(rule, id)], undefined);
  expect(outcome.state.level).toBe(0);
  expect(local.takeOutDebt(id).owed).toBe(-15);
});

test('a restore goes before the first use of an id, also if catching up had nothing to send for it', async () => {
  const { clock, lastSeen } = afterSeeing(1);
  const recovery = new Recovery(lastSeen);
  const serverReturn = { returnedAt: clock.now() + 1, wasEmpty: false, isFailover: false };
  recovery.begin({ ...serverReturn, isAffected: () => true, since: -Infinity, until: Infinity, remainingMs: 0 });

  clock.advance(5000);
  expect(recovery.takeOut(id, undefined)).toBeUndefined();
  expect([...(await recovery.lostIds())]).toEqual([]);
  expect(recovery.takeOutBefore(take(rule, id, 1))).toMatchObject({ ...serverReturn, seenAt: -Infinity });
  expect(recovery.takeOutBefore(take(rule, id, 1))).toBeUndefined();
});

test('attempts to connect that come during a pass over the debts share one more pass', async () => {
  const { clock, lastSeen } = afterSeeing(0);
  const local = new LocalLimiter(clock, ONE_PROCESS, lastSeen);
  const debts = 2000;
  for (let i = 0; i < debts; i++) local.decide([take(rule, { ...id, caller: `${i}` }, 1)], undefined);
  const reaches = jest.fn(() => false);
  const catchUp = new CatchUp({ reaches } as any, new Recovery(lastSeen), local);

  void catchUp.sendAll();
  await nextTurnOfTheLoop();
  await Promise.all(Array.from({ length: 20 }, () => catchUp.sendAll()));
  expect(reaches).toHaveBeenCalledTimes(2 * debts);
});

test('a notice is followed on the servers that are up, and later only on the one that was down', async () => {
  const { clock, lastSeen } = afterSeeing(1);
  const far = { ...id, caller: 'far' };
  lastSeen.record(apply(adjust(rule, far, 1), undefined, clock.now()), clock.now());
  const storage: any = { load: async () => new Map([['ten:all', { json: '{}' }]]) };
  const asked: string[] = [];
  const store = {
    async apply([operation]: any) {
      asked.push(operation.id.caller);
      return [apply(operation, undefined, clock.now())];
    },
  };
  const down = new Set(['far']);
  const notices = new Notices(storage, lastSeen, store, { reaches: ({ caller }) => !down.has(caller) });

  await notices.follow('1');
  await notices.follow('1');
  expect(asked).toEqual(['k']);
  down.clear();
  await notices.follow('1');
  await notices.follow('1');
  expect(asked).toEqual(['k', 'far']);
});
