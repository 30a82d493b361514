// The provider recipe of docs/recipes/workers.md, in three apps, for some minutes of a manual clock.
import { expect, test } from '@jest/globals';
import { startDistant } from '../support/distant.js';
import { sharedRedis } from '../support/harness.js';
import { provide, WINDOW_MS } from '../support/provider.js';
import { importRecipes } from '../support/recipes.js';

const redis = sharedRedis();
const { complete } = await importRecipes('recipes/workers.md');

/** Gives the apps more calls than the provider admits in that time. Closing the apps rejects the rest. */
async function backfill({ limiters, pass }, provider, expectedTokens, ms) {
  const failures: unknown[] = [];
  for (let job = 0; job < provider.allowance * (ms / WINDOW_MS + 1); job++) {
    complete(limiters[job % 3], 'Hello', 4000, expectedTokens).catch((error) => failures.push(error));
  }
  await pass(ms - 1);
  expect(failures).toEqual([]);
}

test.each([
  ['tokens', 0.95, 500, 600],
  ['requests', 0.95, 20, 20],
  ['rough estimates', 0.85, 500, 4000],
])('if %s fill the window, three processes use %d of it, and get no 429', async (_, share, usedTokens, expected) => {
  const apps = await startDistant(redis.options(), [2, 6, 20]);
  const provider = provide(apps.clock, { usedTokens });
  const ms = 3 * 61_000;
  await backfill(apps, provider, expected, ms);
  expect(provider.refusals).toBe(0);
  expect(provider.calls.length / ((provider.allowance * ms) / WINDOW_MS)).toBeGreaterThanOrEqual(share);
});

const MINUTES = 5;
/** The other client has run for a minute already. `gaps` are the times between its calls, over and over. */
function otherClient(gaps: number[]) {
  const times = [-WINDOW_MS];
  while (times.at(-1)! < MINUTES * WINDOW_MS) times.push(times.at(-1)! + gaps[times.length % gaps.length]);
  return times;
}

test.each([
  ['half of the requests, steadily', 20, [200]],
  ['half of the requests, in bursts', 20, [...Array(34).fill(10), 6660]],
  ['a fifth of the requests', 20, [500]],
  ['half of the tokens', 200, [400]],
])('if another client uses %s, under 2% get 429, and 90% of the rest is used', async (_, usedTokens, gaps) => {
  const apps = await startDistant(redis.options(), [2, 6, 20]);
  const otherCalls = otherClient(gaps);
  const provider = provide(apps.clock, { usedTokens, otherCalls, refusalMs: 100 });
  await backfill(apps, provider, usedTokens, MINUTES * WINDOW_MS);
  const { allowance, calls, refusals } = provider;
  const leftToUs = MINUTES * allowance - otherCalls.filter((at) => at >= 0).length;
  expect(refusals / (refusals + calls.length)).toBeLessThan(0.02);
  expect(calls.length / leftToUs).toBeGreaterThan(0.9);
});
