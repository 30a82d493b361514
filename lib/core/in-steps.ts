import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';

/** The work for this many items takes a few milliseconds. */
export const ITEMS_PER_STEP = 500;

/**
 * Handles any number of items without holding up the event loop, or filling Redis's queue. After each step, it waits
 * for the promises that `handle` has returned, and lets other work run. The first step is taken at once.
 */
export async function inSteps<T>(items: Iterable<T>, handle: (item: T) => unknown): Promise<void> {
  let results: unknown[] = [];
  for (const item of items) {
    results.push(handle(item));
    if (results.length < ITEMS_PER_STEP) continue;

    await Promise.all(results);
    await nextTurnOfTheLoop();
    results = [];
  }
  await Promise.all(results);
}
