import { findOrFetch } from '../support/binaries.mjs';
import { freePort } from '../support/net.mjs';
import { runServer } from '../support/server-process.mjs';

export const natsBinary = () =>
  findOrFetch({ names: ['nats-server'], packages: ['nats-server'], path: 'usr/sbin/nats-server' });

export async function startNats() {
  const port = await freePort();
  const stop = await runServer(natsBinary(), ['--addr', '127.0.0.1', '--port', String(port)], { port });
  return { url: `nats://127.0.0.1:${port}`, stop };
}
