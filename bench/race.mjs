// Times several contenders on one work, in short rounds that take turns.
import { RedisServer } from '../test/support/redis-server.mjs';
import { whenCalm } from './calm.mjs';
import { startChild } from './child.mjs';
import { startDelay } from './delay.mjs';
import { drive, httpCaller } from './load.mjs';
import { ROOMY } from './works.mjs';

/** Each round follows this much of the same load, which is not timed. */
const LEAD_IN_MS = 40;

const sum = (values) => values.reduce((a, b) => a + b, 0);
export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

export function medians(rows) {
  return Object.fromEntries(Object.keys(rows[0]).map((key) => [key, median(rows.map((row) => row[key]))]));
}

/** The sum of the fields of `INFO` that match the pattern, over all the servers. */
export async function stat(servers, pattern) {
  const texts = await Promise.all(servers.map(({ admin }) => admin.info()));
  const matches = texts.join().matchAll(new RegExp(`^(?:${pattern}):(?<value>[\\d.]+)`, 'gm'));
  return sum([...matches].map(({ groups }) => Number(groups.value)));
}

/** @param settings Those of the work and of the contender. */
export async function launch(settings, [server]) {
  const port = settings.roundTripMs ? await startDelay(server.port, settings.roundTripMs) : server.port;
  const child = await startChild('contender.mjs', { ...settings, port });
  if (!settings.http) return { settings, run: child.ask, stop: child.stop };

  const callers = await Promise.all(
    Array.from({ length: settings.inFlight }, () => httpCaller(child.ready.port, settings)),
  );
  return {
    settings,
    run: (extent) => child.unlessFailed(drive(callers.slice(0, extent.inFlight), extent)),
    stop() {
      for (const caller of callers) caller.close();
      return child.stop();
    },
  };
}

/** The load starts low, as an app's does. The warm-up also creates every key. */
async function warmUp({ settings, run }) {
  await run({ calls: 2000, ms: 200, inFlight: Math.min(4, settings.inFlight) });
  await run({ calls: settings.keys });
  await run({ ms: settings.warmUpMs });
}

async function redisUse(servers) {
  return {
    cpuSeconds: await stat(servers, 'used_cpu_sys|used_cpu_user'),
    bytesIn: await stat(servers, 'total_net_input_bytes'),
  };
}

async function timeRound({ settings, run, servers }) {
  await run({ ms: settings.leadInMs ?? LEAD_IN_MS });
  const before = await redisUse(servers);
  const result = await run({ ms: settings.roundMs });
  const after = await redisUse(servers);

  const rightlyAdmitted = settings.capacity === ROOMY ? result.count : 0;
  if (result.admitted !== rightlyAdmitted) throw new Error(`${settings.title} made wrong decisions`);
  return { ...result, cpuSeconds: after.cpuSeconds - before.cpuSeconds, bytesIn: after.bytesIn - before.bytesIn };
}

/** One round for each contender, starting with the one at `first`. The results are in the order of the contenders. */
async function timeEach(contenders, first) {
  const results = [];
  for (let i = 0; i < contenders.length; i++) {
    const index = (first + i) % contenders.length;
    results[index] = await timeRound(contenders[index]);
  }
  return results;
}

/** The rates are over all the rounds, so that a round with a long garbage collection counts too. */
function combine(rounds) {
  const total = (field) => sum(rounds.map((round) => round[field]));
  const { p50, p99 } = medians(rounds);
  return {
    perSecond: total('perSecond') / rounds.length,
    p50,
    p99,
    redisMicros: (total('cpuSeconds') * 1e6) / total('count'),
    bytesIn: total('bytesIn') / total('count'),
  };
}

/** With a Redis of its own, a contender does not pay for the others' keys. They share only a Cluster. */
async function launchWithServers(settings, cluster) {
  if (cluster) return { ...(await launch(settings, cluster)), servers: cluster };

  const server = await RedisServer.start();
  try {
    const contender = await launch(settings, [server]);
    return { ...contender, servers: [server], stop: () => contender.stop().finally(() => server.stop()) };
  } catch (error) {
    await server.stop();
    throw error;
  }
}

/** Gives each contender one new process. Their order rotates, so that a slow spell of the machine falls on all alike. */
async function heat(allSettings, number, cluster) {
  const launches = await Promise.allSettled(allSettings.map((settings) => launchWithServers(settings, cluster)));
  const contenders = launches.map(({ value }) => value).filter(Boolean);
  try {
    const failure = launches.find(({ status }) => status === 'rejected');
    if (failure) throw failure.reason;
    for (let i = 0; i < contenders.length; i++) await warmUp(contenders[(number + i) % contenders.length]);

    const { rounds } = allSettings[0];
    const passes = [];
    for (let i = 0; i < rounds; i++) passes.push(await whenCalm(() => timeEach(contenders, number * rounds + i)));
    return contenders.map((_, i) => combine(passes.map((pass) => pass[i])));
  } finally {
    await Promise.all(contenders.map(({ stop }) => stop()));
  }
}

/**
 * There are several heats, because V8 makes one process up to a tenth faster than the next.
 * @param entries The settings of each contender, by its name.
 */
export async function race(label, entries, cluster) {
  const names = Object.keys(entries);
  // On a Cluster, ours must not share counts or overrides. Each prefix is as long as the default.
  const allSettings = names.map((name, i) => ({ ...entries[name], prefix: String(i).padStart(2, '0') }));
  const { processes } = allSettings[0];

  const heats = [];
  for (let number = 0; number < processes; number++) {
    const results = await heat(allSettings, number, cluster);
    heats.push(results);
    const speeds = names.map((name, i) => `${name} ${Math.round(results[i].perSecond)}/s`);
    console.log(`${label} ${number + 1}/${processes}: ${speeds.join(', ')}`);
  }
  return Object.fromEntries(names.map((name, i) => [name, medians(heats.map((results) => results[i]))]));
}
