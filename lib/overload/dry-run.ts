import type { RouteWatch } from './route-watch.js';

/** A shortage is over once no request has met it for this long. */
const OVER_AFTER_MS = 1000;

interface Shortage {
  readonly since: number;
  lastAt: number;
  /** How many more requests have found no room than have found some. */
  excess: number;
}

/** A dry run has no backlog to tell a burst from an overload. It goes by how long most requests have found no room. */
export class DryRun {
  /** By the route whose dependency is full. The CPU's has no route. */
  private readonly shortages = new Map<RouteWatch | undefined, Shortage>();

  constructor(private readonly maxWaitMs: number) {}

  noteRoom(route: RouteWatch): void {
    if (this.shortages.size === 0) return;
    for (const key of [route, undefined]) {
      const shortage = this.shortages.get(key);
      if (!shortage) continue;
      shortage.excess--;
      if (shortage.excess < 0) this.shortages.delete(key);
    }
  }

  /** Notes a request that would wait for the dependency of `route`, or for the CPU. Says whether it could be shed. */
  noteNoRoom(route: RouteWatch | undefined, now: number): boolean {
    let shortage = this.shortages.get(route);
    if (!shortage || now - shortage.lastAt > OVER_AFTER_MS) {
      shortage = { since: now, lastAt: now, excess: 0 };
      this.shortages.set(route, shortage);
    }
    shortage.lastAt = now;
    shortage.excess++;
    return now - shortage.since >= this.maxWaitMs;
  }
}
