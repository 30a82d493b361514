import { describe, expect, test } from '@jest/globals';
import { RouteWatch } from '../../lib/overload/route-watch.js';
import { MAX_WAITING } from '../../lib/overload/shedder.js';
import { HEALTHY, missesOf, OVERLOADED, randomMix, STATED } from '../support/overload-scenarios.js';
import { seeded } from '../support/seed.js';
import { SimulatedApp } from '../support/simulation.js';

/** The shedder infers from noisy answers, so a scenario may miss a figure with this share of all seeds. */
const MISS_SHARE = 0.1;
/** After a miss, we try at least this many seeds, to tell bad luck from a fault. */
const RUNS_AFTER_MISS = 12;

function simulate(scenario, seed) {
  const app = new SimulatedApp(seed);
  const figures = scenario(app);
  app.run();
  // These hold with every seed.
  expect([app.shedder.waiting, ...new Set(app.routes.map(({ running }) => running))]).toEqual([0, 0]);
  const refused = app.requests.filter(({ shedAt }) => shedAt !== undefined);
  expect(app.shedEvents.filter(({ dryRun }) => !dryRun).length).toBe(refused.length);
  return missesOf(figures()).map((miss) => `seed ${seed}: ${miss}`);
}

function check(scenario, runs) {
  const { seed, numRuns } = seeded(runs);
  const missed: string[][] = [];
  let tried = 0;
  while (tried < numRuns || (missed.length > 0 && tried < RUNS_AFTER_MISS)) {
    const misses = simulate(scenario, seed + tried);
    if (misses.length > 0) missed.push(misses);
    tried++;
  }
  // That is five standard deviations over what the share gives, so chance does not fail the test.
  const allowed = MISS_SHARE * tried + 5 * Math.sqrt(MISS_SHARE * (1 - MISS_SHARE) * tried);
  expect(missed.length > allowed ? missed : []).toEqual([]);
}

describe.each(Object.entries({ overloaded: OVERLOADED, healthy: HEALTHY, stated: STATED }))('%s', (_, scenarios) => {
  test.each(Object.keys(scenarios))('%s', (name) => check(scenarios[name], 1), 300_000);
});

test('random mixes of routes', () => check(randomMix, 3), 300_000);

test('the backlog is bounded, and gives up its lowest priority first', () => {
  const app = new SimulatedApp(1);
  const route = new RouteWatch('work');
  app.shedder.enter(route, 0);
  app.compute(20);
  const tickets = Array.from({ length: MAX_WAITING + 500 }, (_, i) => app.shedder.enter(route, i % 2));
  const shed = tickets.flatMap(({ state }, i) => (state === 'ended' ? i % 2 : []));
  expect([app.shedder.waiting, shed]).toEqual([MAX_WAITING, Array(500).fill(0)]);
});

test.each([
  [1000, false],
  [30_000, true],
])('after %d ms with 2 long polls a second, 26 polls within 5 s are a surge: %s', (historyMs, isSurge) => {
  const route = new RouteWatch('poll');
  for (let at = 0; at < historyMs; at += 500) route.traffic.noteStart(at);
  route.traffic.learn(historyMs, historyMs);
  for (let i = 0; i < 26; i++) route.add({ route, priority: 0, since: historyMs + 190 * i } as any);
  expect(route.hasSurged(historyMs + 5000)).toBe(isSurge);
});
