import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { ownRedis } from '../support/harness.js';
import { freePort } from '../support/net.mjs';

test.each([
  ['the memory store', 10, async () => ({})],
  ['the levels last seen in Redis', 1, async () => ({ redis: (await ownRedis()).url })],
  ['the debts of an outage', 1, async () => ({ redis: `redis://127.0.0.1:${await freePort()}` })],
])(
  'in %s, %d million keys stay under a cap, and the memory comes back',
  async (_, millions, options) => {
    const args = ['--expose-gc', 'test/support/heap.mjs', JSON.stringify({ millions, ...(await options()) })];
    const { grown, idle } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
    expect(grown).toHaveLength(millions);
    expect(Math.max(...grown)).toBeLessThan(95);
    // There is one measurement for each million.
    if (millions > 1) expect(grown.at(-1) - grown[0]).toBeLessThan(10);
    // The ids of recent callers stay, and take about 4 MB.
    expect(idle).toBeLessThan(8);
  },
  120_000,
);

test('a key that was cut from a large body does not keep the body alive', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', 'test/support/cut-keys.mjs']);
  expect(JSON.parse(stdout)).toBeLessThan(10);
});

// docs/production.md states these bounds.
test.each([
  ['windows', 135],
  ['plans', 135],
])(
  'a full table of %s takes about %d MB at most',
  async (name, mostMb) => {
    const args = ['--expose-gc', 'test/support/full-table.mjs', JSON.stringify({ name })];
    const { stdout } = await promisify(execFile)(process.execPath, args);
    expect(Number(stdout)).toBeGreaterThan(30);
    // Releases of Node differ a little.
    expect(Number(stdout)).toBeLessThan(1.1 * mostMb);
  },
  120_000,
);
