import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { delimiter, join } from 'node:path';

const CACHE = join(import.meta.dirname, '../../.cache');
const ROOT = join(CACHE, 'redis');
const PACKAGES = ['redis-server', 'redis-tools', 'libjemalloc2', 'liblzf1', 'libatomic1'];

/** The server to test against: the first on PATH, or else Debian's, unpacked without root. */
export function redisBinary() {
  const command = process.env.PATH.split(delimiter)
    .flatMap((folder) => ['redis-server', 'valkey-server'].map((name) => join(folder, name)))
    .find(existsSync);
  if (command) return { command, env: process.env };

  if (!existsSync(ROOT)) fetchFromDebian();
  const libraries = readdirSync(join(ROOT, 'usr/lib')).map((folder) => join(ROOT, 'usr/lib', folder));
  return {
    command: join(ROOT, 'usr/bin/redis-server'),
    env: { ...process.env, LD_LIBRARY_PATH: libraries.join(delimiter) },
  };
}

function fetchFromDebian() {
  const work = join(CACHE, 'apt');
  const run = (command, ...args) => execFileSync(command, args, { cwd: work, stdio: 'pipe' });
  const options = [`Dir::State::Lists=${work}/lists`, `Dir::Cache=${work}/cache`, 'Debug::NoLocking=1'];
  const apt = (...args) => run('apt-get', ...options.flatMap((option) => ['-o', option]), ...args);
  try {
    for (const folder of ['lists/partial', 'cache/archives/partial'])
      mkdirSync(join(work, folder), { recursive: true });
    apt('update');
    apt('download', ...PACKAGES);
    for (const file of readdirSync(work).filter((name) => name.endsWith('.deb'))) run('dpkg', '-x', file, 'root');
    renameSync(join(work, 'root'), ROOT);
  } catch (cause) {
    throw new Error(
      'The tests need redis-server or valkey-server on PATH, and could not fetch the Debian package. ' +
        'Install one, for example with "apt-get install redis-server" or "brew install redis".',
      { cause },
    );
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}
