import type { Clock } from '../../../core/clock.js';
import type { Charge } from '../../../limiter/charge.js';
import type { Reservation } from '../../../limiter/reservation.js';
import type { LimitDemand } from '../callbacks/answers.js';

/** Ends a hold. If that was the last hold, it gives a promise that the slots are free. Calling it twice does no harm. */
export type Release = () => Promise<unknown> | undefined;

/**
 * Counts what still needs one request's slots: its guards, its handler, its response or a stream. Each has a hold.
 * When the last hold ends, the slots are freed.
 */
export class Holds {
  /** Ends the response's hold, if it has one. */
  releaseResponse: Release | undefined;
  /** Ends the hold that keeps the slots until the handler starts, also if the client leaves before that. */
  releaseGuards: Release | undefined;

  private count = 0;
  private isAbandoned = false;
  /** For each charge, the function that cancels the timer of its `maxHold`. */
  private timers: Map<Charge, () => void> | undefined;

  constructor(
    private readonly reservation: Reservation<LimitDemand>,
    private readonly clock: Clock,
  ) {}

  add(): Release {
    this.count++;
    // The request may have taken more slots since it was abandoned, and they need timers too.
    if (this.isAbandoned) this.abandon();

    let isReleased = false;
    return () => {
      if (isReleased) return undefined;
      isReleased = true;
      return this.remove();
    };
  }

  /** Nobody waits for the request any more. If its handler runs on, that is bounded by `maxHold`. */
  abandon(): void {
    this.isAbandoned = true;
    // We wait a moment, because a handler that sends the response itself usually ends just after that.
    if (this.count > 0) setImmediate(() => this.startTimers());
  }

  private remove(): Promise<unknown> | undefined {
    this.count--;
    if (this.count > 0) return undefined;
    this.timers?.forEach((cancel) => cancel());
    return this.reservation.end();
  }

  private startTimers(): void {
    if (this.count === 0) return;
    this.timers ??= new Map();
    for (const charge of this.reservation.charges) {
      const { maxHoldMs } = charge.demand.limit;
      const needsTimer = charge.take.rule.holdsSlots && maxHoldMs !== Infinity;
      if (!needsTimer || this.timers.has(charge)) continue;
      const cancel = this.clock.schedule(maxHoldMs, () => void charge.refund(), { background: true });
      this.timers.set(charge, cancel);
    }
  }
}
