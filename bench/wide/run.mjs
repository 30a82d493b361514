// npm run bench:wide [-- interface ...]. A run of all the interfaces rewrites its table in docs/performance.md.
import { RedisServer } from '../../test/support/redis-server.mjs';
import { freePort } from '../../test/support/net.mjs';
import { startChild } from '../child.mjs';
import { drive } from '../load.mjs';
import { median } from '../race.mjs';
import { replaceFigures, table } from '../report.mjs';
import { CALLERS } from './callers.mjs';
import { FEATURES, featuresOf, IN_FLIGHT, INTERFACES, keysOf, SIZES } from './cases.mjs';

/** The compiler's threads count as CPU time too, so the first rounds are only a warm-up. */
const WARM_UP_ROUNDS = 3;
const ROUNDS = 5;
const ROUND_MS = 140;

function inputOf(feature, { fields }) {
  const entries = Array.from({ length: fields }, (_, i) => [`field${i}`, `value ${i}`]);
  if (FEATURES[feature].hasPassword) entries.push(['password', 'secret']);
  return JSON.stringify(Object.fromEntries(entries));
}

/** The connections are new each time, because Express closes those that have been idle for 5 s. */
async function callFromOutside(child, { interfaceName, size, nextKey }, feature) {
  const input = inputOf(feature, size);
  const next = () => ({ feature, key: nextKey(), input });
  const connect = () => CALLERS[interfaceName](child.ready.port, next);
  const callers = await Promise.all(Array.from({ length: IN_FLIGHT }, connect));
  try {
    await child.unlessFailed(drive(callers, { calls: 2 * IN_FLIGHT }));
    return await timed(child, () => child.unlessFailed(drive(callers, { ms: ROUND_MS })));
  } finally {
    for (const caller of callers) caller.close();
  }
}

async function timed(child, call) {
  const before = await child.ask({});
  const { count, admitted } = await call();
  const after = await child.ask({});
  return { micros: (after.cpuMicros - before.cpuMicros) / count, hasFailed: admitted !== count };
}

/** The CPU time of one call, in µs. */
async function timeRound(child, settings, feature) {
  const { micros, hasFailed } = await (settings.interfaceName in CALLERS
    ? callFromOutside(child, settings, feature)
    : timed(child, () => child.ask({ feature, ms: ROUND_MS })));
  if (hasFailed) throw new Error(`${settings.title}: a call of "${feature}" was refused, or failed`);
  return micros;
}

/** For each feature, the CPU time that it adds to a call. For `none`, the whole time. */
async function timeFeatures(interfaceName, size, redis) {
  await redis.admin.flushall();
  const features = featuresOf(interfaceName);
  const ports = { redisPort: redis.port, freePort: await freePort() };
  const settings = { title: INTERFACES[interfaceName], interfaceName, size, features, nextKey: keysOf(size), ...ports };
  const child = await startChild('wide/contender.mjs', settings);

  const rounds = [];
  try {
    while (rounds.length < WARM_UP_ROUNDS + ROUNDS) {
      const round = {};
      for (const feature of features) round[feature] = await timeRound(child, settings, feature);
      rounds.push(round);
    }
  } finally {
    await child.stop();
  }

  const usualOf = (feature) => median(rounds.slice(WARM_UP_ROUNDS).map((round) => round[feature]));
  const addedBy = (feature) => usualOf(feature) - (feature === 'none' ? 0 : usualOf('none'));
  return Object.fromEntries(features.map((feature) => [feature, addedBy(feature)]));
}

function report(results) {
  const rounded = (micros) => Number(micros.toPrecision(2)).toLocaleString('en-US');
  const cell = ({ usual, large }, feature) =>
    feature in usual ? `${rounded(usual[feature])} / ${rounded(large[feature])}` : '–';
  const rows = Object.entries(FEATURES).map(([feature, { title }]) => [
    title,
    ...Object.values(results).map((sizes) => cell(sizes, feature)),
  ]);
  return table(['CPU µs added: usual / large', ...Object.keys(results).map((name) => INTERFACES[name])], rows);
}

const chosen = process.argv.slice(2);
const redis = await RedisServer.start();
const results = {};
try {
  for (const name of chosen.length > 0 ? chosen : Object.keys(INTERFACES)) {
    const usual = await timeFeatures(name, SIZES.usual, redis);
    const large = await timeFeatures(name, SIZES.large, redis);
    results[name] = { usual, large };
    console.log(`${INTERFACES[name]}: done after ${Math.round(process.uptime())} s`);
  }
} finally {
  await redis.stop();
}
console.log(`\n${report(results)}`);
if (chosen.length === 0) await replaceFigures('docs/performance.md', report(results), 'wide');
