// npm run bench:overload [-- word ...]. A word is a load, a platform or a protection, and narrows the run to those.
// Without words, it also rewrites the figures and the plot in docs/. To do that in parts, run each, and then `publish`.
//
// Each cell is one run. PostgreSQL is on loopback, and the app has a `pg` pool of 10. A read takes about 1 ms, a write
// 20 ms, a report 1.5 to 2.5 s, and the CPU work 2 ms. Handlers of 50 ms get a new connection for each request.
//
// The load is an open loop, and a fifth of the requests have high priority. Capacity is what a closed loop gets with no
// protection. Recovery is the time until the last failure after the load fell.
//
// Reports overload the pool for 30 s, beside 50 reads and 10 writes a second, and a job that takes 40 ms of every 400.
// The other overloads last 8 s, with half of the capacity before and after.
//
// @fastify/under-pressure has a `maxEventLoopDelay` of 100 and a `maxEventLoopUtilization` of 0.98, and lets high
// priority pass. It does not exist for Express.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import pg from 'pg';
import { whenCalm } from './calm.mjs';
import { Client } from './overload-client.mjs';
import { LOADS } from './overload-loads.mjs';
import { publishOverload, summarizeOverload } from './overload-report.mjs';
import { startPostgres } from './postgres.mjs';

const PROTECTIONS = { fastify: ['buckets', 'none', 'underPressure'], express: ['buckets', 'none'] };
const SAVED = '.cache/overload.json';
const TABLES = `
  CREATE TABLE products AS SELECT id, md5(id::text) AS name, id % 100 AS price FROM generate_series(1, 1000) AS id;
  ALTER TABLE products ADD PRIMARY KEY (id);
  CREATE TABLE orders (product integer)`;

async function withApp({ keepAlive, ...settings }, use) {
  const child = fork(new URL('overload-app.mjs', import.meta.url), [JSON.stringify(settings)]);
  const exited = new AbortController();
  child.once('exit', () => exited.abort('The app has exited.'));
  const [{ port }] = await once(child, 'message', { signal: exited.signal });
  const named = new Set();
  child.on('message', ({ routes }) => routes.forEach((route) => named.add(route)));
  const client = new Client(port, { keepAlive });
  try {
    return await use(client, named);
  } finally {
    client.close();
    child.kill('SIGKILL');
  }
}

/** What the app serves in a closed loop, with no protection. Fewer callers would move in step, and leave the CPU idle. */
function measureCapacity({ platform, load }, connection) {
  const { capacityOf: route, callers = 150 } = LOADS[load];
  return withApp({ platform, protection: 'none', connection }, async (client) => {
    const from = performance.now() + 1000;
    const until = from + 2000;
    let count = 0;
    const call = async () => {
      while (performance.now() < until) {
        const status = await client.send({ route, isHigh: false, timeoutMs: 1000 });
        const now = performance.now();
        if (status === 200 && now >= from && now < until) count++;
      }
    };
    await Promise.all(Array.from({ length: callers }, call));
    return (1000 * count) / (until - from);
  });
}

function measure({ platform, load, protection }, capacity, connection) {
  const { requests, judge, job, keepAlive } = LOADS[load];
  return withApp({ platform, protection, connection, job, keepAlive }, async (client, named) => {
    const answers = await client.offer(requests(capacity));
    return { platform, load, protection, capacity, named: [...named], ...judge(answers, capacity) };
  });
}

/** Words of the same sort add up, and words of different sorts narrow each other. */
function cellsFor(words) {
  const all = Object.entries(LOADS).flatMap(([load, { platforms }]) =>
    platforms.flatMap((platform) => PROTECTIONS[platform].map((protection) => ({ platform, load, protection }))),
  );
  const unknown = words.find((word) => !all.some((cell) => Object.values(cell).includes(word)));
  if (unknown) throw new Error(`"${unknown}" is no platform, protection or load (${Object.keys(LOADS).join(', ')}).`);
  const isNarrowed = (sort) => all.some((cell) => words.includes(cell[sort]));
  return all.filter((cell) => Object.keys(cell).every((sort) => !isNarrowed(sort) || words.includes(cell[sort])));
}

async function run(cells, save) {
  const { connection, stop } = await startPostgres();
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stop().then(() => process.exit(1)));
  try {
    const database = new pg.Client(connection);
    await database.connect();
    await database.query(TABLES);
    await database.end();

    const capacities = {};
    for (const cell of cells) {
      const route = LOADS[cell.load].capacityOf;
      const key = `${cell.platform} ${route}`;
      if (route) capacities[key] ??= await whenCalm(() => measureCapacity(cell, connection));
      const result = await whenCalm(() => measure(cell, capacities[key], connection));
      console.log(summarizeOverload(result));
      save(result);
    }
  } finally {
    await stop();
  }
}

const keyOf = ({ platform, load, protection }) => `${platform} ${load} ${protection}`;
const results = existsSync(SAVED) ? JSON.parse(readFileSync(SAVED, 'utf8')) : {};
const words = process.argv.slice(2);
const onlyPublishes = words.includes('publish');
if (!onlyPublishes) {
  mkdirSync('.cache', { recursive: true });
  await run(cellsFor(words), (result) => {
    results[keyOf(result)] = result;
    writeFileSync(SAVED, JSON.stringify(results));
  });
}
if (onlyPublishes || words.length === 0) {
  const keys = cellsFor([]).map(keyOf);
  const missing = keys.filter((key) => !results[key]);
  if (missing.length > 0) throw new Error(`These have not been run: ${missing.join(', ')}.`);
  await publishOverload(keys.map((key) => results[key]));
}
