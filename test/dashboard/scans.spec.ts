import { afterEach, expect, jest, test } from '@jest/globals';
import { CallerScans } from '../../lib/dashboard/caller-scans.js';
import { Top } from '../../lib/dashboard/top.js';
import { calls, logins } from '../support/dashboard.js';
import { atOnce, sharedRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';

const redis = sharedRedis();
afterEach(() => void jest.restoreAllMocks());

/** Real scans of 30 callers. Each caller takes `time.perCaller` on the clock, and waits for `gate.open`. */
async function start() {
  const { limiter } = await startService({ ...redis.options(), definitions: [{ ...calls, capacity: 100 }, logins] });
  await atOnce(30, (i) => limiter.consume('calls', `customer ${i + 1}`, i + 1));
  const time = { now: Date.now(), perCaller: 0 };
  jest.spyOn(Date, 'now').mockImplementation(() => time.now);
  const gate = { open: Promise.resolve() };
  const started: { name: string; given: number; hasEnded: boolean }[] = [];
  async function* callers(name) {
    const scan = { name, given: 0, hasEnded: false };
    started.push(scan);
    try {
      for await (const caller of limiter.callers(name)) {
        await gate.open;
        time.now += time.perCaller;
        scan.given++;
        yield caller;
      }
    } finally {
      scan.hasEnded = true;
    }
  }
  const scans = new CallerScans({ callers } as any);
  const settledView = () =>
    until(async () => {
      const view = await scans.view('calls');
      return view.scanned === undefined && view;
    });
  return { limiter, scans, started, time, gate, settledView };
}

test('viewers share one scan of the limit in view, which keeps the top ten and the totals', async () => {
  const { limiter, started, settledView } = await start();
  await limiter.block('calls', 'customer 1', '1h');
  const views = await atOnce(5, settledView);
  expect(started).toMatchObject([{ name: 'calls' }]);
  for (const { ranking } of views) {
    expect(ranking.busiest.items.map(({ used }) => used)).toEqual([30, 29, 28, 27, 26, 25, 24, 23, 22, 21]);
    expect(ranking).toMatchObject({ busiest: { total: 30 }, blocked: { total: 1, items: [{ key: 'customer 1' }] } });
  }
});

test('a scan of 3 s is followed by a rest of 27 s, unless an admin changes something', async () => {
  const { scans, started, time, settledView } = await start();
  time.perCaller = 100;
  await settledView();
  time.now += 26_999;
  expect([(await settledView()).ranking.ageMs, started.length]).toEqual([29_999, 1]);
  time.now += 1;
  await settledView();
  expect(started).toHaveLength(2);
  scans.outdate('calls');
  await settledView();
  expect(started).toHaveLength(3);
});

test('during a long scan the last list is shown, and a scan that nobody watches stops', async () => {
  const { scans, started, time, gate, settledView } = await start();
  await settledView();
  let release;
  gate.open = new Promise((resolve) => (release = resolve));
  time.now += 2000;
  expect(await scans.view('calls')).toMatchObject({ scanned: 0, ranking: { ageMs: 2000, busiest: { total: 30 } } });
  time.now += 10_001;
  release();
  await until(() => started[1].hasEnded);
  expect(started[1].given).toBe(1);
});

test('changes during a scan start no other one until it has stopped', async () => {
  const { scans, started, gate, settledView } = await start();
  let release;
  gate.open = new Promise((resolve) => (release = resolve));
  const views = [1, 2, 3].map(() => {
    scans.outdate('calls');
    return scans.view('calls');
  });
  release();
  await Promise.all(views);
  expect(started).toHaveLength(1);
  expect((await settledView()).ranking.busiest.total).toBe(30);
});

test('a caller who comes twice is listed once', () => {
  const top = new Top(({ used }) => used);
  for (const [id, used] of Object.entries({ a: 1, b: 2 })) top.add({ id, used } as any);
  top.add({ id: 'a', used: 3 } as any);
  expect(top.toExcerpt()).toMatchObject({ total: 2, items: [{ id: 'a', used: 3 }, { id: 'b' }] });
});
