// Compares a route whose answers are slow with the other routes, to tell which of them should make way.
import type { RouteCaps } from './route-caps.js';
import type { RouteWatch } from './route-watch.js';

/** A route that needs less than this share of one connection cannot fill a pool. It only suffers from another route. */
const LEAST_LOAD = 0.5;
/** One queue delays all routes alike, but a route may pass through it several times. */
const LIKE_DELAY_FACTOR = 2.5;
/** A route is spared while a neighbour has this many times its load, at a priority that is no higher. */
const HEAVIER_FACTOR = 2;
/** A route is also spared while a neighbour has this share of its load, at a lower priority. */
const LOWER_PRIORITY_SHARE = 0.1;
/** A route is not the first to be cut while another one has this many times its load, and is delayed too. */
const FAR_HEAVIER_FACTOR = 10;
/** That other route needs only this share of the delay. It is slower, so its answers show the queue later. */
const EARLY_DELAY_SHARE = 0.25;

/** We cut from at least this many running requests, which leaves one to keep measuring. */
export const LEAST_RUNNING = 2;

export function canFillPool(route: RouteWatch, now: number): boolean {
  return route.load(now) >= LEAST_LOAD;
}

/** Whether the other route seems to be in the same queue. */
export function isNeighbour(route: RouteWatch, other: RouteWatch, caps: RouteCaps): boolean {
  if (other === route || other.running === 0) return false;
  if (caps.of(other)?.victims.has(route)) return true;

  const delayRatio = other.latency.delayMs / route.latency.delayMs;
  const isDelayedAlike = delayRatio < LIKE_DELAY_FACTOR && delayRatio > 1 / LIKE_DELAY_FACTOR;
  const hasShownQueue = caps.has(other) || other.latency.firstStreak !== undefined;
  return isDelayedAlike && hasShownQueue;
}

/** Whether the neighbour should be cut in place of the route. */
export function mustMakeWay(route: RouteWatch, neighbour: RouteWatch, now: number): boolean {
  if (neighbour.running < LEAST_RUNNING) return false;
  const load = route.load(now);
  if (neighbour.lowestPriority < route.lowestPriority) return neighbour.load(now) > LOWER_PRIORITY_SHARE * load;

  const mayMakeWay = neighbour.lowestPriority === route.lowestPriority || !canFillPool(route, now);
  return mayMakeWay && neighbour.load(now) > HEAVIER_FACTOR * load;
}

/**
 * Whether the other route is the more likely cause of the route's delay, though it may not have shown a queue yet.
 * After a start under overload, a cheap route may never have run without a queue, and then looks heavy enough to cut.
 */
export function isLikelierCause(route: RouteWatch, other: RouteWatch, now: number): boolean {
  const isDelayedToo = other.running > 0 && other.latency.delayMs > EARLY_DELAY_SHARE * route.latency.delayMs;
  return isDelayedToo && other.load(now) > FAR_HEAVIER_FACTOR * route.load(now);
}
