import type { Loop } from './loop.js';

/** So much work is started in one turn of the loop. The rest waits in our queue, where it can be ordered and cut. */
const TURN_MS = 10;
/** The averages follow about this much of the past. */
const MEMORY_MS = 250;
/** A longer turn is a pause, and says nothing about what a request costs. */
const LONGEST_TURN_MS = 100;
/** A longer turn delays the answers of every route, which then look as if they had waited in a queue. */
const STALL_MS = 3 * TURN_MS;
/** From this share of time in use, the CPU counts as full. */
const FULL = 0.8;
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
 */
export class CpuBudget {
  /** The share of recent time that the loop was in use. */
  use = 0;
  /** When the last long turn ended. */
  stalledAt = -Infinity;
  /** How long the loop has been paused, in all. */
  pausedMs = 0;
  private creditMs = TURN_MS;
  private costMs = 0;
  /** Sums that fade. */
  private busyMs = 0;
  private requests = 0;
  private startedInTurn = 0;
  private firstStartAt = 0;
  private renewedAt: number;
  private idleMs: number;

  constructor(private readonly loop: Loop) {
    [this.renewedAt, this.idleMs] = [loop.now(), loop.idleMs()];
  }

  hasRoom(now: number): boolean {
    return this.creditMs > 0 && (this.startedInTurn === 0 || now - this.firstStartAt < TURN_MS);
  }

  spend(now: number): void {
    if (this.startedInTurn++ === 0) this.firstStartAt = now;
    this.creditMs -= this.costMs;
  }

  /** Call it between two turns. */
  renew(now: number, hasBacklog: boolean): void {
    const idleMs = this.loop.idleMs();
    const idle = idleMs - this.idleMs;
    const elapsed = now - this.renewedAt;
    if (elapsed > 0) this.use += (1 - Math.exp(-elapsed / MEMORY_MS)) * (Math.max(0, 1 - idle / elapsed) - this.use);
    const busy = Math.min(Math.max(0, elapsed - idle), LONGEST_TURN_MS);
    if (busy > STALL_MS) this.stalledAt = now;
    this.pausedMs += Math.max(0, elapsed - idle - busy);
    const kept = Math.exp(-(busy + idle) / MEMORY_MS);
    this.busyMs = kept * this.busyMs + busy;
    this.requests = kept * this.requests + this.startedInTurn;
    this.costMs = Math.min(TURN_MS, this.busyMs / Math.max(1, this.requests));
    // A backlog that started all at once would use the CPU all at once, after its I/O.
    const isPaced = hasBacklog || this.use >= FULL;
    this.creditMs = isPaced ? Math.min(TURN_MS, this.creditMs + HEADROOM * (busy + idle)) : TURN_MS;
    [this.renewedAt, this.idleMs, this.startedInTurn] = [now, idleMs, 0];
  }
}
