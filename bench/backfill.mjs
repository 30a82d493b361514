// Three processes pace a backfill against one provider that enforces its limit. A fourth sends urgent calls meanwhile.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { RedisServer } from '../test/support/redis-server.mjs';
import { whenCalm } from './calm.mjs';

/** The provider allows this many calls in any window. */
export const PROVIDER = { calls: 200, windowMs: 10_000 };
const [RUN_MS, URGENT_AT_MS, URGENT_CALLS] = [40_000, 20_000, 30];

/** The pacers run side by side, because each leaves the CPU nearly idle. Their bursts are kept this far apart. */
const APART_MS = 2500;

export const PACERS = {
  bucketsWindow: 'nestjs-buckets, a sliding window of 10.1 s',
  bucketsEven: 'nestjs-buckets, a leaky bucket at 98%',
  bucketsReserved: 'nestjs-buckets, a token bucket with 30 `reserved`',
  bottleneck: 'bottleneck, `minTime` at 98%',
};

async function startProvider() {
  const provider = { admitted: [], refused: 0 };
  const server = createServer((req, res) => {
    if (req.method !== 'POST') return res.end();
    const now = performance.now();
    const isFull = provider.admitted.at(-PROVIDER.calls) > now - PROVIDER.windowMs;
    if (isFull) provider.refused++;
    else provider.admitted.push(now);
    res.writeHead(isFull ? 429 : 200).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return Object.assign(provider, { server, url: `http://127.0.0.1:${server.address().port}` });
}

/** Each pacer has a Redis, a provider and four processes of its own. */
async function prepare(pacer) {
  const redis = await RedisServer.start();
  const provider = await startProvider();
  const settings = JSON.stringify({ pacer, port: redis.port, url: provider.url });
  const workers = Array.from({ length: 4 }, () => fork(new URL('backfill-worker.mjs', import.meta.url), [settings]));
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  return { pacer, redis, provider, workers };
}

async function run({ redis, provider, workers }) {
  try {
    await redis.admin.config('RESETSTAT');
    const startedAt = performance.now();
    for (const worker of workers.slice(1)) worker.send({ calls: 700, isUrgent: false });
    await sleep(URGENT_AT_MS);
    workers[0].send({ calls: URGENT_CALLS, isUrgent: true });
    const urgent = once(workers[0], 'message').then(([ms]) => ms);
    await sleep(RUN_MS - URGENT_AT_MS);
    const commands = Number(/total_commands_processed:(\d+)/.exec(await redis.admin.info('stats'))[1]);
    const admitted = provider.admitted.filter((at) => at < startedAt + RUN_MS);
    const calls = admitted.length;
    // The time from each call to the one a whole allowance later. A count would flatter a pacer that bursts.
    const spans = admitted.slice(PROVIDER.calls).map((at, i) => at - admitted[i]);
    const share = (PROVIDER.windowMs * spans.length) / spans.reduce((a, b) => a + b);
    const { refused } = provider;
    const urgentMs = await Promise.race([urgent, sleep(0, Infinity)]);
    return { refused, share, commandsEach: commands / calls, urgentMs };
  } finally {
    for (const worker of workers) worker.kill();
    provider.server.close().closeAllConnections();
    await redis.stop();
  }
}

async function runAll() {
  const setups = [];
  for (const pacer of Object.keys(PACERS)) setups.push(await prepare(pacer));
  const results = setups.map(async (setup, i) => {
    await sleep(i * APART_MS);
    return [setup.pacer, await run(setup)];
  });
  return Object.fromEntries(await Promise.all(results));
}

export function backfill() {
  return whenCalm(runAll);
}
