import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { until } from '../support/net.mjs';
import { RedisServer, startCluster } from '../support/redis-server.mjs';
import { startProxy } from '../support/tcp-proxy.js';

// The harness cleans up after each test, which would end the processes of those that still run.
const cleanups: (() => unknown)[] = [];
let server, nodes;
beforeAll(async () => {
  [server, nodes] = [await RedisServer.start(), await startCluster()];
  for (const each of [server, ...nodes]) cleanups.push(() => each.stop());
});
afterAll(async () => {
  for (const action of cleanups.reverse()) await action();
});

let lastBoot: Promise<unknown> = Promise.resolve();

/** One process for each entry. They boot one at a time, so that a small machine does not stall those that run. */
function start(capacity, ...processes) {
  const prefix = randomUUID();
  const boot = async (options) => {
    const all = { redis: server.url, timeout: '3s', prefix, capacity, ...options };
    const child = fork('test/processes/holder.mjs', [JSON.stringify(all)], { execArgv: [] });
    cleanups.push(() => child.kill('SIGKILL'));
    await once(child, 'message');
    const ask = async (...command) => (child.send(command), (await once(child, 'message'))[0].result);
    return { child, ask };
  };
  return Promise.all(processes.map((options) => (lastBoot = lastBoot.then(() => boot(options))) as any));
}

async function startBehindProxy() {
  const proxy = await startProxy(server.port);
  cleanups.push(proxy.close);
  const [holder, rival] = await start(2, { redis: proxy.url, instances: 1, timeout: '1s' }, {});
  const recover = async () => {
    proxy.losesReplies = proxy.losesRequests = false;
    proxy.cut();
    await until(async () => (await holder.ask('status')) === 'up');
  };
  const used = (count) => until(async () => (await sleep(100), (await rival.ask('used')) === count), 6000);
  return { proxy, holder, rival, recover, used };
}

// The longest come first, so that their processes boot first.
test.concurrent('a holder that works for a minute keeps its slot', async () => {
  const [holder, rival] = await start(1, {}, {});
  expect(await holder.ask('take')).toBe('taken');
  expect(await rival.ask('take', '60s')).toBe('refused');
  await holder.ask('free');
  expect(await rival.ask('take')).toBe('taken');
});

test.concurrent('after an outage longer than a lease, Redis has just the slots that are still held', async () => {
  const { proxy, holder, rival, recover, used } = await startBehindProxy();
  expect([await holder.ask('take'), await holder.ask('take')]).toEqual(['taken', 'taken']);
  proxy.losesRequests = true;
  await sleep(20_000);
  expect([await rival.ask('used'), await holder.ask('take')]).toEqual([0, 'refused']);
  await holder.ask('free');
  await recover();
  await used(1);
  await sleep(15_000);
  expect(await rival.ask('used')).toBe(1);
  await holder.ask('free');
  await used(0);
});

test.concurrent('a holder that is killed loses its slot within 15 s, while another renews its own', async () => {
  const [holder, rival] = await start(2, {}, {});
  expect([await rival.ask('take'), await holder.ask('take')]).toEqual(['taken', 'taken']);
  holder.child.kill('SIGKILL');
  expect(await rival.ask('take', '5s')).toBe('refused');
  await sleep(10_000);
  expect([await rival.ask('used'), await rival.ask('take')]).toEqual([1, 'taken']);
});

test.concurrent('a holder that closes keeps its slot while the work runs, though the close ends', async () => {
  const [holder, rival] = await start(1, {}, {});
  expect([await holder.ask('take'), await rival.ask('take')]).toEqual(['taken', 'refused']);
  await holder.ask('close');
  expect([await rival.ask('take'), await rival.ask('take', '20s')]).toEqual(['refused', 'taken']);
});

test.concurrent.each(['one Redis', 'a Cluster'])(
  'on %s, three processes never run more than capacity at once, nor more than their quota',
  async (store) => {
    const options = store === 'a Cluster' ? { clusterPort: nodes[0].port } : {};
    const workers = await start(4, options, options, options);
    const each = await Promise.all(workers.map(({ ask }) => ask('work', 150, 400, server.url)));
    const running = each.flat().filter(Number.isInteger);
    expect(Math.max(...running)).toBe(4);
    // On a Cluster, a call may be refused while another's charge is being refunded.
    expect(running.length).toBeGreaterThanOrEqual(store === 'a Cluster' ? 390 : 400);
    expect(running.length).toBeLessThanOrEqual(400);
    expect(new Set(each.flat().filter((result) => !Number.isInteger(result)))).toEqual(new Set(['calls']));
    await until(async () => (await workers[0].ask('used')) === 0);
  },
);

test.concurrent('a lost reply leaks no slot', async () => {
  const { proxy, holder, rival, recover, used } = await startBehindProxy();
  proxy.losesReplies = true;
  expect([await holder.ask('take'), await rival.ask('used')]).toEqual(['taken locally', 1]);
  proxy.losesRequests = true;
  await holder.ask('free');
  await recover();
  await used(0);
});
