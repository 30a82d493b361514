import type { Clock } from '../../../core/clock.js';
import type { Charge } from '../../../limiter/charge.js';
import type { Reservation } from '../../../limiter/reservation.js';
import type { LimitDemand } from '../callbacks/callbacks.js';

/** Ends a hold. If it was the last, it gives a promise that the slots are free. Calling it twice does no harm. */
export type Release = () => Promise<unknown> | undefined;

/** What still needs one request's slots: its guards, its handler, its response or a stream. The last frees the slots. */
export class Holds {
  private count = 0;
  private isAbandoned = false;
  /** For each charge, the function that cancels its `maxHold`. */
  private timers: Map<Charge, () => void> | undefined;

  constructor(
    private readonly reservation: Reservation<LimitDemand>,
    private readonly clock: Clock,
  ) {}

  add(): Release {
    let isOpen = true;
    this.count++;
    // The request may have taken more slots since it was abandoned.
    if (this.isAbandoned) this.abandon();
    return () => {
      if (!isOpen) return undefined;
      isOpen = false;
      if (--this.count > 0) return undefined;
      this.timers?.forEach((cancel) => cancel());
      return this.reservation.end();
    };
  }

  /** Nobody waits for the request any more. If its handler runs on, that is bounded by `maxHold`. */
  abandon(): void {
    this.isAbandoned = true;
    // Not at once, because a handler that sends the response itself usually ends a moment later.
    if (this.count > 0) setImmediate(() => this.startTimers());
  }

  private startTimers(): void {
    if (this.count === 0) return;
    this.timers ??= new Map();
    for (const charge of this.reservation.charges) {
      const { maxHoldMs } = charge.demand.limit;
      if (!charge.take.rule.holdsSlots || maxHoldMs === Infinity || this.timers.has(charge)) continue;
      const cancel = this.clock.schedule(maxHoldMs, () => void charge.refund(), { background: true });
      this.timers.set(charge, cancel);
    }
  }
}
