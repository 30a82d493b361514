// Each scenario sets up a simulated app. Once that has run, it gives figures, each with the range that it must be in.
import type { Load, SimulatedApp } from './simulation.js';

export interface Figure {
  value: number;
  least: number;
  most: number;
}
export type Scenario = (app: SimulatedApp) => () => Record<string, Figure>;

const atLeast = (least, value): Figure => ({ value, least, most: Infinity });
const atMost = (most, value): Figure => ({ value, least: -Infinity, most });
const holds = (condition): Figure => atLeast(1, Number(condition));

export function missesOf(figures: Record<string, Figure>): string[] {
  const missed = Object.entries(figures).filter(([, { value, least, most }]) => !(value >= least && value <= most));
  return missed.map(([name, { value }]) => `${name} is ${value}`);
}

/** What each of `WORKS` can serve in a second. */
const CAPACITY = 475;
const OVERLOAD = { from: 2000, until: 10_000 };
const END = 14_000;

const surge = (times, perSecond = CAPACITY): Load => [
  [OVERLOAD.from, 0.5 * perSecond],
  [OVERLOAD.until, times * perSecond],
  [END, 0.5 * perSecond],
];

function onPool(app, size, ms) {
  const { query } = app.pool(size);
  return (done) => query(ms(), done);
}

const WORKS = {
  pool: (app) => onPool(app, 10, () => app.around(21)),
  CPU: (app) => (done) => app.compute(2.05, done),
  'I/O and then CPU': (app) => (done) => app.wait(20, () => app.compute(2.05, done)),
  'CPU between two I/Os': (app) => (done) => app.wait(10, () => app.compute(2.05, () => app.wait(10, done))),
};

const full =
  (work, times, good, high): Scenario =>
  (app) => {
    app.patienceMs = 1000;
    app.serve('work', surge(times), WORKS[work](app));
    return () => ({
      good: atLeast(good, app.results(OVERLOAD).goodPerSecond / CAPACITY),
      high: atLeast(high, app.results(OVERLOAD).highGood),
      endsAfterMs: atMost(2000, app.results().lastShedAt - OVERLOAD.until),
      goodAfterwards: atLeast(1, app.results({ from: OVERLOAD.until + 2000, inTimeMs: 150 }).good),
      hasCause: holds(app.events[0]?.cause === (work === 'pool' ? 'dependency' : 'cpu')),
      isOneOverload: holds(app.events.length === 2 && app.events[1].shed === app.shedEvents.length),
    });
  };

const onConnections =
  (connections, scenario: Scenario): Scenario =>
  (app) => {
    app.connections = connections;
    return scenario(app);
  };

/** Handlers that block the loop for `ms`, like a password hash. */
const LONG_WORKS = {
  'CPU alone': (app, ms) => (done) => app.compute(ms, done),
  'after I/O': (app, ms) => (done) => app.wait(2, () => app.compute(ms, done)),
  'after slow I/O': (app, ms) => (done) => app.wait(app.around(100), () => app.compute(ms, done)),
  'between two quick queries': (app, ms) => {
    const query = onPool(app, 10, () => app.exponential(0.1));
    return (done) => query(() => app.compute(ms, () => query(done)));
  },
  'between two I/Os': (app, ms) => (done) => app.wait(2, () => app.compute(ms, () => app.wait(2, done))),
};

const longHandlers =
  (work, ms, connections): Scenario =>
  (app) => {
    const capacity = 1000 / ms;
    const overload = { from: 2000, until: 32_000, inTimeMs: 1000 + 5 * ms };
    const load: Load = [
      [overload.from, 0.3 * capacity],
      [overload.until, 2 * capacity],
      [38_000, 0.3 * capacity],
    ];
    app.connections = connections;
    app.serve('work', load, LONG_WORKS[work](app, ms));
    return () => ({
      good: atLeast(0.7, app.results(overload).goodPerSecond / capacity),
      high: atLeast(0.9, app.results(overload).highGood),
      beginsAfterMs: atMost(8000, app.events[0]?.at - overload.from),
      endsAfterMs: atMost(2000 + 5 * ms, app.results().lastShedAt - overload.until),
      hasCause: holds(app.events[0]?.cause === 'cpu'),
    });
  };

const LONG_HANDLERS: Record<string, Scenario> = {};
for (const work of Object.keys(LONG_WORKS)) {
  for (const ms of [20, 50, 200]) {
    for (const connections of ['reused', 'new']) {
      LONG_HANDLERS[`handlers of ${ms} ms, ${work}, on ${connections} connections`] = longHandlers(
        work,
        ms,
        connections,
      );
    }
  }
}

/** Reports come at `times` what a pool of 10 can serve, beside cheap reads. The figures include the first seconds. */
const reports =
  ({
    reportMs = 2000,
    spread = 0.02,
    times = 2,
    reads = 50,
    readMs = 3,
    usualShare = 0,
    guard = '',
    job = false,
    inTime = 0.95,
  }): Scenario =>
  (app) => {
    const { query } = app.pool(10);
    const overload = { from: 5000, until: 45_000 };
    const capacity = 10_000 / reportMs;
    const work = (ms) => (done) => (guard === 'after' ? query(2, () => query(ms(), done)) : query(ms(), done));
    if (guard === 'before') app.guard = (next) => query(2, next);
    if (job) app.job(0, overload.until, 40, 60);
    const load: Load = [
      [overload.from, usualShare * capacity],
      [overload.until, times * capacity],
      [50_000, 0.2 * capacity],
    ];
    app.serve(
      'read',
      [[50_000, reads]],
      work(() => app.around(readMs)),
      0,
    );
    app.serve(
      'report',
      load,
      work(() => app.around(reportMs, spread)),
      0,
    );
    return () => ({
      readsInTime: atLeast(inTime, app.results({ ...overload, name: 'read' }).good),
      readsShed: atMost(0, app.results({ name: 'read' }).shed),
      reportsServed: atLeast(
        0.6,
        app.results({ ...overload, name: 'report', inTimeMs: Infinity }).goodPerSecond / capacity,
      ),
      isNamed: holds(app.events[0]?.routes.join() === 'report'),
      endsAfterMs: atMost(2000, app.results().lastShedAt - overload.until),
    });
  };

/** A spike passes on a route that also has long polls. */
const longPolls =
  (openPolls, shareThatHangs = 0): Scenario =>
  (app) => {
    const { query } = app.pool(2);
    const isPoll = () => app.time < 1000 || (app.time < 8000 && app.random() < shareThatHangs);
    const load: Load = [
      [900, openPolls],
      [1000, 0],
      [3000, 20],
      [8000, 150],
      [20_000, 5],
    ];
    app.serve('work', load, (done) => (isPoll() ? app.wait(60_000, done) : query(40, done)), 0);
    return () => ({
      endsAfterMs: atMost(2000, app.results().lastShedAt - 8000),
      goodAfterwards: atLeast(1, app.results({ from: 12_000 }).good),
    });
  };

/** A pool is full, beside a route that does not use it. */
const bystander =
  (perSecond, latency): Scenario =>
  (app) => {
    const overload = { from: 2000, until: 16_000 };
    app.serve(
      'work',
      [
        [overload.from, 240],
        [overload.until, 950],
      ],
      WORKS.pool(app),
      0,
    );
    app.serve('other', [[overload.until, perSecond]], (done) => app.wait(latency(app), done), 0);
    return () => ({
      otherShed: atMost(0, app.results({ name: 'other' }).shed),
      good: atLeast(0.85, app.results({ ...overload, name: 'work' }).goodPerSecond / CAPACITY),
    });
  };

/** A latency that goes from 20 ms to `toMs`, from the fifth second on. */
const ramp = (toMs, withinMs) => (app) => {
  const progress = Math.min(1, Math.max(0, (app.time - 5000) / withinMs));
  return app.around(20 + (toMs - 20) * progress, 0.1);
};

const changingPool =
  (share, ms): Scenario =>
  (app) => {
    const load: Load = [
      [2000, 0.7 * CAPACITY],
      [20_000, share * CAPACITY],
    ];
    app.serve(
      'work',
      load,
      onPool(app, 10, () => (app.time < 2000 ? 21 : ms)),
    );
    const settled = { from: 10_000, until: 20_000 };
    return () => ({
      good: atLeast(0.85, app.results(settled).goodPerSecond / (10_000 / ms)),
      high: atLeast(0.95, app.results(settled).highGood),
    });
  };

/** Reports overload the pool this soon after the start, so the reads have few answers without a queue, or none. */
const startUnderOverload =
  (afterMs): Scenario =>
  (app) => {
    const { query } = app.pool(10);
    app.serve('read', [[20_000, 15]], (done) => query(2, done), 0);
    const load: Load = [
      [afterMs, 0],
      [20_000, 22],
    ];
    app.serve('report', load, (done) => query(app.around(1000, 0.2), done));
    return () => ({
      readsShed: atMost(0, app.results({ name: 'read' }).shed),
      isNamed: holds(app.events[0]?.routes.join() === 'report'),
    });
  };

/** A shop with a pool of 5, in which one route surges. Its long poll makes one query, and then waits for 5 s. */
const shop =
  ({ ms, from = 15_000 }): Scenario =>
  (app) => {
    const { query } = app.pool(5);
    const overload = { from, until: from + 15_000 };
    const end = overload.until + 10_000;
    const capacity = 5000 / ms;
    const load: Load = [
      [overload.from, 0.2 * capacity],
      [overload.until, 2 * capacity],
      [end, 0.2 * capacity],
    ];
    app.serve('heavy', load, (done) => query(app.around(ms, 0.2), done), 0);
    app.serve('read', [[end, 20]], (done) => query(app.around(8, 0.2), done), 0);
    app.serve('write', [[end, 4]], (done) => query(app.around(50, 0.2), done), 0);
    app.serve('poll', [[end, 3]], (done) => query(5, () => app.wait(5000, done)), 0);
    return () => ({
      readsShed: atMost(0, app.results({ name: 'read' }).shed),
      readsInTime: atLeast(0.95, app.results({ ...overload, name: 'read' }).good),
      pollsShed: atMost(0, app.results({ name: 'poll' }).shed),
      isNamed: holds(app.events[0]?.routes.join() === 'heavy'),
      endsAfterMs: atMost(2000, app.results().lastShedAt - overload.until),
    });
  };

export const OVERLOADED: Record<string, Scenario> = {
  'a full pool at 2 times': full('pool', 2, 0.95, 0.97),
  'a full pool at 5 times': full('pool', 5, 0.9, 0.75),
  'a full CPU at 2 times': full('CPU', 2, 0.85, 0.97),
  'a full CPU at 5 times': full('CPU', 5, 0.7, 0.7),
  'I/O and then CPU at 2 times': full('I/O and then CPU', 2, 0.7, 0.97),
  'CPU between two I/Os at 2 times': full('CPU between two I/Os', 2, 0.7, 0.97),
  ...LONG_HANDLERS,
  'handlers of 50 ms, on new connections that take 3 ms': (app) => {
    app.acceptMs = 3;
    return longHandlers('after I/O', 50, 'new')(app);
  },
  'a full CPU on new connections': onConnections('new', full('CPU', 2, 0.85, 0.97)),
  'I/O and then CPU on reused connections': onConnections('reused', full('I/O and then CPU', 2, 0.7, 0.97)),
  'reports of 2 s': reports({}),
  'reports of 500 ms': reports({ reportMs: 500 }),
  'reports of 1 to 3 s': reports({ spread: 0.5 }),
  'reports that usually take a third of the pool': reports({ usualShare: 0.33 }),
  'reports beside 400 reads a second': reports({ reads: 400 }),
  'reports beside reads of 20 ms': reports({ reads: 100, readMs: 20, inTime: 0.85 }),
  'reports beside a job in the background': reports({ job: true, inTime: 0.9 }),
  'reports with a guard on the pool, after the shedder': reports({ guard: 'after' }),
  'reports with a guard on the pool, before the shedder': reports({ guard: 'before', inTime: 0.85 }),
  'a shop whose reports surge': shop({ ms: 800 }),
  'a shop whose searches surge': shop({ ms: 100 }),
  'a shop whose reports surge soon after the start': shop({ ms: 800, from: 5000 }),
  'a shop whose searches surge soon after the start': shop({ ms: 100, from: 5000 }),
  'reports right after the start': startUnderOverload(200),
  'reports from the start': startUnderOverload(0),
  'a route of 250 ms on a full pool': (app) => {
    app.serve(
      'work',
      [
        [3000, 15],
        [23_000, 80],
      ],
      onPool(app, 10, () => app.around(250, 0.05)),
    );
    const overload = { from: 3000, until: 23_000 };
    return () => ({
      highShed: atMost(0.03, app.results(overload).highShed),
      good: atLeast(0.75, app.results(overload).goodPerSecond / 40),
    });
  },
  'a spike beside 10 long polls': longPolls(10),
  'a spike beside 1000 long polls': longPolls(1000),
  'a spike in which one request in ten hangs': longPolls(0, 0.1),
  'a full pool whose routes differ in priority': (app) => {
    const pool = WORKS.pool(app);
    app.serve('checkout', surge(2, 0.2 * CAPACITY), pool, 1);
    app.serve('browse', surge(2, 0.8 * CAPACITY), pool, 0);
    app.serve('other pool', [[END, 300]], WORKS.pool(app), 0);
    app.serve('no pool', [[END, 300]], (done) => done(), 0);
    const of = (name, inTimeMs = 1000) => app.results({ ...OVERLOAD, name, inTimeMs });
    return () => ({
      checkout: atLeast(0.97, of('checkout').good),
      good: atLeast(0.9, (of('checkout').goodPerSecond + of('browse').goodPerSecond) / CAPACITY),
      others: atLeast(1, Math.min(of('other pool', 250).good, of('no pool', 250).good)),
    });
  },
  'a full pool behind a cache that answers four in five': (app) => {
    const pool = WORKS.pool(app);
    app.serve('work', surge(2, 5 * CAPACITY), (done) => (app.random() < 0.8 ? done() : pool(done)));
    return () => ({ high: atLeast(0.97, app.results(OVERLOAD).highGood) });
  },
  'a full pool with 20 routes': (app) => {
    const pool = onPool(app, 10, () => app.exponential(21));
    for (let i = 0; i < 20; i++)
      app.serve(
        `route ${i}`,
        [
          [4000, 12],
          [16_000, 47],
        ],
        pool,
      );
    const overload = { from: 4000, until: 16_000 };
    return () => ({
      good: atLeast(0.8, app.results(overload).goodPerSecond / CAPACITY),
      high: atLeast(0.8, app.results(overload).highGood),
    });
  },
  'a tenth too much load': changingPool(1.1, 21),
  'a pool that gets three times slower': changingPool(0.7, 63),
  'a pool that gets six times slower': changingPool(0.5, 126),
  'streams beside a full pool': bystander(50, (app) => app.between(10_000, 100_000)),
  'a slower dependency beside a full pool': bystander(200, ramp(300, 2000)),
  'a hiccup beside a full pool': bystander(200, (app) =>
    app.time > 8000 && app.time < 10_000 ? app.time / 4 - 1800 : 200,
  ),
};

/** A pool gives no answers for six seconds, so only the app can say that it is full. Gives the pool's queue. */
function hungPool(app) {
  const { query, waiting } = app.pool(10);
  app.configure({ isFull: () => waiting.length > 20 });
  for (let i = 0; i < 10; i++) query(6000, () => {});
  app.serve('work', [[10_000, 200]], (done) => query(20, done));
  app.serve('no pool', [[10_000, 50]], (done) => done());
  return waiting;
}

const dryRun =
  (work, cause): Scenario =>
  (app) => {
    app.configure({ dryRun: true });
    app.serve('work', surge(2), WORKS[work](app));
    return () => ({
      held: atMost(0, app.mostWaiting + app.results().shed),
      isReported: holds(app.events[0]?.cause === cause && app.events[0].dryRun && app.shedEvents[0].dryRun),
      hasEnded: holds(app.events.at(-1)?.type === 'overload-end'),
    });
  };

/** The app says what it wants. */
export const STATED: Record<string, Scenario> = {
  'isFull, with a pool that hangs': (app) => {
    const waiting = hungPool(app);
    let piledUp = 0;
    app.at(5900, () => {
      piledUp = waiting.length;
    });
    return () => ({
      piledUp: atMost(25, piledUp),
      shed: atLeast(0.4, app.results({ name: 'work' }).shed),
      cheapGood: atLeast(1, app.results({ name: 'no pool' }).good),
      isNamed: holds(app.events[0]?.routes.join() === 'work'),
      endsAfterMs: atMost(2000, app.results().lastShedAt - 6000),
    });
  },
  'isFull, with a pool that hangs beside a healthy one': (app) => {
    const { query, waiting } = app.pool(10);
    app.configure({ isFull: () => waiting.length > 20 });
    app.at(5000, () => {
      for (let i = 0; i < 10; i++) query(10_000, () => {});
    });
    app.serve('read', [[END, 15]], (done) => query(2, done));
    app.serve('report', [[END, 5]], (done) => query(app.around(1000), done));
    app.serve(
      'other',
      [[END, 34]],
      onPool(app, 5, () => 50),
    );
    return () => ({
      reportsShed: atLeast(0.3, app.results({ name: 'report' }).shed),
      otherGood: atLeast(1, app.results({ name: 'other' }).good),
      isNamed: holds(app.events[0]?.routes.join() === 'report'),
    });
  },
  'isFull, with reports of 2 s': (app) => {
    const { query, waiting } = app.pool(10);
    app.configure({ isFull: () => waiting.length > 20 });
    app.serve('read', [[END, 50]], (done) => query(3, done), 0);
    app.serve('report', surge(2, 5), (done) => query(app.around(2000), done), 0);
    return () => ({ readsShed: atMost(0, app.results({ name: 'read' }).shed) });
  },
  'isFull, with a pool at 2 times': (app) => {
    const { query, waiting } = app.pool(10);
    app.configure({ isFull: () => waiting.length > 5 });
    app.serve('work', surge(2), (done) => query(app.around(21), done));
    return () => ({
      good: atLeast(0.95, app.results(OVERLOAD).goodPerSecond / CAPACITY),
      high: atLeast(0.97, app.results({ ...OVERLOAD, inTimeMs: 100 }).highGood),
    });
  },
  'a short maxWait': (app) => {
    app.configure({ maxWaitMs: 200 });
    app.serve('work', surge(2), WORKS.pool(app));
    const waitedMs = ({ sentAt, shedAt = sentAt }) => shedAt - sentAt;
    return () => ({
      longestWaitMs: atMost(220, Math.max(...app.requests.map(waitedMs))),
      beginsAfterMs: atMost(1000, app.events[0].at - OVERLOAD.from),
      good: atLeast(0.95, app.results(OVERLOAD).goodPerSecond / CAPACITY),
    });
  },
  'a long maxWait': (app) => {
    app.configure({ maxWaitMs: 30_000 });
    app.serve('work', surge(1.5), WORKS.pool(app));
    return () => ({ shed: atMost(0, app.results().shed) });
  },
  'a dry run with a full pool': dryRun('pool', 'dependency'),
  'a dry run with a full CPU': dryRun('CPU', 'cpu'),
};

const healthy =
  (setUp: (app: SimulatedApp) => void, mostShed = 0): Scenario =>
  (app) => {
    setUp(app);
    return () => ({ shed: atMost(mostShed, app.results().shed) });
  };

/** One route whose requests wait for `latency`, and for nothing else. */
const unbounded = (perSecond, latency) =>
  healthy((app) => app.serve('work', [[25_000, perSecond]], (done) => app.wait(latency(app), done)));

const besideJob =
  (sliceMs, restMs, perSecond, handler, good = 1): Scenario =>
  (app) => {
    app.job(2000, 12_000, sliceMs, restMs);
    app.serve('work', [[END, perSecond]], (done) => handler(app, done));
    return () => ({ shed: atMost(0, app.results().shed), good: atLeast(good, app.results().good) });
  };
const instant = (_, done) => done();
const twoQueries = (app, done) => app.wait(5, () => app.wait(5, done));

/** Work for two seconds comes within `withinMs`, beside a few reads. */
const burst = (work, withinMs) =>
  healthy((app) => {
    const handler = WORKS[work](app);
    const load: Load = [
      [3000, 20],
      [3000 + withinMs, (1.8 * CAPACITY * 1000) / withinMs],
      [8000, 20],
    ];
    app.serve('write', load, handler, 0);
    app.serve('read', [[8000, 20]], handler, 0);
  });

const pause = (work, ms) =>
  healthy((app) => {
    app.serve('work', [[9000, 0.6 * CAPACITY]], WORKS[work](app));
    app.at(4000, () => app.compute(ms));
  });

export const HEALTHY: Record<string, Scenario> = {
  'mixed routes': healthy((app) => {
    const pool = onPool(app, 10, () => app.exponential(21));
    app.serve('one query', [[END, 0.3 * CAPACITY]], pool);
    app.serve('two queries', [[END, 0.2 * CAPACITY]], (done) => pool(() => pool(done)));
    app.serve('cheap', [[END, 1000]], (done) => app.compute(0.4, done));
    app.serve('heavy', [[END, 3]], (done) => app.wait(5, () => app.compute(40, done)));
  }),
  'a pool of 21 ms at 90%': healthy(
    (app) =>
      app.serve(
        'work',
        [[20_000, 0.9 * CAPACITY]],
        onPool(app, 10, () => app.exponential(21)),
      ),
    0.005,
  ),
  'a pool of 200 ms at 90%': healthy(
    (app) =>
      app.serve(
        'work',
        [[200_000, 45]],
        onPool(app, 10, () => app.exponential(200)),
      ),
    0.005,
  ),
  'a pool that reports fill to 60%': healthy((app) => {
    const { query } = app.pool(10);
    app.serve('read', [[120_000, 50]], (done) => query(app.around(3), done));
    app.serve('report', [[120_000, 3]], (done) => query(app.around(2000), done));
  }, 0.005),
  'a CPU at 90%': healthy((app) => app.serve('work', [[END, 0.9 * CAPACITY]], WORKS.CPU(app))),
  'a burst on a pool within 10 ms': burst('pool', 10),
  'a burst on a pool within 500 ms': burst('pool', 500),
  'a burst on the CPU within 300 ms': burst('CPU', 300),
  'a cold start': healthy((app) => {
    const connected = WORKS.pool(app);
    const pool = (done) => app.wait(Math.max(0, 500 - app.time), () => connected(done));
    let calls = 0;
    app.serve('work', [[8000, 0.7 * CAPACITY]], (done) => {
      calls++;
      app.compute(0.5 + 100 / calls, () => pool(done));
    });
  }),
  'a job in slices of 40 ms': besideJob(40, 0, 60, instant),
  'a job in slices of 40 ms that sleeps for 1 ms': besideJob(40, 1, 60, twoQueries),
  'a job in slices of 40 ms, and 500 requests a second': besideJob(40, 0, 500, twoQueries, 0.97),
  'a job in slices of 10 ms': besideJob(10, 0, 300, instant),
  'a job in slices of 50 ms, and requests of 5 ms': besideJob(50, 0, 60, (app, done) => app.compute(5, done)),
  'a job in slices of 7 ms, and requests that use 40% of the CPU': besideJob(7, 0, 400, (app, done) =>
    app.compute(1, done),
  ),
  'a job in slices of 150 ms': besideJob(150, 0, 60, twoQueries, 0.88),
  'a job in slices of 40 ms, beside long polls that end all the time': (app) => {
    app.job(2000, 12_000, 40);
    app.serve('work', [[END, 60]], (done) => twoQueries(app, done));
    app.serve('poll', [[END, 100]], (done) => app.wait(app.between(0, 4000), done));
    return () => ({ shed: atMost(0, app.results().shed), good: atLeast(0.99, app.results({ name: 'work' }).good) });
  },
  'a job in slices of 40 ms, beside a route of 300 ms': besideJob(
    40,
    0,
    200,
    (app, done) => app.wait(app.around(300), done),
    0.95,
  ),
  'a job in slices of 40 ms, on reused connections': onConnections('reused', besideJob(40, 0, 60, twoQueries)),
  'a job in slices of 40 ms, on new connections': onConnections('new', besideJob(40, 0, 15, twoQueries)),
  'a job in slices of 40 ms that waits for I/O, on new connections': onConnections(
    'new',
    besideJob(40, 0.5, 100, twoQueries),
  ),
  'handlers of 50 ms that use 70% of the CPU': healthy((app) =>
    app.serve('work', [[30_000, 14]], LONG_WORKS['between two I/Os'](app, 50)),
  ),
  'a pause of 1 s, with a pool': pause('pool', 1000),
  'a pause of 1 s, with a CPU': pause('CPU', 1000),
  'a pause of 400 ms, with I/O and then CPU': pause('I/O and then CPU', 400),
  'long polls that end at random': unbounded(300, (app) => Math.min(30_000, app.exponential(8000))),
  'long polls that all time out': unbounded(300, () => 5000),
  'long polls that a broadcast ends': unbounded(
    200,
    (app) => [300, 900, 2000, 4000, 7500, 13_000, 26_000].find((at) => at > app.time)! - app.time,
  ),
  'few long polls': unbounded(5, (app) => Math.min(10_000, app.exponential(8000))),
  'long polls beside a database that stops for 1 s': healthy((app) => {
    const stoppedMs = () => (app.time > 4000 && app.time < 5000 ? 5000 - app.time : 0);
    app.serve('read', [[END, 100]], (done) => app.wait(3 + stoppedMs(), done));
    app.serve('poll', [[END, 50]], (done) => app.wait(app.exponential(8000), done));
  }),
  'a quick route that hangs, and later a slow one that gets busier': healthy((app) => {
    const load: Load = [
      [6000, 20],
      [END, 100],
    ];
    app.serve('hangs', [[END, 20]], (done) => app.wait(app.time < 3000 ? 3 : 30_000, done));
    app.serve('slow', load, (done) => app.wait(app.around(500), done));
  }),
  'long polls that begin later': healthy((app) => {
    const load: Load = [
      [2000, 0],
      [END, 200],
    ];
    app.serve('read', [[END, 50]], (done) => app.wait(2, done));
    app.serve('poll', load, (done) => app.wait(app.between(0, 5000), done));
  }),
  streams: unbounded(200, (app) => app.between(10_000, 100_000)),
  uploads: unbounded(100, (app) => 100 * Math.exp(app.between(0, 4))),
  'three slow answers in ten': unbounded(20, (app) => app.around(app.random() < 0.3 ? 1000 : 20, 0.5)),
  'a latency that wanders': unbounded(100, (app) => app.around(150 * 2 ** Math.sin(app.time / 700))),
  'a dependency that goes to 300 ms at once': unbounded(300, ramp(300, 1)),
  'a dependency that goes to 300 ms within 1 s': unbounded(300, ramp(300, 1000)),
  'a dependency that goes to 300 ms within 5 s': unbounded(300, ramp(300, 5000)),
  'a dependency that goes to 2 s at once': unbounded(100, ramp(2000, 1)),
  'a dependency that goes to 1 s within 5 s': unbounded(100, ramp(1000, 5000)),
};

/**
 * An app that nobody has tuned to: a pool of any size, up to six routes with any latency and spread, a route on
 * another dependency, and perhaps a job. It is healthy at first. Then all of its routes surge, or one does, or none.
 */
export const randomMix: Scenario = (app) => {
  const logBetween = (least, most) => least * (most / least) ** app.random();
  const size = Math.round(logBetween(4, 40));
  const { query } = app.pool(size);
  const overload = { from: 10_000, until: 30_000 };
  const end = 38_000;
  const usualUse = app.between(0.2, 0.7);
  const kind = ['none', 'all', 'one'][Math.floor(3 * app.random())];
  const extraUse = kind === 'none' ? 0 : app.between(1.5, 4) - usualUse;

  const routes = Array.from({ length: 1 + Math.floor(6 * app.random()) }, (_, i) => ({
    name: `route ${i}`,
    ms: logBetween(size / 2, 1000),
    spread: app.between(0, 0.9),
    share: logBetween(1, 10),
  }));
  const shares = routes.reduce((sum, { share }) => sum + share, 0);
  let busyMs = 0;
  for (const { name, ms, spread, share } of routes) {
    const perSecond = (use) => (1000 * use * size) / ms;
    const usual = perSecond((usualUse * share) / shares);
    const ownExtra = name === 'route 0' ? extraUse : 0;
    const extra = perSecond(kind === 'all' ? (extraUse * share) / shares : ownExtra);
    const load: Load = [
      [overload.from, usual],
      [overload.until, usual + extra],
      [end, usual],
    ];
    app.serve(name, load, (done) => {
      const startedAt = app.time;
      const queryMs = app.around(ms, spread);
      query(queryMs, () => {
        const isInTime = app.time - startedAt - queryMs < 1000 + ms;
        if (isInTime && startedAt >= overload.from && startedAt < overload.until) busyMs += queryMs;
        done();
      });
    });
  }
  const otherMs = logBetween(10, 8000);
  app.serve('other', [[end, logBetween(5, 100)]], (done) => app.wait(app.exponential(otherMs), done));
  if (app.random() < 0.25) app.job(0, end, logBetween(5, 40), logBetween(40, 200));

  return () => {
    if (kind === 'none') return { healthyShed: atMost(0.005, app.results().shed) };
    return {
      otherShed: atMost(0, app.results({ name: 'other' }).shed),
      usefulShareOfPool: atLeast(0.6, busyMs / (size * (overload.until - overload.from))),
      endsAfterMs: atMost(2000, app.results().lastShedAt - overload.until),
    };
  };
};
