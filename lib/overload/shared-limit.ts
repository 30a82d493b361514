import { type RouteWatch, toleratedMs } from './route-watch.js';

/** Enough to keep measuring. */
const LEAST_LIMIT = 4;
/** The limit is set anew after so many answers, and at least this long. */
const [ROUND_SIZE, ROUND_MS] = [10, 100];
/** The limit is lifted once it has held nobody back for this long. */
const LIFT_AFTER_MS = 2000;
/** So many rounds at under half of the best throughput show that we cut too far. One may be a pause. */
const STARVED_ROUNDS = 2;
/** Extra latency that we have allowed is taken back by this factor in each round, to see if it is still needed. */
const SLOWDOWN_FADE = 0.98;

interface Round {
  readonly startedAt: number;
  count: number;
  latencyMs: number;
  toleratedMs: number;
  /** Whether some of its requests were slow for another reason: a stall, or the pile that the limit is clearing. */
  isDisturbed: boolean;
}

/**
 * Limits how many requests the full routes run at once. By Little's law, that is their throughput times the latency
 * that we tolerate. They share one limit, so that a route with priority can take the place of one without.
 */
export class SharedLimit {
  readonly routes = new Set<RouteWatch>();
  private limit = 0;
  private joinedAt = 0;
  private heldBackAt = 0;
  private bestRate = 0;
  private starvedRounds = 0;
  /** How much slower than usual the routes are, even without a queue. */
  private slowdown = 1;
  private round = emptyRound(0);

  /** If not, the caller holds a request back. */
  hasRoom(now: number): boolean {
    let running = 0;
    for (const route of this.routes) running += route.running;
    if (running < this.limit || this.routes.size === 0) return true;
    this.heldBackAt = now;
    return false;
  }

  covers(route: RouteWatch, now: number): boolean {
    if (this.routes.size > 0 && now - this.heldBackAt > LIFT_AFTER_MS) this.routes.clear();
    return this.routes.has(route);
  }

  add(route: RouteWatch, now: number): void {
    if (this.routes.size === 0) [this.limit, this.bestRate, this.slowdown, this.starvedRounds] = [0, 0, 1, 0];
    this.routes.add(route);
    this.limit += Math.max(LEAST_LIMIT, route.fullRate * toleratedMs(route.usualMs));
    this.bestRate = Math.max(this.bestRate, route.fullRate);
    [this.joinedAt, this.heldBackAt, this.round] = [now, now, emptyRound(now)];
  }

  observe(route: RouteWatch, latencyMs: number, now: number, stalledAt: number): void {
    const { round } = this;
    round.count++;
    round.latencyMs += latencyMs;
    round.toleratedMs += toleratedMs(route.usualMs) * this.slowdown;
    round.isDisturbed ||= now - latencyMs < Math.max(this.joinedAt, stalledAt);
    if (round.count < ROUND_SIZE || now - round.startedAt < Math.max(ROUND_MS, round.toleratedMs / round.count)) return;
    this.round = emptyRound(now);
    // A limit that held nobody back says nothing about how much more would fit.
    if (this.heldBackAt < round.startedAt) return;
    if (round.isDisturbed) this.limit = Math.max(this.limit, round.toleratedMs / (now - round.startedAt));
    else this.adjust(round, now - round.startedAt);
  }

  private adjust({ count, latencyMs, toleratedMs }: Round, spanMs: number): void {
    const rate = count / spanMs;
    const isStarved = rate < this.bestRate / 2 && latencyMs > toleratedMs;
    this.starvedRounds = isStarved ? this.starvedRounds + 1 : 0;
    if (this.starvedRounds < STARVED_ROUNDS) {
      this.bestRate = Math.max(this.bestRate, rate);
      this.limit = Math.max(LEAST_LIMIT, toleratedMs / spanMs);
      this.slowdown = Math.max(1, this.slowdown * SLOWDOWN_FADE);
    } else {
      // The cut has cost throughput and gained no latency. So the dependency is slower, and not fuller.
      this.slowdown *= (2 * latencyMs) / toleratedMs;
      [this.limit, this.bestRate, this.starvedRounds] = [(this.bestRate * latencyMs) / count, 0, 0];
    }
  }
}

function emptyRound(startedAt: number): Round {
  return { startedAt, count: 0, latencyMs: 0, toleratedMs: 0, isDisturbed: false };
}
