import type { Loop } from './loop.js';

/** The averages follow about this much of the past. */
const MEMORY_MS = 250;
/** A block is remembered this long, because more requests hide it in the average cost. */
const BLOCK_MEMORY_MS = 10_000;
/** A stretch that costs more than this many requests is no block. It may be many requests that went on together. */
const REQUESTS_PER_BLOCK = 2;
/** A stretch that differs from the known block by less than this share shows that such blocks still come. */
const SAME_BLOCK_SHARE = 0.25;
/** A stretch is a pause as far as it exceeds `PAUSE_FACTOR` times the recent stretches, plus `PAUSE_MS`. */
const PAUSE_MS = 100;
const PAUSE_FACTOR = 2;
/** A handler waits for the loop after each of its I/O calls. We allow for this many. */
const TURNS_PER_REQUEST = 3;

/**
 * Measures how the event loop spends its time.
 *
 * A stretch is a time of work in which no request comes or goes. A block is a stretch that stays as long however few
 * requests we start, such as one password hash, or one slice of a job in the background. A pause is a stretch that is
 * far longer than the others, such as a garbage collection. It says nothing about what a request costs.
 */
export class LoopMeter {
  /** The share of recent time that the loop was in use. */
  utilization = 0;
  /** How long the loop has been paused, in all. */
  pausedMs = 0;
  /** The recent time in use, divided by the requests that started in it. */
  costMs = 0;
  /** How long the blocks are that the loop runs now. */
  blockMs = 0;
  /** When the loop last had nothing to do. */
  idleAt: number;
  turnBeganAt: number;

  // These fade with time.
  private recentBusyMs = 0;
  private recentRequests = 0;
  private recentTurnMs = 0;
  private recentStretchMs = 0;

  // These are about the current turn.
  private longestStretchMs = 0;
  private stretchBeganAt: number;
  private idleBeforeMs: number;

  constructor(private readonly loop: Loop) {
    const now = loop.now();
    this.idleAt = now;
    this.turnBeganAt = now;
    this.stretchBeganAt = now;
    this.idleBeforeMs = loop.idleMs();
  }

  /** How much of a request's latency the loop itself may have caused. */
  lagMs(now: number): number {
    return TURNS_PER_REQUEST * Math.max(this.recentTurnMs, now - this.turnBeganAt);
  }

  /** Call it when a request comes or goes. */
  endStretch(now: number): void {
    this.longestStretchMs = Math.max(this.longestStretchMs, now - this.stretchBeganAt);
    this.stretchBeganAt = now;
  }

  /** @param started How many requests the turn has started. */
  endTurn(now: number, started: number): void {
    this.endStretch(now);
    const idleMs = this.loop.idleMs() - this.idleBeforeMs;
    const elapsedMs = now - this.turnBeganAt;
    const busyMs = Math.max(0, elapsedMs - idleMs);
    const stretchMs = Math.min(this.longestStretchMs, busyMs);
    const earlierStretchMs = this.recentStretchMs * shareKept(elapsedMs - stretchMs);
    const pauseMs = Math.max(0, stretchMs - PAUSE_FACTOR * earlierStretchMs - PAUSE_MS);

    this.measureUtilization(busyMs, elapsedMs);
    this.measureCost(busyMs - pauseMs, elapsedMs - pauseMs, started);
    this.measureBlock(stretchMs - pauseMs, elapsedMs);
    this.pausedMs += pauseMs;
    if (idleMs > 0) this.idleAt = now - busyMs;

    this.turnBeganAt = now;
    this.idleBeforeMs += idleMs;
    this.longestStretchMs = 0;
  }

  private measureUtilization(busyMs: number, elapsedMs: number): void {
    if (elapsedMs <= 0) return;
    const kept = shareKept(elapsedMs);
    this.utilization = kept * this.utilization + (1 - kept) * (busyMs / elapsedMs);
    this.recentTurnMs = Math.max(kept * this.recentTurnMs, busyMs);
  }

  private measureCost(busyMs: number, elapsedMs: number, started: number): void {
    const kept = shareKept(elapsedMs);
    this.recentBusyMs = kept * this.recentBusyMs + busyMs;
    this.recentRequests = kept * this.recentRequests + started;
    this.costMs = this.recentBusyMs / Math.max(1, this.recentRequests);
  }

  private measureBlock(stretchMs: number, elapsedMs: number): void {
    const fadedStretchMs = this.recentStretchMs * shareKept(elapsedMs);
    this.recentStretchMs = Math.max(fadedStretchMs, stretchMs);

    const isSameBlock = Math.abs(stretchMs - this.blockMs) < SAME_BLOCK_SHARE * this.blockMs;
    const rememberedMs = isSameBlock ? this.blockMs : this.blockMs * shareKept(elapsedMs, BLOCK_MEMORY_MS);
    const seenMs = stretchMs <= REQUESTS_PER_BLOCK * this.costMs ? stretchMs : 0;
    this.blockMs = Math.min(this.recentStretchMs, Math.max(rememberedMs, seenMs));
  }
}

/** How much of an old value is left after this time. */
function shareKept(elapsedMs: number, memoryMs = MEMORY_MS): number {
  return Math.exp(-elapsedMs / memoryMs);
}
