import { jest } from '@jest/globals';
import { ProcessRegistry } from '../../lib/store/redis/registry.js';
import { atOnce, cleanUp, startService } from './harness.js';
import { until } from './net.mjs';

/** Starts `count` apps in this process, and waits until each has counted them all. To Redis they are processes. */
export async function startFleet(count, options: () => object) {
  const reports = jest.spyOn(ProcessRegistry.prototype, 'read');
  cleanUp(() => reports.mockRestore());
  const apps = await atOnce(count, () => startService(options()));
  const counts = () => [...new Set(reports.mock.contexts as ProcessRegistry[])].map(({ processes }) => processes);
  await until(() => counts().every((counted) => counted === count));
  const limiters = apps.map(({ limiter }) => limiter);
  return {
    apps: apps.map(({ app }) => app),
    limiters,
    counts,
    allAre: (status) => until(() => limiters.every((limiter) => limiter.status === status)),
    /** Calls `consume` so many times, in each app in turn. */
    async spread(calls, limit, key) {
      let admitted = 0;
      for (let i = 0; i < calls; i++) admitted += Number((await limiters[i % count].consume(limit, key)).allowed);
      return admitted;
    },
  };
}
