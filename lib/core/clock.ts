/** The process's time, in milliseconds. */
export interface Clock {
  /** For measuring durations. The system clock's never steps. */
  now(): number;
  /** What to add to `now()` to get the milliseconds since 1970. */
  epochOffset(now: number): number;
  /** Returns a function that cancels the timer. */
  schedule(delayMs: number, callback: () => void, options?: TimerOptions): () => void;
}

export interface TimerOptions {
  /** A background timer does not keep the process alive. */
  readonly background?: boolean;
}

/** Node fires longer timers at once. A caller that wakes early checks the time and sleeps again. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

class SystemClock implements Clock {
  private offset = 0;
  private checkedAt = -Infinity;

  now(): number {
    return performance.now();
  }

  epochOffset(now: number): number {
    // Reading the date is slow. Fake timers can change it while `now` stands still, so then we always read it.
    if (now > this.checkedAt && now < this.checkedAt + 1) return this.offset;
    this.checkedAt = now;
    const measured = Date.now() - now;
    // Date.now() has whole milliseconds, so a small difference is only rounding.
    if (Math.abs(measured - this.offset) > 5) this.offset = measured;
    return this.offset;
  }

  schedule(delayMs: number, callback: () => void, options?: TimerOptions): () => void {
    const timer = setTimeout(callback, Math.min(Math.ceil(Math.max(0, delayMs)), LONGEST_TIMER_MS));
    if (options?.background) timer.unref();
    return () => clearTimeout(timer);
  }
}

export const systemClock: Clock = new SystemClock();

/** A clock for tests. It stands still until `advance`, for both stores and for every wait. */
export class ManualClock implements Clock {
  private readonly timers = new Set<{ due: number; callback: () => void }>();
  private time: number;

  /** @param start A date, ISO 8601 text, or milliseconds since 1970. Default: now. */
  constructor(start: Date | string | number = Date.now()) {
    this.time = typeof start === 'number' ? start : new Date(start).getTime();
    if (!Number.isFinite(this.time)) throw new TypeError(`A ManualClock starts at a date, not at "${String(start)}".`);
  }

  now(): number {
    return this.time;
  }

  epochOffset(): number {
    return 0;
  }

  /** Moves time on, and fires the timers that are due. A negative `ms` steps the clock back. */
  advance(ms: number): void {
    if (!Number.isFinite(ms)) throw new TypeError('ManualClock.advance takes a number of milliseconds.');
    this.time += ms;
    // A callback may set a timer that is due at once.
    for (let due = this.dueTimers(); due.length > 0; due = this.dueTimers()) {
      for (const timer of due) if (this.timers.delete(timer)) timer.callback();
    }
  }

  schedule(delayMs: number, callback: () => void): () => void {
    const timer = { due: this.time + delayMs, callback };
    this.timers.add(timer);
    return () => void this.timers.delete(timer);
  }

  private dueTimers(): { callback: () => void; due: number }[] {
    return [...this.timers].filter(({ due }) => due <= this.time).sort((a, b) => a.due - b.due);
  }
}
