import { type Decision, uncounted } from '../../core/decision.js';
import type { Take } from '../../core/operation.js';
import type { Paces } from './pace.js';
import { GRACE_MS, type Pause } from './pause.js';
import type { Queue } from './queue.js';
import type { Waiter } from './waiter.js';

/** Rejects the waiters of one line that cannot leave within their `maxWait`, as soon as that is known. */
export class Deadlines {
  private readonly overdue = new Set<Waiter>();

  constructor(
    private readonly paces: Paces,
    private readonly queue: Queue,
    private readonly reject: (waiter: Waiter, decision: Decision) => void,
  ) {}

  /** The waiter's deadline has come. It is rejected as soon as it would have to wait any longer. */
  markOverdue(waiter: Waiter): void {
    this.overdue.add(waiter);
  }

  checkPause(waiter: Waiter, pause: Pause, now: number): void {
    if (!pause.allows(waiter.deadline)) this.reject(waiter, pause.decisionAt(now));
  }

  /** For a waiter that has booked its turns, and would leave at `departAt`. */
  checkDeparture(waiter: Waiter, departAt: number): void {
    if (departAt <= waiter.deadline + GRACE_MS) return;
    const last = waiter.bookings.reduce((a, b) => (b.turnAt > a.turnAt ? b : a));
    this.rejectAsLate(waiter, last.take, departAt - waiter.deadline);
  }

  /** Checks the waiters that are overdue, and those that are new in the queue. */
  checkAll(pause: Pause | undefined, now: number): void {
    const { paces } = this;
    for (const waiter of this.overdue) {
      if (waiter.stage === 'gone') {
        this.overdue.delete(waiter);
      } else if (pause && !pause.isSpacing && waiter.stage !== 'ready') {
        this.reject(waiter, pause.decisionAt(now));
      } else if (waiter.stage === 'queued' && paces.areKnown) {
        const turns = paces.estimate(waiter.buckets, now);
        const turn = Math.max(...turns);
        if (turn > now) this.rejectAsLate(waiter, waiter.buckets[turns.indexOf(turn)], turn - now);
      }
    }
    if (paces.areKnown) this.queue.findHopeless(now, (waiter, take, lateMs) => this.rejectAsLate(waiter, take, lateMs));
  }

  private rejectAsLate(waiter: Waiter, { rule }: Take, lateMs: number): void {
    const retryAfterMs = Math.ceil(lateMs);
    const full = { used: Math.ceil(rule.capacity), remaining: 0, retryAfterMs, resetAfterMs: retryAfterMs };
    this.reject(waiter, { ...uncounted(rule), ...full, allowed: false, reason: 'exhausted' });
  }
}
