/** The process's time, in milliseconds. */
export interface Clock {
  now(): number;
  /** Returns a function that cancels. A `background` timer does not keep the process alive. */
  schedule(delayMs: number, callback: () => void, background?: boolean): () => void;
}

/** Node fires longer timers at once. Whoever wakes early looks at the time and sleeps again. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => performance.now(),
  schedule(delayMs, callback, background) {
    const timer = setTimeout(callback, Math.min(Math.ceil(delayMs), LONGEST_TIMER_MS));
    if (background) timer.unref();
    return () => clearTimeout(timer);
  },
};

/** A clock for tests. It stands still until `advance`, for both stores and for every wait. */
export class ManualClock implements Clock {
  private readonly timers = new Set<{ due: number; callback: () => void }>();

  /** @param time Where it starts, in milliseconds since 1970. Default: now. */
  constructor(private time: number = Date.now()) {}

  now(): number {
    return this.time;
  }

  /** Moves time on and ends the waits that fall due. A negative `ms` steps the clock back. */
  advance(ms: number): void {
    if (!Number.isFinite(ms)) throw new TypeError('ManualClock.advance takes a number of milliseconds.');
    this.time += ms;
    for (const timer of [...this.timers].sort((a, b) => a.due - b.due)) {
      if (timer.due <= this.time && this.timers.delete(timer)) timer.callback();
    }
  }

  schedule(delayMs: number, callback: () => void): () => void {
    const timer = { due: this.time + delayMs, callback };
    this.timers.add(timer);
    return () => void this.timers.delete(timer);
  }
}
