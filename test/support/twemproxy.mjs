import { findOrFetch } from './binaries.mjs';
import { freePort } from './net.mjs';
import { runServer } from './server-process.mjs';

export const twemproxyBinary = () =>
  findOrFetch({ names: ['nutcracker'], packages: ['nutcracker'], path: 'usr/sbin/nutcracker' });

/** Shards keys over `redisServers`, which need not be up. With `hashTag`, only a key's part in braces is hashed. */
export async function startTwemproxy(redisServers, { hashTag = false } = {}) {
  const [port, statsPort] = await Promise.all([freePort(), freePort()]);
  const config = [
    'pool:',
    `  listen: 127.0.0.1:${port}`,
    '  redis: true',
    // The default hash, FNV, puts keys that differ only at the end on one shard.
    '  hash: murmur',
    ...(hashTag ? ['  hash_tag: "{}"'] : []),
    '  servers:',
    // Named, so that a key's shard does not depend on the ports of this run.
    ...redisServers.map(({ host, port }, i) => `    - ${host}:${port}:1 shard${i}`),
  ];
  // An empty log path means stderr. The statistics would otherwise listen on a fixed, public port.
  const args = ['-c', 'conf', '-o', '', '-p', 'pid', '-a', '127.0.0.1', '-s', String(statsPort)];
  const stop = await runServer(twemproxyBinary(), args, { port, files: { conf: config.join('\n') } });
  return { url: `redis://127.0.0.1:${port}`, stop };
}
