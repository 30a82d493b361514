import type { RouteWatch } from './route-watch.js';
import type { Resource } from './waiting-group.js';

/** A shortage is over once no request has met it for this long. */
const OVER_AFTER_MS = 1000;

/** A time in which most requests find no room in a resource. */
interface Shortage {
  readonly since: number;
  lastAt: number;
  /** How many more requests have found no room than have found some. */
  excess: number;
}

/** A dry run has no backlog to tell a burst from an overload. It goes by how long most requests have found no room. */
export class DryRun {
  private readonly shortages = new Map<Resource, Shortage>();

  constructor(private readonly maxWaitMs: number) {}

  /** Whether a request that finds no room in this resource could be shed by now. */
  couldShed(resource: Resource, now: number): boolean {
    const shortage = this.shortages.get(resource);
    return shortage !== undefined && now - shortage.since >= this.maxWaitMs;
  }

  /** Notes a request that has found room both behind its route and in the CPU. */
  noteRoom(route: RouteWatch): void {
    if (this.shortages.size === 0) return;
    this.ease(route);
    this.ease('cpu');
  }

  noteNoRoom(resource: Resource, now: number): void {
    let shortage = this.shortages.get(resource);
    if (!shortage || now - shortage.lastAt > OVER_AFTER_MS) {
      shortage = { since: now, lastAt: now, excess: 0 };
      this.shortages.set(resource, shortage);
    }
    shortage.lastAt = now;
    shortage.excess++;
  }

  private ease(resource: Resource): void {
    const shortage = this.shortages.get(resource);
    if (!shortage) return;
    shortage.excess--;
    if (shortage.excess < 0) this.shortages.delete(resource);
  }
}
