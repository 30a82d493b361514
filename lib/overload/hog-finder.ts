import type { RouteCaps } from './route-caps.js';
import type { RouteWatch } from './route-watch.js';

/** A hog takes at least this many times as long as the route that it stalls. Routes of like speed would take turns. */
const HOG_FACTOR = 10;

/**
 * Finds a hog: a slow route that has taken every connection of a pool. The hog's own answers would show that only after
 * seconds. A quick route on the same pool shows it at once, because it gets no answers until a slow request ends.
 */
export class HogFinder {
  constructor(
    private readonly routes: ReadonlySet<RouteWatch>,
    private readonly caps: RouteCaps,
  ) {}

  cutHogs(now: number): void {
    for (const victim of this.routes) {
      if (victim.stalledAt === undefined) continue;
      for (const route of this.routes) {
        if (this.isHogOf(victim, route, now)) this.cutFor(victim, route, now);
      }
    }
  }

  private isHogOf(victim: RouteWatch, route: RouteWatch, now: number): boolean {
    if (route === victim || route.isStream(now)) return false;
    const { oldest } = route;
    const isSuspect = this.caps.has(route) || route.hasSurged(now);
    // Only a request that came first can be in the way. If all of those have ended, the victim waits for something else.
    const cameFirst = oldest !== undefined && oldest.since < victim.stalledAt!;
    const isMuchSlower = route.serviceMs(now) >= HOG_FACTOR * victim.latency.usualMs;
    return isSuspect && cameFirst && isMuchSlower;
  }

  private cutFor(victim: RouteWatch, hog: RouteWatch, now: number): void {
    // The victim may have been capped for a queue that has now turned out to be the hog's.
    if (!this.caps.has(hog)) this.caps.lift(victim);
    const cap = this.caps.impose(hog);
    cap.victims.add(victim);
    cap.cutForAnother(hog, victim.answeredAt, now);
  }
}
