import type { Sample } from './latency.js';
import type { Limits } from './limits.js';
import type { RouteWatch, Ticket } from './route-watch.js';

/** In a queue, the latency and the running requests both grow by this factor. A slower dependency takes one step. */
const GROWTH_FACTOR = 1.3;
/** A new route's quickest answers come first. So its usual latency is too low until it has run this many times as long. */
const ESTABLISHED_AFTER_LATENCIES = 5;
/** A route that needs less than this share of one connection cannot fill a pool. It only suffers from another. */
const LEAST_DEMAND = 0.5;
/** A route is spared while another one in its queue uses this many times as much, at a priority that is no higher. */
const HEAVIER_FACTOR = 2;
/** It is also spared while another one uses this share of what it does, at a lower priority. */
const LOWER_PRIORITY_SHARE = 0.1;
/** One queue delays all routes alike, but a route may pass through it several times. */
const LIKE_DELAY_FACTOR = 2.5;
/** A route is not the first to be cut while another one uses this many times as much, and is delayed too. */
const FAR_HEAVIER_FACTOR = 10;
/** That other route needs only this share of its delay. It is slower, so its answers show the queue later. */
const EARLY_DELAY_SHARE = 0.25;
/** Cuts are judged once the running requests are under this share of what they were. Less is lost in the noise. */
const JUDGED_AT_SHARE = 0.6;
/** In a queue, the latency then falls by as much. With no queue, it does not fall. This is between the two. */
const HELPED_SHARE = 0.85;
/** The first cut is this much deeper than later ones, so that it can be judged by itself. */
const FIRST_CUT_SHARE = 0.7;
/** We cut from at least this many requests, which leaves one to keep measuring. */
const LEAST_RUNNING = 2;

/**
 * Finds routes whose requests queue up somewhere, and cuts the limit of the one that takes most.
 *
 * A dependency that is getting slower looks like a queue at first. So each cut is also an experiment: in a queue, fewer
 * requests bring the latency down. If they do not, the limit is lifted, and those that it held back are served.
 */
export class QueueFinder {
  constructor(
    private readonly routes: ReadonlySet<RouteWatch>,
    private readonly limits: Limits,
  ) {}

  /** @param lagMs How much of a latency the event loop itself may have caused. */
  observe(ticket: Ticket, now: number, lagMs: number): void {
    const { route, since, running } = ticket;
    const { latency } = route;
    const latencyMs = now - since;
    const limit = this.limits.of(route);
    const isSlow = latency.note(latencyMs, now, lagMs, limit === undefined);
    if (!isSlow) {
      if (limit && !latency.isSlowOnAverage) limit.hasWorked = true;
      if (limit && latency.hasNoDelay) limit.noteNoQueue(now);
      return;
    }
    const isFromPile = limit?.evidence !== undefined && (since < limit.cutAt || !ticket.isWithinLimit);
    if (isFromPile) return limit.waitForPile(latencyMs, now);
    const streak = latency.extendStreak({ latencyMs, running }, now);
    if (streak) this.judge(route, streak, now);
  }

  private judge(route: RouteWatch, streak: Sample, now: number): void {
    const { latency } = route;
    const neighbours = this.neighboursOf(route);
    const culprit = this.culpritAmong(neighbours, route, now);
    const limit = this.limits.of(route);
    if (culprit) {
      // After a cut, the route needs time to work off its own queue.
      const delayedAt = now - streak.latencyMs - culprit.weightMs(now);
      this.limits.impose(culprit).cutForAnother(culprit, delayedAt, now);
    } else if (limit?.evidence) {
      this.cutAgain(route, streak, limit.hasWorked ? streak : limit.evidence, neighbours, now);
    } else if (mayFillQueue(route, streak, now) && !this.isBesideHeavyRoute(route, now)) {
      this.cut(route, FIRST_CUT_SHARE * streak.running, streak, streak, now);
    } else if (latency.hasSettled(streak, now)) {
      latency.excuse(streak.latencyMs);
    }
  }

  private cutAgain(route: RouteWatch, streak: Sample, evidence: Sample, neighbours: RouteWatch[], now: number): void {
    const canJudge = evidence !== streak && hasFallen(streak.running, evidence);
    const hasHelped = streak.latencyMs < HELPED_SHARE * evidence.latencyMs;
    if (canJudge && !hasHelped && neighbours.every((each) => this.hasBeenCut(each, now))) {
      route.latency.excuse(streak.latencyMs);
      this.limits.lift(route);
      return;
    }
    const isNewEvidence = (canJudge && hasHelped) || streak.running > evidence.running;
    this.cut(route, streak.running, streak, isNewEvidence ? streak : evidence, now);
  }

  private cut(route: RouteWatch, running: number, streak: Sample, evidence: Sample, now: number): void {
    const limit = this.limits.impose(route);
    const tooMany = Math.max(LEAST_RUNNING, Math.min(running, limit.at(now)));
    limit.cutForItself(tooMany, route.latency.usualMs, streak.latencyMs, now);
    limit.evidence = evidence;
    limit.hasWorked = false;
  }

  /** The other routes that seem to be in the same queue. */
  private neighboursOf(route: RouteWatch): RouteWatch[] {
    return [...this.routes].filter((other) => {
      const limit = this.limits.of(other);
      if (other === route || other.running === 0) return false;
      if (limit?.victims.has(route)) return true;
      const ratio = other.latency.delayMs / route.latency.delayMs;
      const isAsDelayed = ratio < LIKE_DELAY_FACTOR && ratio > 1 / LIKE_DELAY_FACTOR;
      return isAsDelayed && (limit !== undefined || other.latency.firstStreak !== undefined);
    });
  }

  /** The heaviest limited neighbour that should make way for this route. */
  private culpritAmong(neighbours: RouteWatch[], route: RouteWatch, now: number): RouteWatch | undefined {
    const demand = route.demand(now);
    const priority = route.lowestPriority;
    const culprits = neighbours.filter((other) => {
      if (!this.limits.of(other) || other.running < LEAST_RUNNING) return false;
      if (other.lowestPriority < priority) return other.demand(now) > LOWER_PRIORITY_SHARE * demand;
      const mayMakeWay = other.lowestPriority === priority || demand < LEAST_DEMAND;
      return mayMakeWay && other.demand(now) > HEAVIER_FACTOR * demand;
    });
    return culprits.sort((a, b) => b.demand(now) - a.demand(now)).at(0);
  }

  /** After a start under overload, a cheap route may never have run without a queue. It then looks heavy enough to cut. */
  private isBesideHeavyRoute(route: RouteWatch, now: number): boolean {
    const leastDemand = FAR_HEAVIER_FACTOR * route.demand(now);
    const leastDelayMs = EARLY_DELAY_SHARE * route.latency.delayMs;
    return [...this.routes].some(
      (other) => other.running > 0 && other.latency.delayMs > leastDelayMs && other.demand(now) > leastDemand,
    );
  }

  /** Whether a neighbour has done its part of the experiment, or is too cheap to matter. */
  private hasBeenCut(route: RouteWatch, now: number): boolean {
    const evidence = this.limits.of(route)?.evidence;
    return evidence ? hasFallen(route.running, evidence) : route.demand(now) < LEAST_DEMAND;
  }
}

function mayFillQueue(route: RouteWatch, streak: Sample, now: number): boolean {
  const first = route.latency.firstStreak!;
  const hasGrown = streak.latencyMs > GROWTH_FACTOR * first.latencyMs && streak.running > GROWTH_FACTOR * first.running;
  const isEstablished = now - route.firstAnsweredAt > ESTABLISHED_AFTER_LATENCIES * streak.latencyMs;
  const isSlowInSurge = isEstablished && route.hasSurged(now);
  return route.demand(now) >= LEAST_DEMAND && (hasGrown || isSlowInSurge);
}

function hasFallen(running: number, evidence: Sample): boolean {
  return running < Math.max(LEAST_RUNNING, JUDGED_AT_SHARE * evidence.running);
}
