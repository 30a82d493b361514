const TICK_MS = 20;
/** A tick that comes later than this means that the event loop has stalled, which is not Redis's fault. */
const LONGEST_TICK_MS = 2 * TICK_MS;
/** A decision may take this much longer than `timeout`, so that a link just inside it does not fail on jitter. */
const MARGIN_MS = 40;
/** At this many answers a millisecond, Redis is working at full speed on a burst of our own making. */
const FULL_SPEED = 100;
/** With less idle time than this, the process is the bottleneck. */
const LEAST_IDLE_SHARE = 0.1;

/** The calls that a watchdog looks after. */
interface WatchedCalls {
  /** True if somebody waits for the answers. */
  readonly keepsProcessAlive: boolean;
  /** The watchdog's `time` since which we have been waiting, or undefined if we wait for nothing. */
  waitingSince(): number | undefined;
  onTick?(): void;
  onOverdue(): void;
}

/**
 * Notices a call that has waited too long for Redis, even if other replies trickle in. It measures on a clock of its
 * own, which stops while the wait is caused by this process.
 */
export class Watchdog {
  /** The watchdog's own clock, in milliseconds. */
  time = 0;
  /** How many operations Redis has answered since the last tick. The owner adds to it. */
  answered = 0;
  private timer: NodeJS.Timeout | undefined;
  private lastTickAt = 0;
  private lastIdleMs = 0;

  constructor(
    public timeoutMs: number,
    private readonly calls: WatchedCalls,
  ) {}

  /** It stops by itself once no call is waiting. */
  start(): void {
    if (this.timer) return;
    this.timer = setInterval(() => this.tick(), TICK_MS);
    if (!this.calls.keepsProcessAlive) this.timer.unref();
    this.lastTickAt = performance.now();
    this.lastIdleMs = performance.nodeTiming.idleTime;
  }

  private tick(): void {
    this.advanceTime();

    const waitingSince = this.calls.waitingSince();
    if (waitingSince === undefined) {
      clearInterval(this.timer);
      this.timer = undefined;
    } else if (this.time - waitingSince >= this.timeoutMs + MARGIN_MS) {
      this.calls.onOverdue();
    } else {
      this.calls.onTick?.();
    }
  }

  private advanceTime(): void {
    const now = performance.now();
    const idleMs = performance.nodeTiming.idleTime;
    const elapsedMs = now - this.lastTickAt;

    const isProcessSaturated = idleMs - this.lastIdleMs < elapsedMs * LEAST_IDLE_SHARE;
    const isProcessBehind = isProcessSaturated && this.answered > 0;
    const isRedisAtFullSpeed = this.answered > elapsedMs * FULL_SPEED;
    if (!isProcessBehind && !isRedisAtFullSpeed) this.time += Math.min(elapsedMs, LONGEST_TICK_MS);

    this.lastTickAt = now;
    this.lastIdleMs = idleMs;
    this.answered = 0;
  }
}
