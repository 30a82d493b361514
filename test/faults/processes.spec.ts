import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { tokenBucket } from 'nestjs-buckets';
import { admitted, atOnce, cleanUp, inTurn, ownRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startProcess } from '../support/processes.js';

const limit = tokenBucket({ name: 'hundred', capacity: 100, rate: 1, per: '1d' });
/** Long enough for every process to report once more. */
const counted = () => sleep(3500);

/** What each process admits in an outage that begins 10 s after `change`. */
async function sharesAfter(change) {
  const server = await ownRedis();
  const start = () => startProcess({ redis: server.url });
  const three = await atOnce(3, start);
  await counted();
  const processes = await change(three, start);
  await sleep(10_000);
  await server.kill();
  return Promise.all(processes.map(({ call }) => call(100, 'consume', limit, 'k').then(admitted)));
}

/** The commands from one report of a process that is not yet idle to the next. Those that the script runs are in capitals. */
async function idleTraffic() {
  const server = await ownRedis();
  await startService({ redis: server.url });
  await counted();
  const monitor = await server.admin.monitor();
  cleanUp(() => monitor.disconnect());
  const seen: string[] = [];
  monitor.on('monitor', (_, [command]) => seen.push(command));
  await until(() => seen.lastIndexOf('evalsha') > seen.indexOf('evalsha'));
  return seen.slice(seen.indexOf('evalsha'), seen.lastIndexOf('evalsha')).join(' ');
}

test('processes are counted within 10 s of starting, closing or dying, with one call every 3 s', async () => {
  const [started, closed, died, traffic] = await Promise.all([
    sharesAfter(async (three, start) => [...three, await start()]),
    sharesAfter(([one, ...two]) => (one.child.disconnect(), two)),
    sharesAfter(([one, ...two]) => (one.child.kill('SIGKILL'), two)),
    idleTraffic(),
  ]);
  expect({ started, closed, died }).toEqual({ started: [25, 25, 25, 25], closed: [50, 50], died: [50, 50] });
  expect(traffic).toMatch(/^evalsha TIME MGET PSETEX PSETEX( ping){1,2}$/);
});

// docs/outages.md shows these figures.
test('the worst cases with four processes and a limit of 100', async () => {
  const server = await ownRedis();
  const four = await atOnce(4, () => startProcess({ redis: server.url }));
  await counted();
  const totals: Record<string, number> = {};
  const send = async (processes, calls, key, capacity = 100) => {
    for (const { call } of processes) {
      const passed = admitted(await call(calls, 'consume', { ...limit, capacity }, key));
      totals[key] = (totals[key] ?? 0) + passed;
    }
  };
  const [one] = four;
  await inTurn(10, () => send(four, 1, 'all, then all'));
  await send([one], 20, 'one, then the same');
  await send([one], 20, 'one, then all');
  await send(four, 17, 'each in turn, then all');
  await one.call(1, 'block', limit, 'banned', '1d');

  await server.kill();
  // A charge that is sent before the process knows of the kill is in doubt, and may not be repaid.
  for (const { status } of four) await until(async () => (await status()) === 'degraded');
  for (const key of ['new, then all', 'all, then all', 'one, then all', 'each in turn, then all', 'banned'])
    await send(four, 100, key);
  for (const key of ['new, then one', 'one, then the same']) await send([one], 100, key);
  await send(four, 100, 'limit of 1', 1);
  await send(await atOnce(4, () => startProcess({ redis: server.url, prefix: 'late' })), 100, 'absent at boot');
  expect(totals).toEqual({
    'new, then all': 100,
    'new, then one': 25,
    'all, then all': 100,
    'one, then the same': 100,
    'one, then all': 175,
    'each in turn, then all': 298,
    banned: 75,
    'limit of 1': 4,
    'absent at boot': 400,
  });

  await server.launch();
  for (const { status } of four) await until(async () => (await status()) === 'up');
  const peek = async (key) => (await inTurn(4, (i) => four[i].call(1, 'peek', limit, key)))[3][0];
  expect((await peek('banned')).reason).toBe('blocked');
  for (const key of ['new, then all', 'all, then all', 'one, then the same']) {
    // At one token a day, the wait shows how far the level is above 99.
    expect(Math.round((await peek(key)).retryAfterMs / 86_400_000)).toBe(1);
  }
});
