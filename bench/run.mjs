// npm run bench [-- name ...]. Once every work has a result for this code, it rewrites the figures and the chart in docs/.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { RedisServer, startCluster } from '../test/support/redis-server.mjs';
import { backfill } from './backfill.mjs';
import { whenCalm } from './calm.mjs';
import { startDelay } from './delay.mjs';
import { drive, httpCaller } from './load.mjs';
import { publish, summary } from './report.mjs';
import { keepResult, keptResults } from './results.mjs';
import { CONTENDERS, ROOMY, WORKS } from './works.mjs';

const ROUNDS = 5;
const ROUND = { ms: 1500 };

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const medians = (rows) =>
  Object.fromEntries(Object.keys(rows[0]).map((key) => [key, median(rows.map((row) => row[key]))]));

async function stat(servers, pattern) {
  const texts = await Promise.all(servers.map(({ admin }) => admin.info()));
  return [...texts.join().matchAll(new RegExp(`^(?:${pattern}):([\\d.]+)`, 'gm'))].reduce(
    (sum, row) => sum + Number(row[1]),
    0,
  );
}

async function launch(name, work, [server]) {
  const port = work.roundTripMs ? await startDelay(server.port, work.roundTripMs) : server.port;
  const child = fork(
    new URL('contender.mjs', import.meta.url),
    [JSON.stringify({ ...work, ...CONTENDERS[name], port })],
    { execArgv: ['--expose-gc', '--import', new URL('steady.mjs', import.meta.url).href] },
  );
  const failed = once(child, 'exit').then(() => Promise.reject(new Error(`${name} failed, or was degraded`)));
  const reply = async () => (await Promise.race([once(child, 'message'), failed]))[0];
  const ready = await reply();
  const overHttp = async (extent) => {
    const callers = await Promise.all(
      Array.from({ length: extent.inFlight ?? work.inFlight }, () => httpCaller(ready.port)),
    );
    return Promise.race([drive(callers, extent), failed]).finally(() => callers.forEach(({ close }) => close()));
  };
  return { run: work.http ? overHttp : (extent) => (child.send(extent), reply()), stop: () => child.kill() };
}

async function measure(contender, work, servers) {
  const read = () =>
    Promise.all(['used_cpu_sys|used_cpu_user', 'total_net_input_bytes'].map((field) => stat(servers, field)));
  const before = await read();
  const result = await contender.run(ROUND);
  const [cpuSeconds, bytesIn] = (await read()).map((value, i) => value - before[i]);
  if (result.admitted !== (work.capacity === ROOMY ? result.count : 0)) throw new Error('Wrong decisions');
  return { ...result, redisMicros: (cpuSeconds * 1e6) / result.count, bytesIn: bytesIn / result.count };
}

/** In a new process each time, because V8 makes one process up to a tenth faster than the next. */
async function runRound(name, work, servers) {
  const contender = await launch(name, work, servers);
  // The load starts low, as an app's does. The warm-up also creates every key.
  await contender.run({ calls: 2000, ms: 500, inFlight: Math.min(4, work.inFlight) });
  await contender.run({ calls: work.keys });
  await contender.run(ROUND);
  return whenCalm(() => measure(contender, { ...work, ...CONTENDERS[name] }, servers)).finally(contender.stop);
}

/** Rounds are interleaved and their order rotated, so that a slow spell of the machine falls on all alike. */
async function race(label, entries, servers) {
  const runners = entries.map(([id, name, work]) => ({ id, name, work, rounds: [] }));
  for (let round = 0; round < ROUNDS; round++) {
    for (let i = 0; i < runners.length; i++) {
      const { name, work, rounds } = runners[(round + i) % runners.length];
      rounds.push(await runRound(name, work, servers));
    }
    const speeds = runners.map(({ id, rounds }) => `${id} ${Math.round(rounds[round].perSecond)}/s`);
    console.log(`${label} ${round + 1}/${ROUNDS}: ${speeds.join(', ')}`);
  }
  return Object.fromEntries(runners.map(({ id, rounds }) => [id, medians(rounds)]));
}

async function bytesPerBucket(work, servers) {
  const bytes = {};
  for (const name of work.contenders) {
    const contender = await launch(name, work, servers);
    await contender.run({ calls: 1 });
    await servers[0].admin.flushall();
    const before = await stat(servers, 'used_memory');
    await contender.run({ calls: work.keys });
    bytes[name] = ((await stat(servers, 'used_memory')) - before) / work.keys;
    console.log(`size: ${name} ${Math.round(bytes[name])} bytes`);
    contender.stop();
  }
  return bytes;
}

/** In a new process each time, because the table's growth is part of the question. */
async function pauses(work, servers) {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const longest = {};
    for (const name of work.contenders) {
      longest[name] = await whenCalm(async () => {
        const contender = await launch(name, work, servers);
        // On a few keys, so that the compiler's work is over.
        await contender.run({ ms: 500, keys: 100, inFlight: 1 });
        return (await contender.run({ pauses: true }).finally(contender.stop)).longestMs;
      });
    }
    const times = Object.entries(longest).map(([name, ms]) => `${name} ${ms.toFixed(1)} ms`);
    console.log(`pause ${rounds.push(longest)}/${ROUNDS}: ${times.join(', ')}`);
  }
  return medians(rounds);
}

async function perform(label, work, servers) {
  if (label === 'backfill') return backfill(servers[0]);
  if (label === 'size') return bytesPerBucket(work, servers);
  if (label === 'pause') return pauses(work, servers);
  if (label !== 'scale')
    return race(
      label,
      work.contenders.map((name) => [name, name, work]),
      servers,
    );
  // Each size gets its own database, as the size of Redis's tables is part of the question.
  return race(
    label,
    [100_000, 1_000_000].map((keys, db) => [keys, 'buckets', { ...work, keys, db }]),
    servers,
  );
}

const chosen = process.argv.slice(2);
const redis = await RedisServer.start();
const results = {};
try {
  for (const [label, work] of Object.entries(WORKS)) {
    if (chosen.length > 0 && !chosen.includes(label)) continue;
    await redis.admin.flushall();
    const cluster = work.cluster ? await startCluster() : undefined;
    results[label] = await perform(label, work, cluster ?? [redis]).finally(() =>
      cluster?.forEach((node) => node.stop()),
    );
    keepResult(label, results[label]);
  }
  console.log(`\n${summary(WORKS, results)}`);
  const all = keptResults(Object.keys(WORKS));
  if (all) await publish(WORKS, all, /redis_version:(\S+)/.exec(await redis.admin.info())[1]);
} finally {
  await redis.stop();
}
