import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { findOrFetch } from '../test/support/binaries.mjs';
import { freePort, until } from '../test/support/net.mjs';

/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
const NOBODY = { uid: 65534, gid: 65534 };

async function accepts(connection) {
  const client = new pg.Client(connection);
  try {
    await client.connect();
    await client.end();
    return true;
  } catch {
    return false;
  }
}

/** Starts a new, empty server on loopback. Gives the options for `pg`, and the function that removes the server. */
export async function startPostgres() {
  const { command, env } = findOrFetch({
    names: ['postgres'],
    packages: ['postgresql-15'],
    path: 'usr/lib/postgresql/15/bin/postgres',
  });
  const folder = mkdtempSync(join(tmpdir(), 'buckets-postgres-'));
  const user = process.getuid() === 0 ? NOBODY : undefined;
  if (user) chownSync(folder, user.uid, user.gid);
  const options = { ...user, cwd: folder, env, stdio: ['ignore', 'ignore', 'inherit'] };
  const initdb = join(dirname(realpathSync(command)), 'initdb');
  execFileSync(initdb, ['-D', folder, '-U', 'bench', '-A', 'trust', '--no-sync', '--no-locale'], options);

  const port = await freePort();
  const settings = ['listen_addresses=127.0.0.1', 'unix_socket_directories=', 'fsync=off', 'log_min_messages=panic'];
  const server = spawn(command, ['-D', folder, '-p', port, ...settings.flatMap((each) => ['-c', each])], options);
  const exited = once(server, 'exit');
  const stop = async () => {
    server.kill('SIGQUIT');
    await exited;
    rmSync(folder, { recursive: true, force: true });
  };

  const connection = { host: '127.0.0.1', port, user: 'bench', database: 'postgres' };
  try {
    await until(() => accepts(connection), 20_000);
  } catch (cause) {
    await stop();
    throw new Error('PostgreSQL did not start', { cause });
  }
  return { connection, stop };
}
