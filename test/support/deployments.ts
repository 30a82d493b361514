import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { atOnce, cleanUp, ownRedis } from './harness.js';
import { until } from './net.mjs';
import { startCluster } from './redis-server.mjs';

/** The rules in docs/production.md of release 0.1.0. They must stay enough for what that release could do. */
export const RELEASED_ACL = '~rl:* +eval +evalsha +time +mget +psetex +del'.split(' ');
export const RELEASED_CLUSTER_ACL = [...RELEASED_ACL, '+cluster|slots', '+asking'];

export const addressOf = ({ host, port }) => ({ host, port });

/** A certificate for 127.0.0.1, and the lines that make a server use it. */
export function certificate() {
  const folder = mkdtempSync(join(tmpdir(), 'buckets-tls-'));
  cleanUp(() => rmSync(folder, { recursive: true }));
  const key = '-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key';
  const request = `req -x509 ${key} -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1`;
  execFileSync('openssl', request.split(' '), { cwd: folder, stdio: 'pipe' });
  const files = [`tls-cert-file ${folder}/cert`, `tls-key-file ${folder}/key`, `tls-ca-cert-file ${folder}/cert`];
  return {
    ca: readFileSync(join(folder, 'cert'), 'utf8'),
    config: (port) => [`tls-port ${port}`, ...files, 'tls-auth-clients no'],
  };
}

export async function ownCluster(spares = 0) {
  const nodes = await startCluster(spares);
  cleanUp(() => Promise.all(nodes.map((node) => node.stop())));
  return nodes;
}

/** A Cluster of one master. It takes two seconds to accept writes, like any other. */
export async function oneNodeCluster(busPort, config: string[] = []) {
  const node = await ownRedis([
    'cluster-enabled yes',
    `cluster-port ${busPort}`,
    'cluster-announce-ip 127.0.0.1',
    ...config,
  ]);
  await node.admin.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16383);
  await until(async () => (await node.admin.cluster('INFO')).includes('state:ok'));
  return node;
}

/** A master, its replica, and Sentinels that know them and each other. `redis` names only the first Sentinel. */
export async function ownSentinels(count = 1) {
  const master = await ownRedis(['repl-diskless-sync-delay 0']);
  const replica = await ownRedis([`replicaof 127.0.0.1 ${master.port}`]);
  await until(async () => (await master.admin.info('replication')).includes('state=online'));
  const watch = [`sentinel monitor main 127.0.0.1 ${master.port} 1`, 'sentinel down-after-milliseconds main 2000'];
  const sentinels = await atOnce(count, () => ownRedis(watch, ['--sentinel']));
  for (const { admin } of sentinels) {
    await until(async () => /master-link-status,ok/.test(String(await admin.call('SENTINEL', 'REPLICAS', 'main'))));
    await until(async () => (await admin.call('SENTINEL', 'SENTINELS', 'main')).length === count - 1);
  }
  return { master, replica, sentinels, redis: { name: 'main', sentinels: [addressOf(sentinels[0])] } };
}
