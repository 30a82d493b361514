import { describe, expect, test } from '@jest/globals';
import { RouteWatch } from '../../lib/overload/route-watch.js';
import { MAX_WAITING } from '../../lib/overload/shedder.js';
import { seeded } from '../support/seed.js';
import { SimulatedApp } from '../support/simulation.js';

// The last three are hard: a long queue that almost stops growing, a burst whose CPU work falls into one turn, and
// traffic that rises by chance while a dependency slows down.
const SEEDS = [seeded(1).seed, 5088, 5122, 177];
const CAPACITY = 475;
const [OVERLOAD_FROM, OVERLOAD_UNTIL, END] = [2000, 10_000, 15_000];

const steady =
  (perSecond, until = END) =>
  (at) =>
    at < until ? perSecond : undefined;
const surge =
  (times, share = 1) =>
  (at) =>
    at < END ? share * CAPACITY * (at >= OVERLOAD_FROM && at < OVERLOAD_UNTIL ? times : 0.5) : undefined;

const WORKS = {
  pool: (app) => app.pool(10, () => app.between(16, 26)),
  cpu: (app) => (done) => (app.compute(2.05), done()),
  'I/O and then CPU': (app) => (done) => app.wait(20, () => (app.compute(2.05), done())),
};

function simulate(seed, setUp, dryRun = false) {
  const app = new SimulatedApp(seed, dryRun);
  setUp(app);
  app.run();
  expect([app.shedder.waiting, ...new Set(app.routes.map(({ running }) => running))]).toEqual([0, 0]);
  return app;
}

describe.each(SEEDS)('with seed %d', (seed) => {
  test.each([
    ['pool', 2, 0.9, 0.95],
    ['pool', 5, 0.8, 0.75],
    ['cpu', 2, 0.85, 0.95],
    ['cpu', 5, 0.7, 0.7],
    ['I/O and then CPU', 2, 0.7, 0.95],
  ])('a full %s at %d times its capacity serves %d of that, and recovers', (work, times, good, high) => {
    const app = simulate(seed, (app) => app.serve('work', surge(times), WORKS[work](app)));
    const during = app.results(OVERLOAD_FROM, OVERLOAD_UNTIL);
    expect(during.goodPerSecond / CAPACITY).toBeGreaterThanOrEqual(good);
    expect(during.highServed).toBeGreaterThanOrEqual(high);
    const after = app.results(OVERLOAD_UNTIL + 1000, END);
    expect([after.shed, after.slowestMs < 100]).toEqual([0, true]);
    expect(app.events).toMatchObject([{ type: 'overload' }, { type: 'overload-end', shed: app.results().shed }]);
    if (work !== 'I/O and then CPU') expect(app.events[0].cause).toBe(work === 'pool' ? 'dependency' : 'cpu');
  });

  test.each<[string, (app) => void]>([
    [
      'mixed routes',
      (app) => {
        const pool = app.pool(10, () => app.exponential(21));
        app.serve('one query', steady(0.3 * CAPACITY), pool);
        app.serve('two queries', steady(0.2 * CAPACITY), (done) => pool(() => pool(done)));
        app.serve('cheap', steady(1000), (done) => (app.compute(0.4), done()));
        app.serve('heavy', steady(3), (done) => app.wait(5, () => (app.compute(40), done())));
      },
    ],
    [
      'long polls that end at random',
      (app) =>
        app.serve('poll', steady(300, 40_000), (done) => app.wait(Math.min(30_000, app.exponential(8000)), done)),
    ],
    ['long polls that all time out', (app) => app.serve('poll', steady(300), (done) => app.wait(5000, done))],
    [
      'long polls that a broadcast ends',
      (app) => {
        const news = [300, 900, 2000, 4000, 7500, 13_000, 23_000];
        app.serve(
          'poll',
          (at) => (at < END ? 50 + at / 20 : undefined),
          (done) =>
            app.at(
              news.find((at) => at > app.time),
              done,
            ),
        );
      },
    ],
    ['SSE', (app) => app.serve('stream', steady(200), (done) => app.wait(app.between(10_000, 100_000), done))],
    ['uploads', (app) => app.serve('upload', steady(100), (done) => app.wait(100 * Math.exp(app.between(0, 4)), done))],
    [
      'a cold start',
      (app) => {
        const pool = app.pool(10, () => (app.time < 200 ? 200 : 21));
        let calls = 0;
        app.serve('work', steady(0.7 * CAPACITY), (done) => (app.compute(0.5 + 40 / ++calls), pool(done)));
      },
    ],
    ...Object.keys(WORKS).map((work): any => [
      `a pause of 400 ms, with a ${work}`,
      (app) => {
        app.serve('work', steady(0.7 * CAPACITY), WORKS[work](app));
        app.at(5000, () => app.compute(400));
      },
    ]),
    ...[0, 1000, 5000].map((rampMs): any => [
      `a dependency that goes from 20 to 300 ms within ${rampMs} ms`,
      (app) => {
        const latency = () => 20 + 280 * Math.min(1, Math.max(0, (app.time - 5000) / (rampMs + 1)));
        app.serve('work', steady(0.7 * CAPACITY), (done) => app.wait(latency() * app.between(0.9, 1.1), done));
      },
    ]),
  ])('nothing is shed with %s', (_, setUp) => {
    const app = simulate(seed, setUp);
    expect([app.results().shed, app.events]).toEqual([0, []]);
  });

  test('a full pool sheds only its own routes, and the one with priority last', () => {
    const app = simulate(seed, (app) => {
      const pool = WORKS.pool(app);
      app.serve('checkout', surge(2, 0.2), pool, 1);
      app.serve('browse', surge(2, 0.8), pool, 0);
      app.serve('other pool', steady(300), WORKS.pool(app), 0);
      app.serve('no pool', steady(300), (done) => done(), 0);
    });
    const of = (name) => app.results(OVERLOAD_FROM, OVERLOAD_UNTIL, name);
    expect([of('other pool').shed, of('no pool').shed, of('other pool').slowestMs < 100]).toEqual([0, 0, true]);
    // At first, even requests with priority wait behind those that piled up before the pool was found to be full.
    expect(of('checkout').highServed).toBeGreaterThan(0.85);
    expect(app.results(OVERLOAD_FROM + 2500, OVERLOAD_UNTIL, 'checkout').highServed).toBeGreaterThan(0.99);
    expect(of('checkout').goodPerSecond + of('browse').goodPerSecond).toBeGreaterThan(0.9 * CAPACITY);
  });

  test('a full pool is found behind a cache that answers four in five', () => {
    const app = simulate(seed, (app) => {
      const pool = WORKS.pool(app);
      app.serve('work', surge(2, 5), (done) => (app.random() < 0.8 ? done() : pool(done)));
    });
    expect(app.results(OVERLOAD_FROM, OVERLOAD_UNTIL).highServed).toBeGreaterThan(0.95);
  });

  test.each([
    ['a tenth too much load', 1.1, 21],
    ['a pool that gets three times slower', 0.7, 63],
  ])('%s is found too', (_, load, ms) => {
    const app = simulate(seed, (app) =>
      app.serve(
        'work',
        (at) => (at < 30_000 ? CAPACITY * (at < 2000 ? 0.7 : load) : undefined),
        app.pool(10, () => (app.time < 2000 ? 21 : ms)),
      ),
    );
    const { goodPerSecond, highServed } = app.results(20_000, 30_000);
    expect([goodPerSecond > 0.75 * (10_000 / ms), highServed > 0.95]).toEqual([true, true]);
  });

  test.each([
    ['pool', 'dependency'],
    ['cpu', 'cpu'],
  ])('a dry run reports a full %s, and sheds nothing', (work, cause) => {
    const app = simulate(seed, (app) => app.serve('work', surge(2), WORKS[work](app)), true);
    expect([app.results().shed, app.mostWaiting]).toEqual([0, 0]);
    expect(app.events).toMatchObject([{ type: 'overload', cause, dryRun: true }, { type: 'overload-end' }]);
  });
});

test('the queue is bounded, and gives up its lowest priority first', () => {
  const app = new SimulatedApp(1);
  const route = new RouteWatch('work');
  app.shedder.enter(route, 0);
  app.compute(20);
  const tickets = Array.from({ length: MAX_WAITING + 500 }, (_, i) => app.shedder.enter(route, i % 2));
  const shed = tickets.flatMap(({ state }, i) => (state === 'ended' ? i % 2 : []));
  expect([app.shedder.waiting, shed]).toEqual([MAX_WAITING, Array(500).fill(0)]);
});
