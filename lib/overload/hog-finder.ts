import type { Limits } from './limits.js';
import type { RouteWatch } from './route-watch.js';

/** A hog takes at least this many times as long as the route that it stalls. Like routes would take turns. */
const HOG_FACTOR = 10;

/**
 * Finds a slow route that has taken every connection of a pool. Its own answers would show that only after seconds.
 * A quick route on the same pool shows it at once, because it gets no answers at all until a slow request ends.
 */
export class HogFinder {
  constructor(
    private readonly routes: ReadonlySet<RouteWatch>,
    private readonly limits: Limits,
  ) {}

  lookForStalls(now: number): void {
    for (const victim of this.routes) {
      const { stalledAt } = victim;
      if (stalledAt === undefined) continue;
      for (const route of this.routes) {
        const isSuspect = this.limits.of(route) !== undefined || route.hasSurged(now);
        if (!isSuspect || !mayHog(route, victim, stalledAt, now)) continue;
        // The victim may have been limited for a queue that has now turned out to be another's.
        if (!this.limits.of(route)) this.limits.lift(victim);
        const limit = this.limits.impose(route);
        limit.victims.add(victim);
        limit.cutForAnother(route, victim.answeredAt, now);
      }
    }
  }
}

function mayHog(route: RouteWatch, victim: RouteWatch, stalledAt: number, now: number): boolean {
  const [oldest] = route.tickets;
  // Only a request that came first can be in the way. If all of those have ended, the victim waits for something else.
  const cameFirst = oldest !== undefined && oldest.since < stalledAt;
  const isMuchSlower = route.weightMs(now) >= HOG_FACTOR * victim.latency.usualMs;
  return route !== victim && cameFirst && isMuchSlower && !route.isStream(now);
}
