import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { delimiter, join } from 'node:path';

const CACHE = join(import.meta.dirname, '../../.cache/debian');

/**
 * The first of `names` on PATH, or else the file at `path` in Debian's `packages`, unpacked without root into `root`.
 * The packages that they need and this system lacks are unpacked with them.
 */
export function findOrFetch({ names, packages, path }) {
  const command = process.env.PATH.split(delimiter)
    .flatMap((folder) => names.map((name) => join(folder, name)))
    .find(existsSync);
  if (command) return { command, env: process.env };

  const root = join(CACHE, names[0]);
  try {
    if (!existsSync(root)) fetchFromDebian(packages, root);
  } catch (cause) {
    throw new Error(
      `The tests need ${names.join(' or ')} on PATH, and could not fetch the Debian package. ` +
        `Install it, for example with "apt-get install ${packages[0]}".`,
      { cause },
    );
  }
  const libraries = ['lib', 'usr/lib']
    .map((folder) => join(root, folder))
    .filter(existsSync)
    .flatMap((folder) => readdirSync(folder).map((name) => join(folder, name)));
  return { root, command: join(root, path), env: { ...process.env, LD_LIBRARY_PATH: libraries.join(delimiter) } };
}

function fetchFromDebian(packages, root) {
  mkdirSync(CACHE, { recursive: true });
  const work = mkdtempSync(join(CACHE, 'apt-'));
  const run = (command, ...args) => execFileSync(command, args, { cwd: work, stdio: 'pipe' });
  const options = [`Dir::State::Lists=${work}/lists`, `Dir::Cache=${work}`, 'Debug::NoLocking=1'];
  const apt = (...args) => run('apt-get', ...options.flatMap((option) => ['-o', option]), ...args);
  try {
    for (const folder of ['lists', 'archives']) mkdirSync(join(work, folder, 'partial'), { recursive: true });
    apt('update');
    apt('install', '--download-only', '--reinstall', '--no-install-recommends', '--yes', ...packages);
    for (const file of readdirSync(join(work, 'archives')).filter((name) => name.endsWith('.deb')))
      run('dpkg', '-x', join('archives', file), 'root');
    renameSync(join(work, 'root'), root);
  } catch (error) {
    // The rename is atomic, so a process that fetched at the same time has left a whole copy.
    if (!existsSync(root)) throw error;
  } finally {
    rmSync(work, { recursive: true, force: true });
  }
}
