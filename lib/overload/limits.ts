import { RunningLimit } from './running-limit.js';
import type { RouteWatch } from './route-watch.js';

/** The limits of the routes that are behind a full dependency. The other routes have none. */
export class Limits {
  private readonly byRoute = new Map<RouteWatch, RunningLimit>();

  of(route: RouteWatch): RunningLimit | undefined {
    return this.byRoute.get(route);
  }

  /** Gives the route's limit, which is new if it had none. */
  impose(route: RouteWatch): RunningLimit {
    const limit = this.of(route) ?? new RunningLimit();
    this.byRoute.set(route, limit);
    return limit;
  }

  /** The routes that are being held back, the one that asks for most first. */
  heldBack(now: number): RouteWatch[] {
    const routes = [...this.byRoute].filter(([, limit]) => limit.isInUse(now)).map(([route]) => route);
    return routes.sort((a, b) => b.demand(now) - a.demand(now));
  }

  lift(route: RouteWatch): void {
    this.byRoute.delete(route);
  }

  liftExpired(now: number): void {
    for (const [route, limit] of this.byRoute) if (limit.hasExpired(now)) this.lift(route);
  }

  /** Requests with a lower priority do not count, so a higher one starts at once while it alone fits. */
  hasRoom(route: RouteWatch, priority: number, now: number): boolean {
    const limit = this.of(route);
    if (!limit || route.mayOnlyStraggle(now)) return true;
    const running = route.running - route.runningBelow(priority);
    if (running + 1 <= limit.at(now)) return true;
    limit.neededAt = now;
    return false;
  }
}
