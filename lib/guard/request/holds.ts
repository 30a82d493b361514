import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import type { Clock } from '../../core/clock.js';
import type { Reservation } from '../../limiter/reservation.js';
import type { LimitDemand } from './callbacks.js';

/** Ends a hold. If it was the last, it gives a promise that the slots are free. Calling it twice does no harm. */
export type Release = () => Promise<unknown> | undefined;

/** What still needs one request's slots: its response, its handler, or a stream. The last of them frees the slots. */
export class Holds {
  private count = 0;
  private freed: Promise<unknown> | undefined;
  private timers: (() => void)[] | undefined;

  constructor(
    private readonly reservation: Reservation<LimitDemand>,
    private readonly clock: Clock,
  ) {}

  add(): Release {
    let isOpen = true;
    this.count++;
    return () => {
      if (!isOpen) return undefined;
      isOpen = false;
      if (--this.count > 0) return undefined;
      this.timers?.forEach((cancel) => cancel());
      return (this.freed = this.reservation.end());
    };
  }

  /** Nobody waits for the request any more. If its handler runs on, that is bounded by `maxHold`. */
  async afterAnswer(): Promise<unknown> {
    // A handler that sends the response itself usually ends a moment later.
    if (this.count > 0) await nextTurnOfTheLoop();
    if (this.count === 0) return this.freed;
    this.timers ??= this.reservation.charges
      .filter(({ take, demand }) => take.rule.holdsSlots && demand.limit.maxHoldMs < Infinity)
      .map((charge) => this.clock.schedule(charge.demand.limit.maxHoldMs, () => void charge.refund(), true));
  }
}
