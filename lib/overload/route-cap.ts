import type { Sample } from './latency.js';
import type { RouteWatch } from './route-watch.js';

/** A cut leaves this share of the requests. That is enough to show in the latency, and too little to empty a pool. */
const KEPT_SHARE = 0.75;
/** The first cut may be a mistake, so the cap regains its height in this time. Each further cut doubles the time. */
const FIRST_REGAIN_MS = 500;
/** A route's own answers show late that the cap is too high, so the time is at least this many of its latencies. */
const SHORTEST_REGAIN_LATENCIES = 3;
/** The time stops doubling here, so that a dependency that has recovered is soon used in full. */
const LONGEST_REGAIN_MS = 4000;
/** For a slow route it stops at this many of its latencies, because each try at a higher cap delays the others. */
const LONGEST_REGAIN_LATENCIES = 6;
/** A cap is in use for this long after it has held a request back. */
const IN_USE_MS = 500;
/** Each answer that met no queue raises a cap in use by this much. So the cap grows by half in each round trip. */
const RAISE_PER_ANSWER = 0.5;

/**
 * How many requests one route may run at once. The cap is cut and then rises by itself, as in TCP's CUBIC: quickly at
 * first, slowly around the number that was too many, and then quickly again. So the cap stays near the right value
 * while the cuts go on, and is soon out of the way when they stop.
 */
export class RouteCap {
  cutAt = -Infinity;
  /** The route's own slow answers that led to a cut. Later answers are compared with them. */
  evidence: Sample | undefined;
  /** Whether the latency has come down since that evidence. */
  hasWorked = false;
  /** The routes that have stalled because of this one. */
  readonly victims = new Set<RouteWatch>();

  /** When the cap last held a request back, or was cut. */
  private usedAt = -Infinity;
  private wasCutForAnother = false;
  private worstLatencySinceCutMs = 0;
  /** How many running requests were too many at the last cut. */
  private tooMany = Infinity;
  /** How long the cap takes to rise to `tooMany` again. The first cut doubles this value. */
  private regainMs = FIRST_REGAIN_MS / 2;
  private risesAt = -Infinity;

  at(now: number): number {
    if (this.tooMany === Infinity) return Infinity;
    const progress = Math.max(0, now - this.risesAt) / this.regainMs;
    const share = 1 + (1 - KEPT_SHARE) * (progress - 1) ** 3;
    return Math.max(1, this.tooMany * share);
  }

  isInUse(now: number): boolean {
    return now - this.usedAt < IN_USE_MS;
  }

  hasExpired(now: number): boolean {
    return now - this.usedAt > Math.max(LONGEST_REGAIN_MS, this.regainMs);
  }

  noteUse(now: number): void {
    this.usedAt = now;
  }

  /** Cuts the cap because the route's own answers were slow, with too many requests running. */
  cutForItself(route: RouteWatch, slow: Sample, now: number): void {
    const { usualMs } = route.latency;
    this.cut(slow.running, usualMs, now);
    this.regainMs = Math.max(this.regainMs, SHORTEST_REGAIN_LATENCIES * usualMs);
    this.wasCutForAnother = false;
    this.worstLatencySinceCutMs = slow.latencyMs;
    // It takes one such latency to see what the cut has done.
    this.stayLowUntil(now + slow.latencyMs);
  }

  /** Cuts the cap because its `route` has delayed another route since `delayedAt`. */
  cutForAnother(route: RouteWatch, delayedAt: number, now: number): void {
    const isWorkingOffLastCut = delayedAt < this.cutAt || route.running > this.at(now);
    if (isWorkingOffLastCut) this.stayLowUntil(now);
    else this.cut(route.running, route.serviceMs(now), now);
    this.wasCutForAnother = true;
  }

  /** The requests that queued up before a cut are answered later and later. The cap must not rise until they are. */
  noteAnswerFromBeforeCut(latencyMs: number, now: number): void {
    if (latencyMs <= this.worstLatencySinceCutMs) return;
    this.worstLatencySinceCutMs = latencyMs;
    this.stayLowUntil(now + latencyMs / 2);
  }

  /** An answer shows that the queue is gone. A hog's own answers do not, because it is the other routes that wait. */
  noteNoQueue(now: number): void {
    const isHog = this.wasCutForAnother && this.victims.size > 0;
    if (!isHog && this.isInUse(now)) this.tooMany += RAISE_PER_ANSWER;
  }

  private cut(tooMany: number, usualMs: number, now: number): void {
    const longestRegainMs = Math.max(LONGEST_REGAIN_MS, LONGEST_REGAIN_LATENCIES * usualMs);
    this.tooMany = tooMany;
    this.regainMs = Math.min(2 * this.regainMs, longestRegainMs);
    this.cutAt = now;
    this.usedAt = now;
    this.risesAt = now;
  }

  private stayLowUntil(time: number): void {
    this.risesAt = Math.max(this.risesAt, time);
  }
}
