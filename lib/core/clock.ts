/** The process's time, in milliseconds. */
export interface Clock {
  /** For measuring durations. With the system clock, it never steps back or jumps. */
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
export const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** Reading the date is slow, so we use a measured offset again for this long. */
const REUSE_OFFSET_MS = 1;
/** `Date.now()` has whole milliseconds, so a difference up to this is only rounding. */
const ROUNDING_MS = 5;

class SystemClock implements Clock {
  private offset = 0;
  private checkedAt = -Infinity;

  now(): number {
    return performance.now();
  }

  epochOffset(now: number): number {
    // Fake timers can change the date while `now` stands still, so we always read the date if `now` has not moved.
    const isFresh = now > this.checkedAt && now < this.checkedAt + REUSE_OFFSET_MS;
    if (isFresh) return this.offset;

    this.checkedAt = now;
    const measured = Date.now() - now;
    if (Math.abs(measured - this.offset) > ROUNDING_MS) this.offset = measured;
    return this.offset;
  }

  schedule(delayMs: number, callback: () => void, options?: TimerOptions): () => void {
    const wholeMs = Math.ceil(Math.max(0, delayMs));
    const timer = setTimeout(callback, Math.min(wholeMs, LONGEST_TIMER_MS));
    if (options?.background) timer.unref();
    return () => clearTimeout(timer);
  }
}

export const systemClock: Clock = new SystemClock();

interface ManualTimer {
  readonly dueAt: number;
  readonly callback: () => void;
}

/** A clock for tests. It stands still until `advance`, for both stores and for every wait. */
export class ManualClock implements Clock {
  private readonly timers = new Set<ManualTimer>();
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

    // A callback may set a timer that is due at once, so we look again after each round.
    let due = this.dueTimers();
    while (due.length > 0) {
      for (const timer of due) this.fire(timer);
      due = this.dueTimers();
    }
  }

  schedule(delayMs: number, callback: () => void): () => void {
    const timer = { dueAt: this.time + delayMs, callback };
    this.timers.add(timer);
    return () => void this.timers.delete(timer);
  }

  private fire(timer: ManualTimer): void {
    // An earlier callback may have cancelled this timer.
    if (!this.timers.has(timer)) return;
    this.timers.delete(timer);
    timer.callback();
  }

  /** The earliest comes first. */
  private dueTimers(): ManualTimer[] {
    const due = [...this.timers].filter((timer) => timer.dueAt <= this.time);
    return due.sort((one, other) => one.dueAt - other.dueAt);
  }
}
