import { HogFinder } from './hog-finder.js';
import { INSTANT_MS } from './latency.js';
import { Limits } from './limits.js';
import { QueueFinder } from './queue-finder.js';
import type { RouteWatch, Ticket } from './route-watch.js';

/** We look at all routes this often. It is well under the shortest stall. */
const REVIEW_EVERY_MS = 20;
/** While the app says that it is full, a route goes on if it has less than this share of the heaviest route's demand. */
const CHEAP_SHARE = 0.1;

/** Says whether what a route waits for, such as a database pool, has room for another request. */
export class Dependencies {
  /** Every watched route that has had a request. */
  private readonly routes = new Set<RouteWatch>();
  private readonly limits = new Limits();
  private readonly hogs = new HogFinder(this.routes, this.limits);
  private readonly queues = new QueueFinder(this.routes, this.limits);
  private firstRequestAt = Infinity;
  private reviewedAt = Infinity;

  /** @param isFull The app's own signal. */
  constructor(private readonly isFull: (() => boolean) | undefined) {}

  hasRoom(route: RouteWatch, priority: number, now: number): boolean {
    if (!this.limits.hasRoom(route, priority, now)) return false;
    if (!this.isFull?.()) return true;
    return this.isCheap(route, now) || this.passesStalledRoute(route);
  }

  /** The routes that cause the overload, given one that is shed. */
  culprits(shed: RouteWatch, now: number): RouteWatch[] {
    return [...new Set([...this.limits.heldBack(now), shed])];
  }

  start(ticket: Ticket, now: number): void {
    const { route } = ticket;
    if (!route.isWatched) return;
    if (!this.routes.has(route)) this.watch(route, now);
    route.add(ticket);
    ticket.isWithinLimit = route.running <= (this.limits.of(route)?.at(now) ?? Infinity);
  }

  /** @param lagMs How much of a latency the event loop itself may have caused. */
  end(ticket: Ticket, wasServed: boolean, now: number, lagMs: number): void {
    const { route } = ticket;
    route.remove(ticket);
    if (!wasServed || !route.isWatched) return;
    route.answered++;
    route.firstAnsweredAt = Math.min(route.firstAnsweredAt, now);
    route.answeredAt = now;
    route.answeredSince = ticket.since;
    const latencyMs = now - ticket.since;
    // It may have passed the others' queue by, like a cache hit.
    if (latencyMs < INSTANT_MS && route.running > 0) return;
    route.dropStragglers(latencyMs, now);
    this.queues.observe(ticket, now, lagMs);
  }

  /** Call it between two turns, when the answers that have arrived are read. */
  review(now: number, lagMs: number): void {
    const elapsedMs = now - this.reviewedAt;
    if (elapsedMs < REVIEW_EVERY_MS) return;
    this.reviewedAt = now;
    for (const route of this.routes) {
      route.traffic.learn(elapsedMs, now);
      route.stalledAt = route.findStall(now, lagMs);
    }
    this.limits.liftExpired(now);
    this.hogs.lookForStalls(now);
  }

  private watch(route: RouteWatch, now: number): void {
    if (this.routes.size === 0) {
      this.firstRequestAt = now;
      this.reviewedAt = now;
    }
    // It has had no requests while the others had theirs.
    if (now > this.firstRequestAt) route.traffic.learn(now - this.firstRequestAt, now);
    this.routes.add(route);
  }

  /** A route whose later requests are answered as quickly as ever does not wait for what has stalled the other. */
  private passesStalledRoute(route: RouteWatch): boolean {
    if (!route.latency.isKnown || !route.latency.hasNoDelay) return false;
    for (const { stalledAt } of this.routes) {
      if (stalledAt !== undefined && stalledAt < route.answeredSince) return true;
    }
    return false;
  }

  private isCheap(route: RouteWatch, now: number): boolean {
    let mostDemand = 0;
    for (const each of this.routes) if (each.running > 0) mostDemand = Math.max(mostDemand, each.demand(now));
    return route.isWatched && route.demand(now) < CHEAP_SHARE * mostDemand;
  }
}
