import { setTimeout as sleep } from 'node:timers/promises';
import { leakyBucket, ManualClock } from 'nestjs-buckets';
import { Limiter } from '../../lib/limiter/limiter.js';
import { atOnce, settled, startService } from './harness.js';

/**
 * Moves a manual clock in steps. After each, it waits until the app has no call on its way to the store, so a turn
 * is never late because of a round trip.
 */
export function timeKeeper(clock, ...apps) {
  let pending = 0;
  for (const app of apps) {
    const { engine } = app.get(Limiter);
    const apply = engine.apply.bind(engine);
    engine.apply = (...args) => (pending++, apply(...args).finally(() => pending--));
  }
  const isBusy = () => pending > 0 || apps.some((app) => app.get(Limiter).queue.tasks.isRunning);
  const quiet = async () => {
    for (await settled(); isBusy(); await settled()) await sleep(1);
  };
  return async (ms = 0, step = 50) => {
    await quiet();
    for (let left = ms; left > 0; left -= step) {
      clock.advance(Math.min(step, left));
      await quiet();
    }
  };
}

export const paced = leakyBucket({ name: 'paced', capacity: 2, rate: 5 });

/** Apps on one manual clock. `left` lists each job as it leaves, with the time, and `failed` those that do not. */
export async function startWaiters(options, count = 1) {
  const clock = new ManualClock(0);
  const apps = await atOnce(count, () => startService({ ...options, clock }));
  const left: [unknown, number][] = [];
  const failed: [unknown, number, any][] = [];
  const note = (job, waiting) =>
    waiting.then(
      () => left.push([job, clock.now()]),
      (error) => failed.push([job, clock.now(), error.decision?.reason ?? error.message]),
    );
  const { app, limiter } = apps[0];
  return {
    app,
    limiter,
    limiters: apps.map((each) => each.limiter),
    clock,
    left,
    failed,
    note,
    book: (job, more = {}, limit: any = paced) => note(job, limiter.acquire(limit, 'k', more)),
    times: () => left.map(([, time]) => time),
    pass: timeKeeper(clock, ...apps.map((each) => each.app)),
  };
}

export const every = (stepMs, count, from = 0) => Array.from({ length: count }, (_, i) => from + i * stepMs);
