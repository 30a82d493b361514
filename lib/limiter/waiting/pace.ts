import type { Outcome, Take } from '../../core/operation.js';
import type { Charge } from '../charge.js';

/** The time that a take's cost stands for. */
export function durationOf({ rule, units }: Take): number {
  return rule.drainMs(units);
}

/** A bucket's level, kept as the time at which it will be empty. */
class Schedule {
  emptyAt = -Infinity;

  /** When the take would go without being held. */
  turnOf({ rule, units }: Take, now: number): number {
    return Math.max(this.emptyAt, now) - rule.drainMs(rule.ceiling(units, 0));
  }

  add(take: Take, now: number): void {
    this.emptyAt = Math.max(this.emptyAt, now) + durationOf(take);
  }
}

/** What this process knows of one bucket while calls wait for it. It saves asking the store too early. */
export class Pace {
  /** Our estimate of the bucket itself. Until `isKnown`, it has only our own bookings. */
  readonly booked = new Schedule();
  /** The calls that we have asked the store to let go. */
  readonly sent = new Schedule();
  /** The calls that have left. It spaces out those whose replies arrive together, after a stall. */
  readonly left = new Schedule();
  isKnown = false;
  private bookingsOnTheirWay = 0;

  onBookingSent(take: Take, now: number): void {
    this.bookingsOnTheirWay++;
    this.booked.add(take, now);
  }

  onBookingAnswered({ operation, used, taken, reason }: Outcome, now: number): void {
    // With `onOutage: 'allow'`, nothing is counted.
    const emptyAt = now + (taken || reason ? operation.rule.drainMs(used) : 0);
    this.booked.emptyAt = --this.bookingsOnTheirWay === 0 ? emptyAt : Math.max(this.booked.emptyAt, emptyAt);
    this.isKnown = true;
  }

  /** Tokens of calls that have left came back. */
  moveUp(ms: number): void {
    for (const schedule of [this.booked, this.sent, this.left]) schedule.emptyAt -= ms;
  }
}

/** Timers fire late. At high rates a call may go this much early, or the rate would never be reached. */
const LEAD_MS = { sent: 10, left: 12 };
const HIGH_RATE_MS = 100;

/** The paces of a line's buckets, in the order of a waiter's takes. */
export class Paces {
  constructor(readonly each: readonly Pace[]) {}

  get areKnown(): boolean {
    return this.each.every(({ isKnown }) => isKnown);
  }

  /** When the turn in each bucket would be, if these were booked now. */
  estimate(takes: readonly Take[], now: number): number[] {
    return takes.map((take, i) => this.each[i].booked.turnOf(take, now));
  }

  /** When a booked call keeps its distance from the calls before it. */
  turnOf(schedule: 'sent' | 'left', bookings: readonly Charge[], now: number): number {
    let turn = -Infinity;
    this.forEach(bookings, (pace, take) => {
      const leadMs = durationOf(take) < HIGH_RATE_MS ? LEAD_MS[schedule] : LEAD_MS[schedule] - LEAD_MS.sent;
      turn = Math.max(turn, pace[schedule].turnOf(take, now) - leadMs);
    });
    return turn;
  }

  add(schedule: 'sent' | 'left', bookings: readonly Charge[], now: number): void {
    this.forEach(bookings, (pace, take) => pace[schedule].add(take, now));
  }

  remove(schedule: 'sent' | 'booked', bookings: readonly Charge[]): void {
    this.forEach(bookings, (pace, take) => (pace[schedule].emptyAt -= durationOf(take)));
  }

  /** It uses the takes as they were decided. In an outage, those have this process's share of the rate. */
  private forEach(bookings: readonly Charge[], visit: (pace: Pace, take: Take) => void): void {
    bookings.forEach(({ outcome }, i) => outcome.taken && visit(this.each[i], outcome.operation as Take));
  }
}
