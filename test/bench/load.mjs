import { once } from 'node:events';
import { connect } from 'node:net';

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
  const perSecond = (count * 1000) / (performance.now() - start);
  latencies.sort((a, b) => a - b);
  const percentile = (share) => latencies[Math.floor(latencies.length * share)];
  return { count, admitted, perSecond, p50: percentile(0.5), p99: percentile(0.99) };
}

/**
 * A keep-alive connection that reads no more than the status. A full HTTP client would be slower than
 * the app with no limiter, and would make every limiter look cheap.
 */
export async function httpCaller(port) {
  const request = Buffer.from('GET / HTTP/1.1\r\nHost: bench\r\n\r\n');
  const buffer = Buffer.alloc(4096);
  let answer;
  const onread = { buffer, callback: () => answer(buffer.latin1Slice(0, 12)) };
  const socket = connect({ port, host: '127.0.0.1', noDelay: true, onread });
  await once(socket, 'connect');
  return {
    decide: () => new Promise((resolve) => ((answer = resolve), socket.write(request))),
    allowed: (statusLine) => statusLine === 'HTTP/1.1 200',
    close: () => socket.destroy(),
  };
}
