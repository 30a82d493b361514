// What the overload benchmark offers to the app, and what it makes of the answers.
const TIMEOUT_MS = 1000;
/** For requests that are slow by nature, or come in a burst. */
const LONG_TIMEOUT_MS = 6000;
const HIGH_SHARE = 0.2;
export const OVERLOAD = { from: 2000, until: 10_000, end: 12_500 };
export const CURVE_STEP_MS = 500;

/** Requests to one route. Each phase is `[until, perSecond]`. They come at random, unless `isEven`. */
function requests(route, phases, { timeoutMs = TIMEOUT_MS, isEven = false } = {}) {
  const all = [];
  let at = 0;
  for (const [until, perSecond] of phases) {
    const gapMs = () => (1000 / perSecond) * (isEven ? 1 : -Math.log(1 - Math.random()));
    for (at += gapMs(); at < until; at += gapMs())
      all.push({ route, at, timeoutMs, isHigh: Math.random() < HIGH_SHARE });
    at = until;
  }
  return all;
}

const isGood = ({ status }) => status === 200;
const isShed = ({ status }) => status === 503;
const shareOf = (answers, test) => answers.filter(test).length / answers.length;
const between = (answers, from, until) => answers.filter(({ at }) => at >= from && at < until);

/** When the last request that failed was sent, after the load fell. It is null if they fail until the end. */
function recoveryMs(answers, { until, end }) {
  const lastFailure = answers.findLast((answer) => !isGood(answer));
  const lastShedAt = answers.filter(isShed).reduce((last, { endedAt }) => Math.max(last, endedAt), 0);
  const lastAt = Math.max(lastFailure?.at ?? 0, lastShedAt);
  return lastAt > end - 100 ? null : Math.max(0, lastAt - until);
}

function full(title, route, times, more = {}) {
  const { from, until, end } = OVERLOAD;
  return {
    title,
    kind: 'full',
    platforms: ['fastify', 'express'],
    capacityOf: route,
    requests(capacity) {
      const phases = [
        [from, capacity / 2],
        [until, capacity * times],
        [end, capacity / 2],
      ];
      return requests(route, phases, { isEven: true });
    },
    judge(answers, capacity) {
      const goodShare = (start, stop) =>
        between(answers, start, stop).filter(isGood).length / ((capacity * (stop - start)) / 1000);
      const high = between(answers, from, until).filter(({ isHigh }) => isHigh);
      const steps = Array.from({ length: end / CURVE_STEP_MS }, (_, i) => i * CURVE_STEP_MS);
      return {
        good: goodShare(from, until),
        high: shareOf(high, isGood),
        recoveryMs: recoveryMs(answers, OVERLOAD),
        curve: steps.map((start) => goodShare(start, start + CURVE_STEP_MS)),
      };
    },
    ...more,
  };
}

const REPORTS = { from: 3000, until: 33_000, end: 37_000 };
const reports = {
  title: 'Reports at 2 times',
  kind: 'reports',
  platforms: ['fastify'],
  job: 'longTimer',
  requests() {
    const { from, until, end } = REPORTS;
    const phases = [
      [from, 1],
      [until, 10],
      [end, 1],
    ];
    return [
      ...requests('read', [[end, 50]]),
      ...requests('write', [[end, 10]]),
      ...requests('report', phases, { timeoutMs: LONG_TIMEOUT_MS }),
    ];
  },
  judge(answers) {
    const { from, until } = REPORTS;
    const of = (name) => between(answers, from, until).filter(({ route }) => route === name);
    return {
      reads: shareOf(of('read'), isGood),
      writes: shareOf(of('write'), isGood),
      reportsPerSecond: (1000 * of('report').filter(isGood).length) / (until - from),
      recoveryMs: recoveryMs(answers, REPORTS),
    };
  },
};

function healthy(title, makeRequests, more = {}) {
  return {
    title,
    kind: 'healthy',
    platforms: ['fastify'],
    capacityOf: 'write',
    requests: makeRequests,
    judge: (answers) => ({ shed: shareOf(answers, isShed), good: shareOf(answers, isGood) }),
    ...more,
  };
}

const lightTraffic = (until) => [...requests('read', [[until, 50]]), ...requests('write', [[until, 10]])];

function burst(capacity) {
  const phases = [
    [2000, 0],
    [2200, (1.8 * capacity) / 0.2],
  ];
  return [...lightTraffic(6000), ...requests('write', phases, { timeoutMs: LONG_TIMEOUT_MS })];
}

function longPolls() {
  const phases = [
    [2000, 0],
    [6000, 200],
  ];
  return [...lightTraffic(10_000), ...requests('poll', phases, { timeoutMs: LONG_TIMEOUT_MS })];
}

/**
 * A new connection for each request is the hard case, because Node accepts only one in each turn of its loop.
 * Two callers fill the CPU. More would get their answers in bunches, which blurs the measured capacity.
 */
const LONG_HANDLERS = { platforms: ['fastify'], keepAlive: false, callers: 2 };

export const LOADS = {
  reports,
  pool2: full('A full pool, 2 times', 'write', 2),
  pool5: full('A full pool, 5 times', 'write', 5),
  cpu2: full('A full CPU, 2 times', 'cpu', 2),
  cpu5: full('A full CPU, 5 times', 'cpu', 5),
  mixed2: full('I/O and then CPU, 2 times', 'mixed', 2),
  render2: full('Handlers of 50 ms, 2 times', 'render', 2, LONG_HANDLERS),
  login2: full('50 ms between two queries, 2 times', 'login', 2, LONG_HANDLERS),
  busy: healthy('A pool at 90%', (capacity) => requests('write', [[12_000, 0.9 * capacity]])),
  burst: healthy('A burst of writes for 1.8 s, within 0.2 s', burst),
  cold: healthy('A cold start at 70%', (capacity) => [
    ...lightTraffic(5000),
    ...requests('write', [[5000, 0.7 * capacity]]),
  ]),
  job: healthy('A job that takes all spare CPU, in slices of 40 ms', () => lightTraffic(8000), { job: 'immediate' }),
  polls: healthy('200 long polls a second begin', longPolls),
};
