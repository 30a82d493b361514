// npm run bench [-- name ...]. Once every work has a result for this code, it rewrites the figures in docs/ and the README.
import { RedisServer, startCluster } from '../test/support/redis-server.mjs';
import { backfill } from './backfill.mjs';
import { whenCalm } from './calm.mjs';
import { launch, medians, race, stat } from './race.mjs';
import { publish, summary } from './report.mjs';
import { keepResult, keptResults } from './results.mjs';
import { CONTENDERS, WORKS } from './works.mjs';

const settingsOf = (name, work) => ({ ...work, ...CONTENDERS[name] });

async function withContender(name, work, servers, use) {
  const contender = await launch(settingsOf(name, work), servers);
  return use(contender).finally(contender.stop);
}

async function bytesPerBucket(work, servers) {
  const bytes = {};
  for (const name of work.contenders) {
    await servers[0].admin.flushall();
    bytes[name] = await withContender(name, work, servers, async ({ run }) => {
      await run({ calls: 1 });
      const before = await stat(servers, 'used_memory');
      await run({ calls: work.keys });
      return ((await stat(servers, 'used_memory')) - before) / work.keys;
    });
    console.log(`size: ${name} ${Math.round(bytes[name])} bytes`);
  }
  return bytes;
}

async function longestPause({ run }) {
  // On a few keys, so that the compiler's work is over.
  await run({ ms: 500, keys: 100, inFlight: 1 });
  const { longestMs } = await run({ pauses: true });
  return longestMs;
}

/** In a new process each time, because the table's growth is part of the question. */
async function pauses(work, servers) {
  const rounds = [];
  while (rounds.length < work.processes) {
    const longest = {};
    for (const name of work.contenders) {
      longest[name] = await whenCalm(() => withContender(name, work, servers, longestPause));
    }
    rounds.push(longest);
    const times = Object.entries(longest).map(([name, ms]) => `${name} ${ms.toFixed(1)} ms`);
    console.log(`pause ${rounds.length}/${work.processes}: ${times.join(', ')}`);
  }
  return medians(rounds);
}

function scale(work) {
  const entries = [100_000, 1_000_000].map((keys) => [keys, { ...settingsOf('buckets', work), keys }]);
  return race('scale', Object.fromEntries(entries));
}

const OTHER_THAN_RACES = { backfill, size: bytesPerBucket, pause: pauses, scale };

async function perform(label, work, redis) {
  await redis.admin.flushall();
  if (label in OTHER_THAN_RACES) return OTHER_THAN_RACES[label](work, [redis]);

  const entries = Object.fromEntries(work.contenders.map((name) => [name, settingsOf(name, work)]));
  if (!work.cluster) return race(label, entries);
  const cluster = await startCluster();
  return race(label, entries, cluster).finally(() => Promise.all(cluster.map((node) => node.stop())));
}

const chosen = process.argv.slice(2);
const labels = Object.keys(WORKS).filter((label) => chosen.length === 0 || chosen.includes(label));
const redis = await RedisServer.start();
const results = {};
try {
  for (const label of labels) {
    try {
      results[label] = await perform(label, WORKS[label], redis);
      keepResult(label, results[label]);
    } catch (error) {
      // The other works go on, so that only this one has to be run again.
      console.error(`The work "${label}" has no result. Repeat it with: npm run bench -- ${label}\n`, error);
      process.exitCode = 1;
    }
  }
  console.log(`\n${summary(WORKS, results)}`);
  const all = keptResults(Object.keys(WORKS));
  if (all) await publish(WORKS, all, /redis_version:(\S+)/.exec(await redis.admin.info())[1]);
} finally {
  await redis.stop();
}
