import type { Limits } from './limits.js';
import type { RouteWatch } from './route-watch.js';

/** A route has stalled if this many of its requests are overdue, and none is answered. Fewer may just be slow. */
const STALLED_REQUESTS = 4;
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

  /** @param lagMs How much of a latency the event loop itself may have caused. */
  lookForStalls(now: number, lagMs: number): void {
    for (const victim of this.routes) {
      if (!hasStalled(victim, now, lagMs)) continue;
      for (const route of this.routes) {
        const isSuspect = this.limits.of(route) !== undefined || route.hasSurged(now);
        if (!isSuspect || !mayHog(route, victim, now)) continue;
        // The victim may have been limited for a queue that has now turned out to be another's.
        if (!this.limits.of(route)) this.limits.lift(victim);
        const limit = this.limits.impose(route);
        limit.victims.add(victim);
        limit.cutForAnother(route, victim.answeredAt, now);
      }
    }
  }
}

function mayHog(route: RouteWatch, victim: RouteWatch, now: number): boolean {
  const isMuchSlower = route.weightMs(now) >= HOG_FACTOR * victim.latency.usualMs;
  return route !== victim && isMuchSlower && route.running > 0 && !route.isStream(now);
}

function hasStalled(route: RouteWatch, now: number, lagMs: number): boolean {
  const overdueBefore = now - route.latency.slowMs - lagMs;
  if (route.running < STALLED_REQUESTS || !route.latency.isKnown || route.answeredAt > overdueBefore) return false;
  let overdue = 0;
  for (const { since } of route.tickets) {
    if (since > overdueBefore) break;
    overdue++;
    if (overdue === STALLED_REQUESTS) return true;
  }
  return false;
}
