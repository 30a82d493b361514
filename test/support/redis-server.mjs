import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { findOrFetch } from './binaries.mjs';
import { freePort, until } from './net.mjs';

const HOST = '127.0.0.1';

export const redisBinary = () =>
  findOrFetch({
    names: ['redis-server', 'valkey-server'],
    packages: ['redis-server', 'redis-tools'],
    path: 'usr/bin/redis-server',
  });

/** A real server on a free loopback port, with `admin` as a client for the test's own use. */
export class RedisServer {
  static async start(config = [], flags = []) {
    const server = new RedisServer(await freePort(), config, flags);
    await server.launch();
    return server;
  }

  constructor(port, config = [], flags = []) {
    this.host = HOST;
    this.port = port;
    this.url = `redis://${HOST}:${port}`;
    this.flags = flags;
    this.folder = mkdtempSync(join(tmpdir(), 'buckets-redis-'));
    const persistence = flags.includes('--sentinel') ? [] : ['save ""'];
    writeFileSync(join(this.folder, 'conf'), [`port ${port}`, `bind ${HOST}`, ...persistence, ...config].join('\n'));
  }

  async launch() {
    const { command, env } = redisBinary();
    const child = spawn(command, [join(this.folder, 'conf'), ...this.flags], { cwd: this.folder, env });
    this.child = child;
    let log = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (log += text));
    await until(() => {
      if (child.exitCode !== null) throw new Error(`Redis did not start:\n${log}`);
      return /Server initialized|Sentinel ID/.test(log);
    });
    this.admin = new Redis(this.port, HOST, { enableReadyCheck: false, retryStrategy: () => 20, disconnectTimeout: 0 });
    this.admin.on('error', () => {});
    await this.admin.info('server');
  }

  freeze() {
    this.child.kill('SIGSTOP');
  }

  thaw() {
    this.child.kill('SIGCONT');
  }

  async kill() {
    this.admin?.disconnect();
    if (this.child?.kill('SIGKILL')) await once(this.child, 'exit');
  }

  async stop() {
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true });
  }

  /** The keys that belong to callers, without the registry and the overrides. */
  callerKeys(prefix = '*') {
    return this.admin.keys(`${prefix}:{????????????????}*`);
  }

  /** The script calls served since the statistics were last reset, and the microseconds they took. */
  async scriptStats() {
    const rows = [...(await this.admin.info('commandstats')).matchAll(/cmdstat_eval(?:sha)?:calls=(\d+),usec=(\d+)/g)];
    const total = (column) => rows.reduce((sum, row) => sum + Number(row[column]), 0);
    return { calls: total(1), micros: total(2) };
  }
}

/** Three masters that share the slots evenly, then `spares` nodes that have none. */
export async function startCluster(spares = 0) {
  const nodes = [];
  for (let i = 0; i < 3 + spares; i++) {
    const bus = await freePort();
    const node = await RedisServer.start([
      'cluster-enabled yes',
      `cluster-port ${bus}`,
      'cluster-node-timeout 1500',
      'cluster-require-full-coverage no',
      'repl-diskless-sync-delay 0',
    ]);
    node.id = await node.admin.cluster('MYID');
    if (i < 3) await node.admin.call('CLUSTER', 'ADDSLOTSRANGE', i * 5462, Math.min(16383, (i + 1) * 5462 - 1));
    await node.admin.call('CLUSTER', 'SET-CONFIG-EPOCH', i + 1);
    for (const other of nodes) await other.admin.call('CLUSTER', 'MEET', HOST, node.port, bus);
    nodes.push(node);
  }
  const formed = new RegExp(`state:ok.*slots_ok:16384.*known_nodes:${nodes.length}`, 's');
  for (const { admin } of nodes) await until(async () => formed.test(await admin.cluster('INFO')));
  return nodes;
}
