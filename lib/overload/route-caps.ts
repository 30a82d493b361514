import { RouteCap } from './route-cap.js';
import type { RouteWatch } from './route-watch.js';

/** The caps of the routes that are behind a full dependency. The other routes have none. */
export class RouteCaps {
  private readonly byRoute = new Map<RouteWatch, RouteCap>();

  of(route: RouteWatch): RouteCap | undefined {
    return this.byRoute.get(route);
  }

  has(route: RouteWatch): boolean {
    return this.byRoute.has(route);
  }

  /** Gives the route's cap, which is new if the route had none. */
  impose(route: RouteWatch): RouteCap {
    const cap = this.of(route) ?? new RouteCap();
    this.byRoute.set(route, cap);
    return cap;
  }

  lift(route: RouteWatch): void {
    this.byRoute.delete(route);
  }

  liftExpired(now: number): void {
    for (const [route, cap] of this.byRoute) {
      if (cap.hasExpired(now)) this.lift(route);
    }
  }

  /** The routes that are being held back, the one with the highest load first. */
  heldBack(now: number): RouteWatch[] {
    const routes = [...this.byRoute.keys()].filter((route) => this.of(route)!.isInUse(now));
    return routes.sort((one, other) => other.load(now) - one.load(now));
  }

  /**
   * Gives whether one more request fits under the route's cap. If it does not, the cap counts as in use.
   * Requests with a lower priority do not count, so a higher priority starts at once while it alone fits.
   */
  checkRoom(route: RouteWatch, priority: number, now: number): boolean {
    const cap = this.of(route);
    if (!cap || route.mayOnlyRunStragglers(now)) return true;

    const running = route.running - route.runningBelow(priority);
    if (running + 1 <= cap.at(now)) return true;
    cap.noteUse(now);
    return false;
  }
}
