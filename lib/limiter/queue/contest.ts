import { ceilingOf, type Demand, type Outcome, randomLease, type Take, undo } from '../../core/operation.js';
import { Charge } from '../charge.js';
import type { Ledger } from '../ledger.js';

/** How long before its turn a take may arrive. Without some, each round trip and each late timer would waste rate. */
const LEAD_MS = 12;
/** For each turn in a row that another process got, we ask this much earlier. So processes take turns. */
const LEAD_PER_LOSS_MS = 1.5;
const MOST_LOSSES = 4;
/** Asking earlier does not help a large cost against small ones, so after this many losses we book the next turn. */
const LOSSES_BEFORE_BOOKING = 2;

/**
 * How this process competes with the others for one limit and key. What it holds in the store belongs to no call, and
 * admits none: it only makes other processes wait.
 */
export class Contest {
  private losses = 0;
  /** A charge that keeps the others from using the tokens that we wait for. */
  private booking: { charge?: Charge } | undefined;
  /** Our place among the processes that wait for slots. */
  private place: { take: Take; outcome: Outcome } | undefined;

  constructor(private readonly ledger: Ledger) {}

  /** What the store's answers include for our booking. */
  get bookedCost(): number {
    const charge = this.booking?.charge;
    return charge?.outcome.taken ? charge.take.cost : 0;
  }

  /** Urgent calls always ask earliest. */
  leadMs({ priority }: Demand): number {
    return LEAD_MS + LEAD_PER_LOSS_MS * (priority > 0 ? MOST_LOSSES + 1 : Math.min(this.losses, MOST_LOSSES));
  }

  /** The take to send. A wait is no refusal, so it never starts a block. */
  takeFor(demand: Demand, withinMs: number, isFirst: boolean): Take {
    const take = this.ledger.takeFor(demand, demand.onlyIfUnblocked ? Infinity : withinMs);
    const queues = isFirst && take.rule.holdsSlots && take.rule.enforced;
    return { ...take, blockMs: 0, place: queues ? (this.place?.take.place ?? randomLease()) : 0 };
  }

  /** @param wasExpected Whether the forecast said that the take would fit. */
  onAnswer(take: Take, outcome: Outcome, wasExpected: boolean): void {
    if (take.place > 0 && (outcome.taken || outcome.reason)) this.place = outcome.taken ? undefined : { take, outcome };
    if (outcome.taken) this.losses = 0;
    else if (wasExpected && outcome.reason === 'exhausted') this.losses++;
  }

  /** Call it when the demand has to wait. */
  bookIfStarved(demand: Demand): void {
    if (this.booking || this.losses < LOSSES_BEFORE_BOOKING || demand.rule.drainMs(1) === 0) return;
    const own = this.takeFor(demand, 0, false);
    // It fits only if nobody else has booked, because then a cost of 0 would have to wait.
    const take = { ...own, ceiling: ceilingOf(own.rule, 0, demand.priority, LEAD_MS) };
    const booking: { charge?: Charge } = (this.booking = {});
    void this.ledger.apply([take]).then(([outcome]) => {
      booking.charge = new Charge(this.ledger, demand, take, outcome);
      if (this.booking !== booking) void booking.charge.refund();
    });
  }

  /** Call it just before a take, which then finds the tokens that were booked. */
  cancelBooking(): void {
    void this.booking?.charge?.refund();
    this.booking = undefined;
  }

  /** Nobody waits for this limit any more. */
  withdraw(): void {
    this.cancelBooking();
    if (!this.place) return;
    const { take, outcome } = this.place;
    void this.ledger.apply([undo({ ...take, lease: take.place }, outcome)]);
    this.place = undefined;
  }
}
