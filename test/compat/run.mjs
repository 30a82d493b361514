// Installs the package into real apps outside the checkout. Each must pass its checks and exit by itself.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { build } from 'esbuild';
import { brokenLinksIn } from '../../scripts/manual.mjs';
import { RedisServer } from '../support/redis-server.mjs';

const work = mkdtempSync(join(tmpdir(), 'buckets-compat-'));
const redis = await RedisServer.start();
after(() => redis.stop().then(() => rmSync(work, { recursive: true })));

const env = { ...process.env, REDIS_URL: redis.url };
const TIMEOUT_MS = 600_000;

function run(cwd, command, ...args) {
  execFileSync(command, args, { cwd, env, timeout: TIMEOUT_MS, stdio: ['ignore', 'inherit', 'inherit'] });
}

/** Copies a folder from beside this file to a new one outside the checkout. */
function copyOut(name) {
  const folder = mkdtempSync(join(work, `${name}-`));
  cpSync(join(import.meta.dirname, name), folder, { recursive: true });
  return folder;
}

function versionOf(folder, name) {
  return JSON.parse(readFileSync(join(folder, 'node_modules', name, 'package.json'))).version;
}

run('.', 'npm', 'pack', '--silent', '--pack-destination', work);
const tarballName = `nestjs-buckets-${JSON.parse(readFileSync('package.json')).version}.tgz`;
const tarball = join(work, tarballName);

const tools = copyOut('managers');
run(tools, 'npm', 'install', '--loglevel=error');

/** By the name of its package: each one's program, and its words for adding a package. */
const MANAGERS = {
  npm11: { program: 'npm11/bin/npm-cli.js', add: ['install', '--loglevel=error'] },
  npm12: { program: 'npm12/bin/npm-cli.js', add: ['install', '--loglevel=error'] },
  pnpm: { program: '.bin/pnpm', add: ['add', '--reporter=append-only', '--loglevel=error'] },
  bun: { program: '.bin/bun', add: ['add', '--no-summary'] },
};

function install(app, manager, ...packages) {
  const { program, add } = MANAGERS[manager];
  run(app, join(tools, 'node_modules', program), ...add, ...packages);
}

function installAndRun(t, name, source) {
  const app = copyOut(name);
  cpSync(join(import.meta.dirname, 'check.ts'), join(app, 'check.ts'));
  install(app, 'npm11', source);
  run(app, 'npm', 'test', '--silent');
  for (const peer of ['@nestjs/core', 'ioredis']) t.diagnostic(`${peer} ${versionOf(app, peer)}`);
  return app;
}

function installAsTheReadmeSays(manager) {
  const app = copyOut('entry-points');
  cpSync(tarball, join(app, tarballName));
  const { packages } = /^npm install (?<packages>.*?) +#/m.exec(readFileSync('README.md', 'utf8')).groups;
  install(app, manager, ...packages.split(' '));
  return app;
}

for (const manager of Object.keys(MANAGERS)) {
  test(`installed by ${manager} as the README says, every entry point works in CommonJS and in ESM`, (t) => {
    t.diagnostic(`${manager} ${versionOf(tools, manager)}`);
    const app = installAsTheReadmeSays(manager);
    for (const copy of ['app.cts', 'app.mts']) cpSync(join(app, 'app.ts'), join(app, copy));
    run(app, 'npm', 'test', '--silent');
  });
}

test('the installed package', async (t) => {
  const app = installAsTheReadmeSays('npm11');

  await t.test('has its manual, and every link in it works', () => {
    assert.deepEqual(brokenLinksIn(join(app, 'node_modules/nestjs-buckets')), []);
  });

  // The tests above have compiled under node16.
  for (const [resolution, module] of Object.entries({ node10: 'commonjs', bundler: 'esnext' })) {
    await t.test(`has types for every entry point under moduleResolution ${resolution}`, () => {
      const compilerOptions = { module, moduleResolution: resolution, noEmit: true };
      const config = { extends: './tsconfig.json', compilerOptions, files: ['app.ts'] };
      writeFileSync(join(app, `${resolution}.json`), JSON.stringify(config));
      run(app, 'node_modules/.bin/tsc', '-p', `${resolution}.json`);
    });
  }
});

test('Nest 11, CommonJS and ioredis 5, under its own Jest, from the tarball', (t) => {
  installAndRun(t, 'nest11', tarball);
});

test('Nest 12, ESM and ioredis 6, from the tarball', (t) => {
  installAndRun(t, 'nest12', tarball);
});

test("a CommonJS app keeps OpenTelemetry's spans for its own Redis commands", (t) => {
  installAndRun(t, 'tracing', tarball);
});

test('a microservice with a second copy of @nestjs/core stops the boot, if it has limits', (t) => {
  installAndRun(t, 'two-cores', tarball);
});

test('an app with only HTTP, from the git URL of the last commit, runs and bundles', async (t) => {
  const app = installAndRun(t, 'http-only', `git+${pathToFileURL('.')}`);
  for (const optional of ['graphql', 'websockets', 'microservices', 'swagger']) {
    assert(!existsSync(join(app, 'node_modules/@nestjs', optional)));
  }
  assert(!existsSync(join(app, 'node_modules/prom-client')));
  // Nest's own optional imports are not ours to resolve, so its two required packages stay outside.
  const { warnings } = await build({
    stdin: { contents: "export * from 'nestjs-buckets'; export * from 'nestjs-buckets/dashboard'", resolveDir: app },
    external: ['@nestjs/common', '@nestjs/core'],
    bundle: true,
    platform: 'node',
    write: false,
  });
  assert.deepEqual(warnings, []);
});
