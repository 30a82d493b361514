import { HogFinder } from './hog-finder.js';
import { INSTANT_MS } from './latency.js';
import { QueueFinder } from './queue-finder.js';
import { RouteCaps } from './route-caps.js';
import type { RouteWatch, Ticket } from './route-watch.js';

/** We look at all routes this often. That is well under the shortest stall. */
const REVIEW_EVERY_MS = 20;
/** While the app says that it is full, a route goes on if it has less than this share of the heaviest route's load. */
const CHEAP_SHARE = 0.1;

/** Says whether what a route waits for, such as a database pool, has room for another request. */
export class Dependencies {
  /** Every route that has had a request. */
  private readonly routes = new Set<RouteWatch>();
  private readonly caps = new RouteCaps();
  private readonly hogFinder = new HogFinder(this.routes, this.caps);
  private readonly queueFinder = new QueueFinder(this.routes, this.caps);
  private firstRequestAt = Infinity;
  private reviewedAt = Infinity;

  /** @param isFull The app's own signal. */
  constructor(private readonly isFull: (() => boolean) | undefined) {}

  /** Gives whether a request may start. A cap that holds it back counts as in use. */
  checkRoom(route: RouteWatch, priority: number, now: number): boolean {
    if (!this.caps.checkRoom(route, priority, now)) return false;
    if (!this.isFull?.()) return true;
    return this.isCheap(route, now) || this.passesStalledRoute(route);
  }

  /** The routes that cause the overload, given one that is shed. */
  culprits(shed: RouteWatch, now: number): RouteWatch[] {
    return [...new Set([...this.caps.heldBack(now), shed])];
  }

  noteStart(ticket: Ticket, now: number): void {
    const { route } = ticket;
    if (!this.routes.has(route)) this.watch(route, now);
    route.traffic.noteStart(now);
    this.countAsRunning(ticket, now);
  }

  countAsRunning(ticket: Ticket, now: number): void {
    const { route } = ticket;
    route.add(ticket);
    const cap = this.caps.of(route);
    ticket.startedUnderCap = !cap || route.running <= cap.at(now);
  }

  /**
   * Call it when a request has been served, and its route no longer counts it as running.
   * @param lagMs How much of a latency the event loop itself may have caused.
   */
  noteAnswer(ticket: Ticket, now: number, lagMs: number): void {
    const { route } = ticket;
    route.noteAnswer(ticket, now);

    const latencyMs = now - ticket.since;
    // Like a cache hit, this request may have passed by the queue that the others are in.
    if (latencyMs < INSTANT_MS && route.running > 0) return;
    route.dropStragglers(latencyMs, now);
    this.queueFinder.noteAnswer(ticket, now, lagMs);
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
    this.caps.liftExpired(now);
    this.hogFinder.cutHogs(now);
  }

  private watch(route: RouteWatch, now: number): void {
    if (this.routes.size === 0) {
      this.firstRequestAt = now;
      this.reviewedAt = now;
    }
    // This route has had no requests while the others had theirs.
    if (now > this.firstRequestAt) route.traffic.learn(now - this.firstRequestAt, now);
    this.routes.add(route);
  }

  /** A route whose later requests are answered as quickly as ever does not wait for what has stalled another route. */
  private passesStalledRoute(route: RouteWatch): boolean {
    if (!route.latency.isKnown || !route.latency.hasNoDelay) return false;
    for (const { stalledAt } of this.routes) {
      if (stalledAt !== undefined && stalledAt < route.lastAnsweredStartedAt) return true;
    }
    return false;
  }

  private isCheap(route: RouteWatch, now: number): boolean {
    let highestLoad = 0;
    for (const other of this.routes) {
      if (other.running > 0) highestLoad = Math.max(highestLoad, other.load(now));
    }
    return route.load(now) < CHEAP_SHARE * highestLoad;
  }
}
