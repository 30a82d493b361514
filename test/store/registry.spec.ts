import { expect, test } from '@jest/globals';
import { registryScript } from '../../lib/store/redis/lua/registry.js';

// A process takes NOSCRIPT for this script as a restart of Redis, so two releases that run side by side must have the
// same text. If this test fails, undo the change: lib/store/redis/lua/registry.ts says more.
test("the registry's script has the digest that it was released with", () => {
  expect(registryScript('rl:').sha).toBe('7b145dfedb926550b27e662b52f0641e878c0ee6');
});
