const TICK_MS = 20;
/** A decision may take this much longer than `timeout`, so that a link just inside it does not fail on jitter. */
const MARGIN_MS = 40;
/** At this many answers a millisecond, Redis is working at full speed on a burst of our own making. */
const FULL_SPEED = 100;
/** With less idle time than this, the process is the bottleneck. */
const LEAST_IDLE_SHARE = 0.1;

interface Backlog {
  /** Whether somebody waits for the answers, so that the process must stay alive. */
  readonly isAwaited: boolean;
  /** The `time` at which the oldest unanswered call was made. */
  oldest(): number | undefined;
  onTick?(): void;
  onOverdue(): void;
}

/**
 * Notices a call that has waited too long for Redis, however the replies trickle. It measures on a clock of its
 * own, which stops while the process is merely busy.
 */
export class Deadline {
  time = 0;
  /** Decisions answered since the last tick. */
  answered = 0;
  private timer: NodeJS.Timeout | undefined;
  private lastTickAt = 0;
  private lastIdleMs = 0;

  constructor(
    public timeoutMs: number,
    private readonly backlog: Backlog,
  ) {}

  start(): void {
    if (this.timer) return;
    this.timer = setInterval(() => this.tick(), TICK_MS);
    if (!this.backlog.isAwaited) this.timer.unref();
    this.lastTickAt = performance.now();
    this.lastIdleMs = performance.nodeTiming.idleTime;
  }

  private tick(): void {
    const [now, idleMs] = [performance.now(), performance.nodeTiming.idleTime];
    const elapsedMs = now - this.lastTickAt;
    const isSaturated = idleMs - this.lastIdleMs < elapsedMs * LEAST_IDLE_SHARE;
    const isBusy = this.answered > (isSaturated ? 0 : elapsedMs * FULL_SPEED);
    // A late tick means that the event loop stalled.
    if (!isBusy) this.time += Math.min(elapsedMs, 2 * TICK_MS);
    [this.lastTickAt, this.lastIdleMs, this.answered] = [now, idleMs, 0];

    const oldest = this.backlog.oldest();
    if (oldest === undefined) {
      clearInterval(this.timer);
      this.timer = undefined;
    } else if (this.time - oldest >= this.timeoutMs + MARGIN_MS) {
      this.backlog.onOverdue();
    } else {
      this.backlog.onTick?.();
    }
  }
}
