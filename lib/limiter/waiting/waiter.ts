import type { Decision } from '../../core/decision.js';
import { type Id, isSameId, relatedId } from '../../core/id.js';
import { type Demand, type Outcome, requireUnblocked, take, type Take, undo } from '../../core/operation.js';
import { Charge } from '../charge.js';
import type { Ledger } from '../ledger.js';
import { durationOf } from './pace.js';

/** The meter of departures lets calls go this much too early, so that uneven replies do not slow them. */
const TOLERANCE_MS = 18;

export type Stage = 'queued' | 'booking' | 'booked' | 'departing' | 'ready' | 'gone';

let waitersMade = 0;

/** One call that waits, and what it holds meanwhile. */
export class Waiter {
  stage: Stage;
  /** A held request comes with its turns booked, and keeps them. */
  readonly isHeld: boolean;
  /** What it books in each bucket, ordered by id. */
  buckets: Take[];
  /** Ends the wait with what was charged, or with the reason why not. */
  finish: (result: Charge[] | Decision) => void = () => {};
  private readonly order = waitersMade++;
  /** Slots, quotas and dry runs are taken only as the call leaves. */
  private others: Take[];
  private taken: Charge[] = [];
  /** Its places in the queues of concurrency limits. */
  private places: [Take, Outcome][] = [];

  constructor(
    private readonly ledger: Ledger,
    private readonly demands: readonly Demand[],
    public bookings: Charge[],
    readonly priority: number,
    readonly deadline: number,
  ) {
    const takes = demands.map(({ id }) => this.takeFor(id));
    const isBooked = ({ rule }: Take): boolean => rule.drainMs(1) > 0 && rule.enforced;
    this.isHeld = bookings.length > 0;
    this.stage = this.isHeld ? 'booked' : 'queued';
    this.buckets = this.isHeld ? bookings.map((booking) => booking.take) : takes.filter(isBooked);
    this.others = takes.filter((other) => !isBooked(other));
  }

  get takes(): Take[] {
    return [...this.buckets, ...this.others];
  }

  get reservations(): Charge[] {
    return [...this.bookings, ...this.taken];
  }

  /** When its last booked turn comes. */
  get turnAt(): number {
    return this.bookings.reduce((last, { turnAt }) => Math.max(last, turnAt), -Infinity);
  }

  comesBefore(other: Waiter): boolean {
    return this.priority === other.priority ? this.order < other.order : this.priority > other.priority;
  }

  booking(now: number): Take[] {
    return (this.buckets = this.buckets.map(({ id }) => this.takeFor(id, Math.max(0, this.deadline - now))));
  }

  onBooked(outcomes: Outcome[]): void {
    this.bookings = outcomes.map(
      (outcome, i) => new Charge(this.ledger, this.demandOf(this.buckets[i]), this.buckets[i], outcome),
    );
  }

  /** What it needs at the moment of leaving: its other limits, room on each bucket's meter, and no block. */
  departure(isFirstInLine: boolean): Take[] {
    const paced = this.pacedBookings().map((booking) => booking.take);
    return [
      ...this.others.map(({ id, lease, rule }) => {
        const queues = isFirstInLine && lease > 0 && rule.enforced;
        return { ...this.takeFor(id), lease, blockMs: 0, queues };
      }),
      ...paced.map(({ rule, id, cost }) => ({
        ...take(rule, relatedId(id, 'departures'), cost, TOLERANCE_MS),
        blockMs: 0,
      })),
      ...paced.map(({ rule, id }) => requireUnblocked(rule, id)),
    ];
  }

  /** Whether another waiter's departure is as good as its own. */
  canLeaveWith(takes: readonly Take[]): boolean {
    if (this.stage === 'gone' || this.places.length > 0) return false;
    const own = this.departure(false);
    return (
      own.length === takes.length && own.every(({ id, cost }, i) => isSameId(id, takes[i].id) && cost === takes[i].cost)
    );
  }

  onDeparture(takes: Take[], outcomes: Outcome[]): void {
    const reservationAt = (i: number): Charge =>
      new Charge(this.ledger, this.demandOf(takes[i]), takes[i], outcomes[i]);
    this.taken = this.others.map((_, i) => reservationAt(i));
    this.pacedBookings().forEach((booking, i) => (booking.departure = reservationAt(this.others.length + i)));
    this.places = [];
  }

  /** Gives back what a departure took, because the call cannot leave after all. */
  onTurnedBack(takes: Take[], outcomes: Outcome[]): void {
    const answers = takes.map((sent, i): [Take, Outcome] => [sent, outcomes[i]]);
    const charged = answers.filter(([, { taken, added }]) => taken && added > 0);
    const places = answers.filter(([{ queues }, { reason }]) => queues && reason === 'exhausted');
    if (places.length > 0) this.places = places;
    if (charged.length === 0) return;
    void this.ledger.apply(charged.map(([sent, outcome]) => undo(sent, outcome)));
    this.renewLeases();
  }

  /** New leases, so that the release of the old ones cannot hit them. */
  renewLeases(): void {
    this.others = this.others.map(({ id }) => this.takeFor(id));
  }

  /** Returns the time that this frees in each bucket. */
  giveBack(): number[] {
    const now = this.ledger.clock.now();
    const freedMs = this.bookings.map((booking) => (booking.cancel(now) ? durationOf(booking.take) : 0));
    for (const reservation of this.taken) void reservation.refund();
    for (const [sent, outcome] of this.places) void this.ledger.correct([undo(sent, outcome)]);
    [this.bookings, this.taken, this.places] = [[], [], []];
    return freedMs;
  }

  private pacedBookings(): Charge[] {
    return this.bookings.filter(({ outcome }) => outcome.taken);
  }

  private demandOf(take: Take): Demand {
    return this.demands.find(({ id }) => isSameId(id, take.id)) ?? take;
  }

  private takeFor(id: Id, withinMs?: number): Take {
    // Made anew each time, because an override can change during the wait.
    return this.ledger.takeFor(
      this.demands.find((demand) => isSameId(demand.id, id))!,
      withinMs,
    );
  }
}
