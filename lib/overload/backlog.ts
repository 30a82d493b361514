import { Lane } from './lane.js';
import type { RouteWatch, Ticket } from './route-watch.js';

/** The requests that wait to be admitted. */
export class Backlog {
  private readonly laneByTicket = new Map<Ticket, Lane>();
  /** Highest priority first. */
  private lanes: Lane[] = [];

  constructor(private readonly maxWaitMs: number) {}

  get size(): number {
    return this.laneByTicket.size;
  }

  /** Whether a request waits for the dependency of this route, or without one, for the CPU. */
  has(route: RouteWatch | undefined): boolean {
    return this.size > 0 && this.lanes.some((lane) => lane.route === route && lane.size > 0);
  }

  waitsForCpu(ticket: Ticket): boolean {
    return this.laneByTicket.get(ticket)!.route === undefined;
  }

  /** @param route As for `has`. */
  add(ticket: Ticket, route: RouteWatch | undefined): void {
    const lane = this.laneFor(route, ticket.priority);
    lane.add(ticket);
    this.laneByTicket.set(ticket, lane);
  }

  remove(ticket: Ticket, isAdmitted: boolean): void {
    this.laneByTicket.get(ticket)!.remove(ticket, isAdmitted);
    this.laneByTicket.delete(ticket);
  }

  /** Of the highest priority that has room, the one that has waited longest. */
  next(hasRoom: (route: RouteWatch, priority: number) => boolean): Ticket | undefined {
    let best: Ticket | undefined;
    for (const { next, route, priority } of this.lanes) {
      if (best && priority < best.priority) break;
      if (!next || (best && best.since <= next.since)) continue;
      if (!route || hasRoom(route, priority)) best = next;
    }
    return best;
  }

  /** The one to give up when there are too many. */
  leastImportant(): Ticket {
    return this.lanes.findLast((lane) => lane.size > 0)!.oldest!;
  }

  /** Those that have waited too long. The caller removes each. */
  overdue(now: number): Ticket[] {
    this.lanes = this.lanes.filter((lane) => lane.size > 0 || lane.isHasty(now));
    return this.lanes.flatMap((lane) => lane.overdue(now, this.maxWaitMs));
  }

  private laneFor(route: RouteWatch | undefined, priority: number): Lane {
    const known = this.lanes.find((lane) => lane.route === route && lane.priority === priority);
    if (known) return known;
    const lane = new Lane(route, priority);
    this.lanes.push(lane);
    this.lanes.sort((a, b) => b.priority - a.priority);
    return lane;
  }
}
