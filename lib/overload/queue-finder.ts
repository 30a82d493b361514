import type { Sample } from './latency.js';
import { canFillPool, isLikelierCause, isNeighbour, LEAST_RUNNING, mustMakeWay } from './neighbours.js';
import type { RouteCaps } from './route-caps.js';
import type { RouteWatch, Ticket } from './route-watch.js';

/** In a queue, the latency and the running requests both grow by this factor. A slower dependency takes one step. */
const GROWTH_FACTOR = 1.3;
/** A new route's quickest answers come first. So its usual latency is too low until it has run this many times as long. */
const ESTABLISHED_AFTER_LATENCIES = 5;
/** Cuts are judged once the running requests are under this share of what they were. Less is lost in the noise. */
const JUDGED_AT_SHARE = 0.6;
/** In a queue, the latency then falls by as much. With no queue, it does not fall. This share is between the two. */
const HELPED_SHARE = 0.85;
/** The first cut is this much deeper than later ones, so that it can be judged by itself. */
const FIRST_CUT_SHARE = 0.7;

/** A step in the experiment on one route. */
interface Cut {
  /** How many running requests were too many, and how long they took. */
  readonly slow: Sample;
  /** What later answers are compared with. */
  readonly evidence: Sample;
}

/**
 * Finds routes whose requests queue up somewhere, and cuts the cap of the one that takes most.
 *
 * A dependency that is getting slower looks like a queue at first. So each cut is also an experiment: in a queue, fewer
 * requests bring the latency down. If they do not, the cap is lifted, and the requests that it held back are served.
 */
export class QueueFinder {
  constructor(
    private readonly routes: ReadonlySet<RouteWatch>,
    private readonly caps: RouteCaps,
  ) {}

  /** @param lagMs How much of a latency the event loop itself may have caused. */
  noteAnswer(ticket: Ticket, now: number, lagMs: number): void {
    const { latency } = ticket.route;
    const latencyMs = now - ticket.since;
    if (latency.isSlow(latencyMs, lagMs)) return this.noteSlowAnswer(ticket, latencyMs, now);

    const cap = this.caps.of(ticket.route);
    if (!cap) return latency.noteQuickAnswer(latencyMs, now);

    latency.noteQuickAnswerUnderCap(latencyMs, now);
    if (!latency.isSlowOnAverage) cap.hasWorked = true;
    if (latency.hasNoDelay) cap.noteNoQueue(now);
  }

  private noteSlowAnswer(ticket: Ticket, latencyMs: number, now: number): void {
    const { route } = ticket;
    route.latency.noteDelay(latencyMs);

    const cap = this.caps.of(route);
    if (cap?.evidence) {
      const isFromBeforeCut = ticket.since < cap.cutAt || !ticket.startedUnderCap;
      if (isFromBeforeCut) return cap.noteAnswerFromBeforeCut(latencyMs, now);
    }

    const streak = route.latency.extendStreak({ latencyMs, running: ticket.runningAtStart }, now);
    if (streak) this.actOnStreak(route, streak, now);
  }

  private actOnStreak(route: RouteWatch, streak: Sample, now: number): void {
    const culprit = this.culpritFor(route, now);
    if (culprit) {
      // After a cut, the culprit needs time to work off its own queue.
      const delayedAt = now - streak.latencyMs - culprit.serviceMs(now);
      this.caps.impose(culprit).cutForAnother(culprit, delayedAt, now);
    } else if (this.caps.of(route)?.evidence) {
      this.continueExperiment(route, streak, now);
    } else if (this.mayCauseQueue(route, streak, now)) {
      const slow = { latencyMs: streak.latencyMs, running: FIRST_CUT_SHARE * streak.running };
      this.cut(route, { slow, evidence: streak }, now);
    } else if (route.latency.hasSettled(streak, now)) {
      route.latency.tolerate(streak.latencyMs);
    }
  }

  /** The route has been cut before, and its answers are still slow, or slow again. */
  private continueExperiment(route: RouteWatch, streak: Sample, now: number): void {
    const cap = this.caps.of(route)!;
    if (cap.hasWorked) return this.cut(route, { slow: streak, evidence: streak }, now);

    const evidence = cap.evidence!;
    const canJudge = hasFallen(streak.running, evidence);
    const hasHelped = streak.latencyMs < HELPED_SHARE * evidence.latencyMs;
    const hasFailed =
      canJudge && !hasHelped && this.neighboursOf(route).every((each) => this.hasDoneItsPart(each, now));
    if (hasFailed) {
      route.latency.tolerate(streak.latencyMs);
      this.caps.lift(route);
      return;
    }

    const isNewEvidence = (canJudge && hasHelped) || streak.running > evidence.running;
    this.cut(route, { slow: streak, evidence: isNewEvidence ? streak : evidence }, now);
  }

  private cut(route: RouteWatch, { slow, evidence }: Cut, now: number): void {
    const cap = this.caps.impose(route);
    const tooMany = Math.max(LEAST_RUNNING, Math.min(slow.running, cap.at(now)));
    cap.cutForItself(route, { latencyMs: slow.latencyMs, running: tooMany }, now);
    cap.evidence = evidence;
    cap.hasWorked = false;
  }

  private neighboursOf(route: RouteWatch): RouteWatch[] {
    return [...this.routes].filter((other) => isNeighbour(route, other, this.caps));
  }

  /** The heaviest neighbour that has a cap, and should make way for this route. */
  private culpritFor(route: RouteWatch, now: number): RouteWatch | undefined {
    const culprits = this.neighboursOf(route).filter((other) => this.caps.has(other) && mustMakeWay(route, other, now));
    return culprits.sort((one, other) => other.load(now) - one.load(now)).at(0);
  }

  private mayCauseQueue(route: RouteWatch, streak: Sample, now: number): boolean {
    if (!canFillPool(route, now) || !looksLikeQueue(route, streak, now)) return false;
    return ![...this.routes].some((other) => isLikelierCause(route, other, now));
  }

  /** Whether a neighbour has been cut far enough for the experiment, or is too cheap to matter. */
  private hasDoneItsPart(neighbour: RouteWatch, now: number): boolean {
    const evidence = this.caps.of(neighbour)?.evidence;
    return evidence ? hasFallen(neighbour.running, evidence) : !canFillPool(neighbour, now);
  }
}

function looksLikeQueue(route: RouteWatch, streak: Sample, now: number): boolean {
  const first = route.latency.firstStreak!;
  const hasGrown = streak.latencyMs > GROWTH_FACTOR * first.latencyMs && streak.running > GROWTH_FACTOR * first.running;
  const isEstablished = now - route.firstAnsweredAt > ESTABLISHED_AFTER_LATENCIES * streak.latencyMs;
  return hasGrown || (isEstablished && route.hasSurged(now));
}

function hasFallen(running: number, evidence: Sample): boolean {
  return running < Math.max(LEAST_RUNNING, JUDGED_AT_SHARE * evidence.running);
}
