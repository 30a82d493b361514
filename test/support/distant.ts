import { ManualClock } from 'nestjs-buckets';
import { Limiter } from '../../lib/limiter/limiter.js';
import { atOnce, settled, startService } from './harness.js';

/**
 * Apps on one manual clock, each with its own round trip to a real Redis. The delays are on that clock too, so the
 * results do not depend on the machine's speed.
 */
export async function startDistant(options, roundTripsMs: number[]) {
  const clock = new ManualClock(0);
  const apps = await atOnce(roundTripsMs.length, () => startService({ ...options, clock }));
  const sleep = (ms) => new Promise<void>((resolve) => clock.schedule(ms, resolve));
  const inRedis = new Set<Promise<unknown>>();
  const network = { roundTripsMs, operations: 0 };

  for (const [i, { app }] of apps.entries()) {
    const { engine } = app.get(Limiter);
    const apply = engine.apply.bind(engine);
    engine.apply = async (operations) => {
      const oneWayMs = network.roundTripsMs[i] / 2;
      network.operations++;
      if (oneWayMs > 0) await sleep(oneWayMs);
      const answer = apply(operations);
      inRedis.add(answer);
      const outcomes = await answer.finally(() => inRedis.delete(answer));
      if (oneWayMs > 0) await sleep(oneWayMs);
      return outcomes;
    };
  }

  async function quiet() {
    const isBusy = () => inRedis.size > 0 || apps.some(({ app }) => app.get(Limiter).queue.tasks.isRunning);
    for (await settled(); isBusy(); await settled()) await Promise.allSettled(inRedis);
  }

  /** Goes from one timer to the next. Like Node's own, they fire on whole milliseconds at the earliest. */
  async function pass(ms) {
    const end = clock.now() + ms;
    for (await quiet(); clock.now() < end; await quiet()) {
      const nextAt = Math.min(end, ...[...(clock as any).timers].map(({ dueAt }) => dueAt));
      clock.advance(Math.max(0, Math.ceil(nextAt - clock.now())));
    }
  }

  /** Ends the waits and the work at once, so that the apps can close. */
  async function close() {
    network.roundTripsMs = roundTripsMs.map(() => 0);
    for (const { app } of apps) app.get(Limiter).queue.close();
    for (const timer of [...(clock as any).timers]) timer.dueAt = clock.now();
    clock.advance(0);
    await quiet();
    await Promise.all(apps.map(({ app }) => app.close()));
  }

  return { clock, close, limiters: apps.map(({ limiter }) => limiter), network, sleep, pass };
}

/** Runs `count` callers, each of which makes its next call as soon as the last has ended. Returns what stops them. */
export function keepCalling(count, call: (signal: AbortSignal) => Promise<unknown>) {
  const controller = new AbortController();
  const { signal } = controller;
  const onError = (error) => {
    const isClosing = error.decision?.reason === 'unavailable';
    if (isClosing) controller.abort();
    else if (!signal.aborted) throw error;
  };
  const callers = atOnce(count, async () => {
    while (!signal.aborted) await call(signal).catch(onError);
  });
  return () => {
    controller.abort();
    return callers;
  };
}
