import type { Loop } from './loop.js';

/** So much work is started in one turn of the loop. The rest waits in our backlog, where it can be ordered and cut. */
const TURN_MS = 10;
/** Beside a job in the background, a turn may be this many of its slices long. Requests can then use most of the CPU. */
const SLICES_PER_TURN = 4;
/** A slice counts as at most this many requests' cost. A longer one may be many requests that went on together. */
const REQUESTS_PER_SLICE = 2;
/** The averages follow about this much of the past. */
const MEMORY_MS = 250;
/** A job's slice is remembered this long, because more requests hide it in the average cost. */
const SLICE_MEMORY_MS = 10_000;
/** A stretch of work that differs from the job's slice by less than this share shows that the job goes on. */
const SAME_SLICE_SHARE = 0.25;
/** What a stretch of work takes beyond this is a pause, and says nothing about what a request costs. */
const PAUSE_MS = 100;
/** A handler waits for the loop after each of its I/O calls. We allow for this many. */
const TURNS_PER_REQUEST = 3;
/** From this share of time in use, the CPU counts as full. */
const FULL_SHARE = 0.8;
/**
 * We start work this much faster than the CPU seems able to do it. Work that follows I/O comes in bunches, and none
 * starts during a bunch, so less would leave the CPU idle.
 */
const HEADROOM = 4;

/**
 * Says whether the CPU has room for another request in this turn of the loop.
 *
 * A handler may use the CPU only after some I/O, so it is not enough to watch the clock. While the CPU is full, or
 * requests wait for it, each request is also charged the average cost of one, from a budget that refills as time passes.
 *
 * A job in the background makes every turn long, however few requests we start. To hold them back would only give the
 * job more time. So the budget of a turn grows with the job's slices.
 */
export class CpuBudget {
  /** The share of recent time that the loop was in use. */
  use = 0;
  /** How long the loop has been paused, in all. */
  pausedMs = 0;
  private turnMs = TURN_MS;
  private creditMs = TURN_MS;
  private costMs = 0;
  private sliceMs = 0;

  // These fade with time.
  private busyMs = 0;
  private requests = 0;
  private recentTurnMs = 0;
  private recentStretchMs = 0;

  // These are about the current turn.
  private started = 0;
  private firstStartAt = 0;
  /** The longest time in which no request came or went. */
  private stretchMs = 0;
  private activeAt: number;
  private renewedAt: number;
  private idleMs: number;

  constructor(private readonly loop: Loop) {
    this.renewedAt = loop.now();
    this.activeAt = this.renewedAt;
    this.idleMs = loop.idleMs();
  }

  /** How much of a request's latency the loop itself may have caused. */
  lagMs(now: number): number {
    return TURNS_PER_REQUEST * Math.max(this.recentTurnMs, now - this.renewedAt);
  }

  hasRoom(now: number): boolean {
    return this.creditMs > 0 && (this.started === 0 || now - this.firstStartAt < this.turnMs);
  }

  spend(now: number): void {
    if (this.started === 0) this.firstStartAt = now;
    this.started++;
    this.creditMs -= this.costMs;
  }

  /** Call it when a request comes or goes. */
  noteActivity(now: number): void {
    this.stretchMs = Math.max(this.stretchMs, now - this.activeAt);
    this.activeAt = now;
  }

  /** Call it between two turns. */
  renew(now: number, hasBacklog: boolean): void {
    this.noteActivity(now);
    const idleMs = this.loop.idleMs();
    const elapsedMs = now - this.renewedAt;
    const busyMs = Math.max(0, elapsedMs - (idleMs - this.idleMs));
    const stretchMs = Math.min(this.stretchMs, busyMs);
    const pauseMs = Math.max(0, stretchMs - PAUSE_MS);
    this.pausedMs += pauseMs;

    this.measureUse(busyMs, elapsedMs);
    const jobMs = this.sliceMs > TURN_MS ? Math.min(this.sliceMs, stretchMs - pauseMs) : 0;
    this.measureCost(busyMs - pauseMs - jobMs, elapsedMs - pauseMs);
    this.measureSlice(stretchMs - pauseMs, elapsedMs);
    this.refill(elapsedMs, hasBacklog);

    this.renewedAt = now;
    this.idleMs = idleMs;
    this.started = 0;
    this.stretchMs = 0;
  }

  private measureUse(busyMs: number, elapsedMs: number): void {
    if (elapsedMs <= 0) return;
    const kept = Math.exp(-elapsedMs / MEMORY_MS);
    this.use = kept * this.use + (1 - kept) * (busyMs / elapsedMs);
    this.recentTurnMs = Math.max(kept * this.recentTurnMs, busyMs);
  }

  private measureCost(busyMs: number, elapsedMs: number): void {
    const kept = Math.exp(-elapsedMs / MEMORY_MS);
    this.busyMs = kept * this.busyMs + busyMs;
    this.requests = kept * this.requests + this.started;
    this.costMs = this.busyMs / Math.max(1, this.requests);
  }

  private measureSlice(stretchMs: number, elapsedMs: number): void {
    this.recentStretchMs = Math.max(this.recentStretchMs * Math.exp(-elapsedMs / MEMORY_MS), stretchMs);
    const isSameSlice = Math.abs(stretchMs - this.sliceMs) < SAME_SLICE_SHARE * this.sliceMs;
    const rememberedMs = isSameSlice ? this.sliceMs : this.sliceMs * Math.exp(-elapsedMs / SLICE_MEMORY_MS);
    const seenMs = stretchMs <= REQUESTS_PER_SLICE * this.costMs ? stretchMs : 0;
    this.sliceMs = Math.min(this.recentStretchMs, Math.max(rememberedMs, seenMs));
  }

  private refill(elapsedMs: number, hasBacklog: boolean): void {
    this.turnMs = Math.max(TURN_MS, SLICES_PER_TURN * this.sliceMs);
    // A backlog that started all at once would use the CPU all at once, after its I/O.
    const isPaced = hasBacklog || this.use >= FULL_SHARE;
    this.creditMs = isPaced ? Math.min(this.turnMs, this.creditMs + HEADROOM * elapsedMs) : this.turnMs;
  }
}
