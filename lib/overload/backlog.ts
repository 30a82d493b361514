import { WaitingGroup } from './waiting-group.js';
import type { RouteWatch, Ticket } from './route-watch.js';

/** The requests that wait to be admitted. */
export class Backlog {
  private readonly groupByTicket = new Map<Ticket, WaitingGroup>();
  /** Highest priority first. */
  private groups: WaitingGroup[] = [];

  constructor(private readonly maxWaitMs: number) {}

  get size(): number {
    return this.groupByTicket.size;
  }

  /** Whether a request waits for the dependency of this route, or without one, for the CPU. */
  has(route: RouteWatch | undefined): boolean {
    return this.size > 0 && this.groups.some((group) => group.route === route && group.size > 0);
  }

  waitsForCpu(ticket: Ticket): boolean {
    return this.groupByTicket.get(ticket)!.route === undefined;
  }

  /** @param route As for `has`. */
  add(ticket: Ticket, route: RouteWatch | undefined): void {
    const group = this.groupFor(route, ticket.priority);
    group.add(ticket);
    this.groupByTicket.set(ticket, group);
  }

  remove(ticket: Ticket, isAdmitted: boolean): void {
    this.groupByTicket.get(ticket)!.remove(ticket, isAdmitted);
    this.groupByTicket.delete(ticket);
  }

  /** Of the highest priority that has room, the one that has waited longest. */
  next(hasRoom: (route: RouteWatch, priority: number) => boolean): Ticket | undefined {
    let best: Ticket | undefined;
    for (const { next, route, priority } of this.groups) {
      if (best && priority < best.priority) break;
      if (!next || (best && best.since <= next.since)) continue;
      if (!route || hasRoom(route, priority)) best = next;
    }
    return best;
  }

  /** The one to give up when there are too many. */
  leastImportant(): Ticket {
    return this.groups.findLast((group) => group.size > 0)!.oldest!;
  }

  /** Those that have waited too long. The caller removes each. */
  overdue(now: number, lagMs: number): Ticket[] {
    this.groups = this.groups.filter((group) => group.size > 0 || group.isHasty(now, lagMs));
    return this.groups.flatMap((group) => group.overdue(now, this.maxWaitMs, lagMs));
  }

  private groupFor(route: RouteWatch | undefined, priority: number): WaitingGroup {
    const known = this.groups.find((group) => group.route === route && group.priority === priority);
    if (known) return known;
    const group = new WaitingGroup(route, priority);
    this.groups.push(group);
    this.groups.sort((a, b) => b.priority - a.priority);
    return group;
  }
}
