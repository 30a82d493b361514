import type { RouteWatch, Ticket } from './route-watch.js';
import { type Resource, WaitingGroup } from './waiting-group.js';

/** The requests that wait to be admitted. */
export class Backlog {
  private readonly groupByTicket = new Map<Ticket, WaitingGroup>();
  /** The highest priority comes first. */
  private groups: WaitingGroup[] = [];

  constructor(private readonly maxWaitMs: number) {}

  get size(): number {
    return this.groupByTicket.size;
  }

  /** Whether any request waits for this resource. */
  waitsFor(resource: Resource): boolean {
    return this.size > 0 && this.groups.some((group) => group.resource === resource && group.size > 0);
  }

  resourceOf(ticket: Ticket): Resource {
    return this.groupByTicket.get(ticket)!.resource;
  }

  add(ticket: Ticket, resource: Resource): void {
    const group = this.findOrAddGroup(resource, ticket.priority);
    group.add(ticket);
    this.groupByTicket.set(ticket, group);
  }

  removeAdmitted(ticket: Ticket): void {
    this.groupByTicket.get(ticket)!.removeAdmitted(ticket);
    this.groupByTicket.delete(ticket);
  }

  /** Removes a request that is shed, or whose client has left. */
  removeUnserved(ticket: Ticket): void {
    this.groupByTicket.get(ticket)!.removeUnserved(ticket);
    this.groupByTicket.delete(ticket);
  }

  /** Of the highest priority that has room, the request that has waited longest. The CPU must have room. */
  next(checkRoom: (route: RouteWatch, priority: number) => boolean): Ticket | undefined {
    let best: Ticket | undefined;
    for (const { next, resource, priority } of this.groups) {
      if (best && priority < best.priority) break;
      if (!next) continue;
      if (best && best.since <= next.since) continue;
      if (resource === 'cpu' || checkRoom(resource, priority)) best = next;
    }
    return best;
  }

  /** The request to give up when there are too many. */
  leastImportant(): Ticket {
    return this.groups.findLast((group) => group.size > 0)!.oldest!;
  }

  /**
   * Gives the requests that have waited too long. They stay until the caller removes them.
   * @param lagMs How much of a latency the event loop itself may cause.
   */
  collectOverdue(now: number, lagMs: number): Ticket[] {
    this.groups = this.groups.filter((group) => group.size > 0 || group.isShedding(now, lagMs));
    return this.groups.flatMap((group) => group.collectOverdue(now, lagMs));
  }

  private findOrAddGroup(resource: Resource, priority: number): WaitingGroup {
    const known = this.groups.find((group) => group.resource === resource && group.priority === priority);
    if (known) return known;

    const group = new WaitingGroup(resource, priority, this.maxWaitMs);
    this.groups.push(group);
    this.groups.sort((one, other) => other.priority - one.priority);
    return group;
  }
}
