// npm run bench:overload [-- filter ...]. Without a filter, it also rewrites the figures and the plot in docs/.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { whenCalm } from './calm.mjs';
import { publishOverload, summarizeOverload } from './overload-report.mjs';

const TIMEOUT_MS = 1000;
const PHASES = { before: 2000, overload: 8000, after: 2500 };
const USUAL_LOAD = 0.5;
const WORKS = [
  { title: 'A full pool, 2 times', bound: 'pool', times: 2 },
  { title: 'A full pool, 5 times', bound: 'pool', times: 5 },
  { title: 'A full CPU, 2 times', bound: 'cpu', times: 2 },
  { title: 'A full CPU, 5 times', bound: 'cpu', times: 5 },
  { title: 'I/O and then CPU, 2 times', bound: 'mixed', times: 2 },
];
const PROTECTIONS = { fastify: ['buckets', 'none', 'underPressure'], express: ['buckets', 'none'] };

/** Like a proxy's: it reuses an idle connection or opens one, and closes it on a timeout. It gives the status, or 0. */
function client(port) {
  const idle = [];
  const open = () => {
    const socket = connect({ port, host: '127.0.0.1', noDelay: true }).on('error', () => {});
    return socket.on('data', (data) => socket.answer?.(Number(data.latin1Slice(9, 12))));
  };
  const send = (priority) =>
    new Promise((resolve) => {
      let socket;
      do socket = idle.pop() ?? open();
      while (socket.destroyed);
      const timer = setTimeout(() => (socket.destroy(), resolve(0)), TIMEOUT_MS);
      socket.answer = (status) => (
        clearTimeout(timer),
        (socket.answer = undefined),
        idle.push(socket),
        resolve(status)
      );
      socket.write(`GET / HTTP/1.1\r\nHost: bench\r\nPriority: ${priority}\r\n\r\n`);
    });
  return { send, close: () => idle.forEach((socket) => socket.destroy()) };
}

async function withApp(settings, use) {
  const child = fork(new URL('overload-app.mjs', import.meta.url), [JSON.stringify(settings)]);
  const { send, close } = client((await once(child, 'message'))[0]);
  return use(send).finally(() => (close(), child.kill('SIGKILL')));
}

/** What the app serves in a closed loop, with no protection. Fewer callers would move in step, and leave the CPU idle. */
function measureCapacity(platform, bound) {
  return withApp({ platform, bound, protection: 'none' }, async (send) => {
    const [from, ms] = [performance.now() + 1000, 2000];
    let count = 0;
    const loop = async () => {
      while (performance.now() < from + ms) if ((await send(0)) === 200 && performance.now() >= from) count++;
    };
    await Promise.all(Array.from({ length: 150 }, loop));
    return (1000 * count) / (performance.now() - from);
  });
}

/** An open loop: requests start on time, whether or not earlier ones have been answered. */
async function offer(send, capacity, times) {
  const [start, requests] = [performance.now(), []];
  const overloadUntil = PHASES.before + PHASES.overload;
  for (let at = 0; at < overloadUntil + PHASES.after;) {
    while (at > performance.now() - start) await sleep(1);
    const request = { at: at - PHASES.before, isHigh: Math.random() < 0.2 };
    requests.push(send(Number(request.isHigh)).then((status) => ({ ...request, isGood: status === 200 })));
    at += 1000 / capacity / (at >= PHASES.before && at < overloadUntil ? times : USUAL_LOAD);
  }
  const all = await Promise.all(requests);
  const between = (from, until) => all.filter(({ at }) => at >= from && at < until);
  const good = (some) => some.filter(({ isGood }) => isGood).length;
  const high = between(0, PHASES.overload).filter(({ isHigh }) => isHigh);
  const lastBadAt = all.findLast(({ isGood }) => !isGood)?.at ?? 0;
  return {
    good: good(between(0, PHASES.overload)) / ((capacity * PHASES.overload) / 1000),
    high: good(high) / high.length,
    recoveryMs: lastBadAt > PHASES.overload + PHASES.after - 100 ? Infinity : Math.max(0, lastBadAt - PHASES.overload),
    curve: Array.from({ length: 25 }, (_, i) => (2 * good(between(500 * i - 2000, 500 * i - 1500))) / capacity),
  };
}

const filters = process.argv.slice(2);
const results = [];
for (const [platform, protections] of Object.entries(PROTECTIONS)) {
  const capacities = {};
  for (const { title, bound, times } of WORKS) {
    for (const protection of protections) {
      if (!filters.every((word) => [platform, bound, protection].includes(word))) continue;
      const capacity = (capacities[bound] ??= await whenCalm(() => measureCapacity(platform, bound)));
      const run = () => withApp({ platform, bound, protection }, (send) => offer(send, capacity, times));
      const result = { platform, title, protection, capacity, ...(await whenCalm(run)) };
      console.log(summarizeOverload(results[results.push(result) - 1]));
    }
  }
}
if (filters.length === 0) await publishOverload(results);
