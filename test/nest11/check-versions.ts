// Runs before every spec file, so that no filter on the command line leaves it out.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';

const load = createRequire(import.meta.url);

assert.match(load('@nestjs/core/package.json').version, /^11\./);
assert.match(load('ioredis/package.json').version, /^5\./);
// The specs and lib/ use `import`, which must give those same copies.
assert.equal(NestFactory, load('@nestjs/core').NestFactory);
assert.equal(Redis, load('ioredis').Redis);
