import type { Clock } from './bucket/clock.js';

const MAX_WAITING = 100_000;

export interface Turn {
  readonly due: number;
  /** Turns in one line are let go in the order they were booked. */
  readonly line?: string;
  /** The least that `due` could be, had the reply that told it taken no time. */
  readonly earliest?: number;
}

interface Waiter extends Turn {
  /** Undefined once it has left. */
  release: ((served: boolean) => void) | undefined;
}

/** Holds requests and `acquire` calls until their turns, on one timer. */
export class WaitingRoom {
  closed = false;
  /** In order of `due`. */
  private waiters: Waiter[] = [];
  private present = 0;
  private readonly lastInLine = new Map<string | undefined, Waiter>();
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly maxWaiting: number = MAX_WAITING,
  ) {}

  /** Resolves true at the turn, or false at once if the room is full or closes. */
  async wait(turn: Turn, signal?: AbortSignal): Promise<boolean> {
    signal?.throwIfAborted();
    const ahead = this.lastInLine.get(turn.line);
    // Replies take uneven times, which must not reorder turns that are close together.
    const behind = ahead?.earliest !== undefined && turn.due >= ahead.earliest;
    if (!behind && turn.due <= this.clock.now()) return true;
    if (this.closed || this.present >= this.maxWaiting) return false;

    // A derived signal, as Node warns of a leak when many calls listen to one.
    const own = signal && AbortSignal.any([signal]);
    const waiter: Waiter = { ...turn, due: behind ? Math.max(turn.due, ahead.due) : turn.due, release: undefined };
    const abort = (): void => this.dismiss(waiter);
    own?.addEventListener('abort', abort);
    const served = await new Promise<boolean>((resolve) => {
      waiter.release = resolve;
      this.seat(waiter);
    });
    own?.removeEventListener('abort', abort);
    own?.throwIfAborted();
    return served;
  }

  close(): void {
    this.closed = true;
    for (const waiter of this.waiters.splice(0)) this.release(waiter, false);
    this.setTimer();
  }

  private seat(waiter: Waiter): void {
    const place = this.countDueBy(waiter.due);
    this.waiters.splice(place, 0, waiter);
    this.present++;
    this.lastInLine.set(waiter.line, waiter);
    if (place === 0) this.setTimer();
  }

  private release(waiter: Waiter, served: boolean): void {
    if (!waiter.release) return;
    waiter.release(served);
    waiter.release = undefined;
    this.present--;
    if (this.lastInLine.get(waiter.line) === waiter) this.lastInLine.delete(waiter.line);
  }

  /** Empty seats are cleared in bulk, so that aborting a crowd does not take quadratic time. */
  private dismiss(waiter: Waiter): void {
    this.release(waiter, false);
    if (this.present * 2 >= this.waiters.length) return;
    this.waiters = this.waiters.filter(({ release }) => release);
    this.setTimer();
  }

  private setTimer(): void {
    this.cancelTimer?.();
    if (this.waiters.length === 0) return;
    this.cancelTimer = this.clock.schedule(this.waiters[0].due - this.clock.now(), () => {
      for (const waiter of this.waiters.splice(0, this.countDueBy(this.clock.now()))) this.release(waiter, true);
      this.setTimer();
    });
  }

  private countDueBy(time: number): number {
    let [low, high] = [0, this.waiters.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.waiters[middle].due <= time) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
