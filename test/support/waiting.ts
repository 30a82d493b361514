import { setTimeout as sleep } from 'node:timers/promises';
import { Limiter } from '../../lib/limiter/limiter.js';
import { settled } from './harness.js';

/**
 * Moves a manual clock in steps. After each, it waits until the app has no call on its way to the store, so a turn
 * is never late because of a round trip.
 */
export function timeKeeper(clock, ...apps) {
  let pending = 0;
  for (const app of apps) {
    const { ledger } = app.get(Limiter);
    const apply = ledger.apply.bind(ledger);
    ledger.apply = (...args) => (pending++, apply(...args).finally(() => pending--));
  }
  const quiet = async () => {
    for (await settled(); pending > 0; await settled()) await sleep(1);
  };
  return async (ms = 0, step = 50) => {
    await quiet();
    for (let left = ms; left > 0; left -= step) {
      clock.advance(Math.min(step, left));
      await quiet();
    }
  };
}
