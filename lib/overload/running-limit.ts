import type { Sample } from './latency.js';
import type { RouteWatch } from './route-watch.js';

/** A cut leaves this share of the requests. It is enough to show in the latency, and too little to empty a pool. */
const KEPT_SHARE = 0.75;
/** The first cut may be a mistake, so it is undone in this time. Each further cut doubles the time. */
const FIRST_REGAIN_MS = 500;
/** A route's own answers show an overshoot late, so the time is at least this many of its latencies. */
const SHORTEST_REGAIN_ANSWERS = 3;
/** The time stops doubling here, so that a dependency that has recovered is soon used in full. */
const LONGEST_REGAIN_MS = 4000;
/** For a slow route it stops at this many of its latencies, because each try at a higher limit delays the others. */
const LONGEST_REGAIN_ANSWERS = 6;
/** A limit is in use for this long after it has held a request back. */
const IN_USE_MS = 500;
/** Each answer that met no queue raises a limit in use by this much. So it grows by half in each round trip. */
const RAISE_PER_ANSWER = 0.5;

/**
 * How many requests one route may run at once. The limit is cut and then rises by itself, as in TCP's CUBIC: quickly at
 * first, slowly around the number that was too many, and then quickly again. So it stays near the right value while the
 * cuts go on, and is soon out of the way when they stop.
 */
export class RunningLimit {
  cutAt = -Infinity;
  /** When it last held a request back, or was cut. */
  neededAt = -Infinity;
  /** The route's own slow answers that led to a cut. Later ones are compared with them. */
  evidence: Sample | undefined;
  /** Whether the latency has come down since that evidence. */
  hasWorked = false;
  /** The routes that have stalled because of this one. */
  readonly victims = new Set<RouteWatch>();
  private isForAnother = false;
  /** The worst latency since the last cut. */
  private worstMs = 0;
  private tooMany = Infinity;
  private regainMs = FIRST_REGAIN_MS / 2;
  private risesAt = -Infinity;

  at(now: number): number {
    if (this.tooMany === Infinity) return Infinity;
    const progress = Math.max(0, now - this.risesAt) / this.regainMs;
    return Math.max(1, this.tooMany * (1 + (1 - KEPT_SHARE) * (progress - 1) ** 3));
  }

  /** The route's own answers have taken `latencyMs`, with `tooMany` running. */
  cutForItself(tooMany: number, usualMs: number, latencyMs: number, now: number): void {
    this.cut(tooMany, usualMs, now);
    this.regainMs = Math.max(this.regainMs, SHORTEST_REGAIN_ANSWERS * usualMs);
    this.isForAnother = false;
    this.worstMs = latencyMs;
    // It takes that long to see what the cut has done.
    this.stayLowUntil(now + latencyMs);
  }

  /** Another route has been delayed by this `route` since `delayedAt`. */
  cutForAnother(route: RouteWatch, delayedAt: number, now: number): void {
    const isWorkingOffCut = delayedAt < this.cutAt || route.running > this.at(now);
    if (isWorkingOffCut) this.stayLowUntil(now);
    else this.cut(route.running, route.weightMs(now), now);
    this.isForAnother = true;
  }

  /** The requests that piled up before a cut come later and later. The limit must not rise until they are through. */
  waitForPile(latencyMs: number, now: number): void {
    if (latencyMs <= this.worstMs) return;
    this.worstMs = latencyMs;
    this.stayLowUntil(now + latencyMs / 2);
  }

  /** An answer shows that the queue is gone. A hog's own answers do not, because it is the others who wait. */
  noteNoQueue(now: number): void {
    const isHog = this.isForAnother && this.victims.size > 0;
    if (!isHog && this.isInUse(now)) this.tooMany += RAISE_PER_ANSWER;
  }

  isInUse(now: number): boolean {
    return now - this.neededAt < IN_USE_MS;
  }

  hasExpired(now: number): boolean {
    return now - this.neededAt > Math.max(LONGEST_REGAIN_MS, this.regainMs);
  }

  private cut(tooMany: number, usualMs: number, now: number): void {
    const longestRegainMs = Math.max(LONGEST_REGAIN_MS, LONGEST_REGAIN_ANSWERS * usualMs);
    this.tooMany = tooMany;
    this.regainMs = Math.min(2 * this.regainMs, longestRegainMs);
    this.cutAt = now;
    this.neededAt = now;
    this.risesAt = now;
  }

  private stayLowUntil(time: number): void {
    this.risesAt = Math.max(this.risesAt, time);
  }
}
