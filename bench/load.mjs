import { once } from 'node:events';
import { connect } from 'node:net';
import { setImmediate as nextTurnOfTheLoop, setTimeout as sleep } from 'node:timers/promises';

/** One call in this many is timed, so that the timing does not slow the fastest. */
const SAMPLE_EVERY = 17;

/** Runs a closed loop for each of `callers`, until `ms` have passed or `calls` were made. */
export async function drive(callers, { ms = Infinity, calls = Infinity }) {
  const latencies = [];
  let [count, admitted, over] = [0, 0, false];
  const start = performance.now();
  const loop = async ({ decide, allowed }) => {
    while (!over && count < calls) {
      const sentAt = count++ % SAMPLE_EVERY === 0 ? performance.now() : 0;
      let result;
      try {
        result = await decide();
      } catch (rejection) {
        result = rejection;
      }
      if (allowed(result)) admitted++;
      if (sentAt === 0) continue;
      const now = performance.now();
      latencies.push(now - sentAt);
      over = now - start > ms;
    }
  };
  await Promise.all(callers.map(loop));
  return summarise(count, admitted, latencies, performance.now() - start);
}

/** An open loop: calls start at a fixed rate, whether or not earlier ones have been answered. */
export async function offer({ decide, allowed }, perSecond, { ms }) {
  const [latencies, calls] = [[], []];
  let admitted = 0;
  const start = performance.now();
  for (let now = start; now - start < ms; now = performance.now()) {
    while (calls.length < ((now - start) * perSecond) / 1000) {
      const dueAt = start + (calls.length * 1000) / perSecond;
      const answered = (result) => ((admitted += Number(allowed(result))), latencies.push(performance.now() - dueAt));
      calls.push(decide().then(answered, answered));
    }
    await sleep(1);
  }
  await Promise.all(calls);
  // The first answer cannot come before one round trip.
  return summarise(calls.length, admitted, latencies, performance.now() - start - latencies[0]);
}

/** The longest time from one decision to the next, with timers and garbage collection in between. */
export async function longestPause(decide, calls) {
  // Collecting the boot's garbage takes up to 10 ms, and would fall in some runs and not in others.
  globalThis.gc();
  let [longestMs, last] = [0, performance.now()];
  for (let i = 0; i < calls; i++) {
    // Not in base 10: V8 keeps the text of recent decimal numbers, and spends 2 ms at a time on copying them.
    await decide(`user:${i.toString(36)}`);
    if (i % 100 === 0) await nextTurnOfTheLoop();
    const now = performance.now();
    [longestMs, last] = [Math.max(longestMs, now - last), now];
  }
  return { longestMs };
}

function summarise(count, admitted, latencies, ms) {
  const perSecond = (count * 1000) / ms;
  latencies.sort((a, b) => a - b);
  const percentile = (share) => latencies[Math.floor(latencies.length * share)];
  return { count, admitted, perSecond, p50: percentile(0.5), p99: percentile(0.99) };
}

/** A connection with one call under way at a time. Each answer must come in one piece, and its text is the result. */
export async function socketCaller(port, nextRequest, allowed) {
  const buffer = Buffer.alloc(4096);
  let answer;
  const onread = { buffer, callback: (length) => answer(buffer.latin1Slice(0, length)) };
  const socket = connect({ port, host: '127.0.0.1', noDelay: true, onread });
  await once(socket, 'connect');
  const decide = () =>
    new Promise((resolve) => {
      answer = resolve;
      socket.write(nextRequest());
    });
  return { decide, allowed, close: () => socket.destroy() };
}

/**
 * A keep-alive connection that reads no more than the status. A full HTTP client would be slower than
 * the app with no limiter, and would make every limiter look cheap.
 */
export function httpCaller(port, { isProxied = false } = {}) {
  const nextRequest = isProxied ? nextProxiedRequest : () => PLAIN_REQUEST;
  return socketCaller(port, nextRequest, (answer) => answer.startsWith('HTTP/1.1 200'));
}

const requestWith = (headers) => Buffer.from(`GET / HTTP/1.1\r\nHost: bench\r\n${headers}\r\n`);
const PLAIN_REQUEST = requestWith('');
const PROXIED_REQUESTS = Array.from({ length: 1000 }, (_, client) =>
  requestWith(`X-Forwarded-For: 2001:db8:${client}:1200:8d3:1319:8a2e:370\r\n`),
);
let proxiedCount = 0;

function nextProxiedRequest() {
  proxiedCount++;
  return PROXIED_REQUESTS[proxiedCount % PROXIED_REQUESTS.length];
}
