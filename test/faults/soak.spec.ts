import { fork } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { concurrencyLimit, leakyBucket, quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { atOnce, cleanUp, ownRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { seeded } from '../support/seed.js';

const CAPACITY = 1e5;
/** Nothing drains while the test runs, so the model only has to add. */
const slow = { capacity: CAPACITY, rate: 1, per: '1000d' };
const LIMITS: any[] = [
  concurrencyLimit({ name: 'slots', capacity: CAPACITY }),
  tokenBucket({ name: 'token', ...slow }),
  leakyBucket({ name: 'leaky', ...slow, immediate: CAPACITY }),
  slidingWindow({ name: 'window', capacity: CAPACITY, per: '1d' }),
  quota({ name: 'quota', capacity: CAPACITY, per: 'year', anchor: new Date().toISOString() }),
];
const KEYS = 4;
const FAULTS = ['freeze', 'empty', 'snapshot', 'log'];
const CORRECTIONS = ['reset', 'credit', 'block', 'override', 'clear'];

const step = fc.record({
  type: fc.constantFrom(...Array(3).fill(['consume', 'start', 'finish']).flat(), ...CORRECTIONS, 'reset'),
  worker: fc.nat(2),
  caller: fc.nat(LIMITS.length * KEYS - 1),
  amount: fc.integer({ min: 1, max: 50 }),
});
const steps = fc.array(step, { minLength: 60, maxLength: 60 });
const faults = fc.shuffledSubarray([...FAULTS, ...FAULTS], { minLength: 2 * FAULTS.length });

async function startWorker(url) {
  const child = fork('test/faults/soak-worker.mjs', [url], { execArgv: [] });
  cleanUp(() => child.kill('SIGKILL'));
  await once(child, 'message');
  return async (...command) => (child.send(command), (await once(child, 'message'))[0].result);
}

test('through freezes and every kind of restart, three processes keep each caller exactly right', async () => {
  const server = await ownRedis();
  const workers = await atOnce(3, () => startWorker(server.url));
  const allAre = (status) =>
    until(async () => (await atOnce(3, (i) => workers[i]('status'))).every((s) => s === status));
  const callers = LIMITS.flatMap((limit) =>
    Array.from({ length: KEYS }, (_, key) => ({ limit, key, used: 0, isBlocked: false, capacity: CAPACITY })),
  );
  const running: any[] = [];
  let names = 0;

  async function perform({ type, worker, caller: index, amount }, isUp) {
    const [ask, caller] = [workers[worker], callers[index]];
    const { limit, key } = caller;
    const hasSlots = limit.kind === 'concurrency';
    if (CORRECTIONS.includes(type) && !isUp) return;
    // What a refund gives back after a reset or a credit depends on the kind, and is not the subject here.
    if ((type === 'reset' || type === 'credit') && running.some((work) => work.caller === caller)) return;
    if (type === 'consume' && !hasSlots && (await ask('consume', limit, key, amount)).allowed) caller.used += amount;
    if (type === 'start' && (await ask('start', ++names, { limit, key, cost: amount }))) {
      running.push({ ask, name: names, caller, cost: amount });
      caller.used += amount;
    }
    if (type === 'finish' && running.length > 0) {
      const [work] = running.splice(index % running.length, 1);
      await work.ask('finish', work.name, amount);
      work.caller.used += (work.caller.limit.kind === 'concurrency' ? 0 : amount) - work.cost;
    }
    if (type === 'reset') Object.assign(caller, { used: 0, isBlocked: false }, await ask('reset', limit, key));
    if (type === 'credit' && !hasSlots) {
      await ask('adjust', limit, key, -amount);
      caller.used = Math.max(0, caller.used - amount);
    }
    if (type === 'block' && key < 2) Object.assign(caller, { isBlocked: true }, await ask('block', limit, key, '1d'));
    if (type === 'override') await ask('override', limit, { capacity: (caller.capacity = CAPACITY + amount) }, { key });
    if (type === 'clear') Object.assign(caller, { capacity: CAPACITY }, await ask('clearOverride', limit, { key }));
  }

  /** As a new process finds it. A slot of a process that has forgotten its key can take a lease's time to end. */
  async function expectModel(label) {
    const expected = callers.map(({ limit, key, used, isBlocked, capacity }) => [
      limit.name,
      key,
      used,
      isBlocked,
      capacity,
    ]);
    const { app, limiter } = await startService({ redis: server.url });
    let found;
    const matches = async () => {
      const decisions = await Promise.all(callers.map(({ limit, key }) => limiter.peek(limit, key)));
      found = decisions.map(({ name, used, reason, capacity }, i) => [
        name,
        i % KEYS,
        used,
        reason === 'blocked',
        capacity,
      ]);
      return String(found) === String(expected);
    };
    await until(matches, 15_000).catch(() => {});
    expect([label, found]).toEqual([label, expected]);
    await app.close();
  }

  const { seed } = seeded(1);
  const lists = fc.sample(steps, { seed, numRuns: 6 * FAULTS.length, unbiased: true });
  const play = async (isUp) => {
    for (const each of lists.shift()!) await perform(each, isUp);
  };
  for (const fault of fc.sample(faults, { seed, numRuns: 1 })[0]) {
    await server.admin.config('SET', 'appendonly', fault === 'log' ? 'yes' : 'no');
    await until(async () => /aof_rewrite_in_progress:0\s+aof_rewrite_scheduled:0/.test(await server.admin.info()));
    await play(true);
    await server.admin.save();
    await play(true);
    if (fault === 'freeze') server.freeze();
    else await server.kill().then(() => allAre('degraded'));
    await play(false);
    if (fault === 'empty') rmSync(join(server.folder, 'dump.rdb'));
    server.flags = ['--appendonly', fault === 'log' ? 'yes' : 'no'];
    await (fault === 'freeze' ? server.thaw() : server.launch());
    await allAre('up');
    await expectModel(fault);
  }
}, 240_000);
