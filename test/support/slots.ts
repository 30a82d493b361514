import { expect } from '@jest/globals';
import { Limiter } from '../../lib/limiter/limiter.js';
import { cleanUp, settled } from './harness.js';
import { until } from './net.mjs';

/** A promise that the test resolves, and that knows how many have come to wait for it. */
export function gate() {
  let open;
  const opened = new Promise<void>((resolve) => (open = resolve));
  // Or closing the app would wait for the work behind it.
  cleanUp(open);
  const self = {
    open,
    arrived: 0,
    pass: () => (self.arrived++, opened),
    reached: (n = 1) => until(() => self.arrived >= n),
  };
  return self;
}

/** Watches the slots that one key has of a limit, and counts what the app takes and releases. */
export function watchSlots({ app, limiter }: any, limit, key: any = 'k') {
  const inner = app.get(Limiter).engine;
  const apply = inner.apply.bind(inner);
  const counts = { taken: 0, released: 0 };
  inner.apply = (operations) =>
    apply(operations).then((outcomes) => {
      for (const { operation, taken } of outcomes) {
        if (operation.lease > 0 && taken) counts.taken++;
        if (operation.lease > 0 && operation.type === 'settle') counts.released++;
      }
      return outcomes;
    });
  const used = async () => (await limiter.peek(limit, key)).used;
  return {
    counts,
    become: (count) => until(async () => (await used()) === count, 2000),
    /** A release that was going to happen has had time to. */
    async stay(count) {
      for (let turn = 0; turn < 5; turn++) await settled().then(used);
      expect(await used()).toBe(count);
    },
  };
}
