// Installs the package into real apps outside the checkout. Each must pass its checks and exit by itself.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { build } from 'esbuild';
import { RedisServer } from '../support/redis-server.mjs';

const work = mkdtempSync(join(tmpdir(), 'buckets-compat-'));
const redis = await RedisServer.start();
after(() => redis.stop().then(() => rmSync(work, { recursive: true })));

const env = { ...process.env, REDIS_URL: redis.url };
const npm = (cwd, timeout, ...args) =>
  execFileSync('npm', args, { cwd, env, timeout, stdio: ['ignore', 'inherit', 'inherit'] });

npm('.', 300_000, 'pack', '--silent', '--pack-destination', work);
const tarball = join(work, readdirSync(work)[0]);

function installAndRun(t, name, source) {
  const app = join(work, name);
  cpSync(join(import.meta.dirname, name), app, { recursive: true });
  cpSync(join(import.meta.dirname, 'check.ts'), join(app, 'check.ts'));
  npm(app, 900_000, 'install', '--loglevel=error', source);
  npm(app, 120_000, 'test', '--silent');
  for (const peer of ['@nestjs/core', 'ioredis']) {
    t.diagnostic(`${peer} ${JSON.parse(readFileSync(join(app, 'node_modules', peer, 'package.json'))).version}`);
  }
  return app;
}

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
  // Nest's own optional imports are not ours to resolve, so its two required packages stay outside.
  const { warnings } = await build({
    stdin: { contents: "export * from 'nestjs-buckets'", resolveDir: app },
    external: ['@nestjs/common', '@nestjs/core'],
    bundle: true,
    platform: 'node',
    write: false,
  });
  assert.deepEqual(warnings, []);
});
