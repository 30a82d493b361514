import { refuses } from '../../core/apply.js';
import { type Decision, longestRefusal, toDecision } from '../../core/decision.js';
import { isSameId } from '../../core/id.js';
import type { Outcome } from '../../core/operation.js';
import type { Ledger } from '../ledger.js';
import { Deadlines } from './deadlines.js';
import type { Paces } from './pace.js';
import { GRACE_MS, lacksSlot, Pause } from './pause.js';
import { Queue } from './queue.js';
import type { Waiter } from './waiter.js';

/** We book the first waiter however far off its turn is, and the others once their turns are this near. */
const LOOKAHEAD_MS = 100;

/**
 * The calls in this process that wait for the same limits and keys. A call goes through four stages, in order:
 *
 * 1. It is queued here, where priorities and cancellations cost nothing.
 * 2. It books a turn in each bucket. That shares the rate fairly with other processes.
 * 3. At its turn it asks to depart. The store checks, all or nothing, that every limit holds at this moment.
 * 4. It is ready, and leaves.
 */
export class Line {
  private size = 0;
  private readonly queue: Queue;
  private readonly deadlines: Deadlines;
  /** In order. It includes the waiters whose booking is on its way. */
  private booked: Waiter[] = [];
  private departing = 0;
  /** Once a departure is refused, those sent after it come back too, so that none overtakes. */
  private readonly returning: Waiter[] = [];
  private readonly ready: Waiter[] = [];
  /** How many may ask for slots at once. It grows while they get them. */
  private window: number;
  private pause: Pause | undefined;
  private lastLeftAt: number;
  /** Booked waiters that were removed since the last step, with the time that each frees in each bucket. */
  private readonly removed = new Map<Waiter, number[]>();
  private isStepDue = false;
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly ledger: Ledger,
    private readonly paces: Paces,
    needsSlots: boolean,
    private readonly onEmpty: () => void,
  ) {
    this.queue = new Queue(paces);
    this.deadlines = new Deadlines(paces, this.queue, (waiter, decision) => this.reject(waiter, decision));
    this.window = needsSlots ? 1 : Infinity;
    this.lastLeftAt = ledger.clock.now();
  }

  add(waiter: Waiter): void {
    this.size++;
    if (waiter.isHeld) this.booked.push(waiter);
    else this.queue.add(waiter);
    if (this.pause) this.deadlines.checkPause(waiter, this.pause, this.ledger.clock.now());
    this.stepSoon();
  }

  /** Takes a waiter out, and gives back all that it holds. */
  remove(waiter: Waiter): void {
    if (waiter.stage === 'gone') return;
    const freedMs = this.giveBack(waiter);
    if (waiter.stage === 'queued') this.queue.remove(waiter);
    else this.removed.set(waiter, freedMs);
    waiter.stage = 'gone';
    this.size--;
    this.stepSoon();
  }

  markOverdue(waiter: Waiter): void {
    this.deadlines.markOverdue(waiter);
    this.stepSoon();
  }

  /** This process has corrected one of the line's limits. */
  onCorrection(outcome: Outcome, freedMs: number): void {
    for (const { bookings } of freedMs > 0 ? this.booked : []) {
      for (const booking of bookings) if (isSameId(booking.take.id, outcome.operation.id)) booking.turnAt -= freedMs;
    }
    if (outcome.reason === 'blocked' && outcome.operation.rule.enforced) this.stop(outcome);
    else if (this.pause?.mayEndWith(outcome)) this.pause = undefined;
    this.stepSoon();
  }

  /** In a microtask, so that calls made together are first put in order of priority. */
  private stepSoon(): void {
    if (this.isStepDue) return;
    this.isStepDue = true;
    void Promise.resolve().then(() => this.step());
  }

  private step(): void {
    this.isStepDue = false;
    this.cancelTimer?.();
    const now = this.ledger.clock.now();
    if (this.pause && this.pause.until <= now) this.pause = undefined;
    this.closeGaps();
    let wakeAt = Math.min(this.release(now), this.pause?.until ?? Infinity);
    if (this.returning.length === 0 && this.restoreOrder() && !this.pause) {
      wakeAt = Math.min(wakeAt, this.depart(now), this.book(now));
    }
    this.deadlines.checkAll(this.pause, now);
    if (this.size === 0) this.onEmpty();
    else if (wakeAt < Infinity) this.cancelTimer = this.ledger.clock.schedule(wakeAt - now, () => this.stepSoon());
  }

  /** Moves up the turns behind a cancelled one. */
  private closeGaps(): void {
    if (this.removed.size === 0) return;
    const freedMs = this.paces.each.map(() => 0);
    for (const waiter of this.booked) {
      this.removed.get(waiter)?.forEach((ms, i) => (freedMs[i] += ms));
      waiter.bookings.forEach((booking, i) => (booking.turnAt -= freedMs[i]));
    }
    this.booked = this.booked.filter(({ stage }) => stage !== 'gone');
    this.removed.clear();
  }

  /**
   * Sends booked waiters back to the queue if one there comes before them, or if a block has made their turns void.
   * Returns false if that must wait for a reply.
   */
  private restoreOrder(): boolean {
    for (let last = this.booked.at(-1); last && !last.isHeld; last = this.booked.at(-1)) {
      if (!this.pause?.stopsEveryone && !this.queue.first?.comesBefore(last)) break;
      if (last.stage === 'booking') return false;
      this.giveBack(this.booked.pop()!);
      this.requeue(last);
    }
    return true;
  }

  /** Stage 2. Like the next two methods, it returns the time at which it has more to do. */
  private book(now: number): number {
    for (let waiter = this.queue.first; waiter; waiter = this.queue.first) {
      if (this.booked.length + this.departing > 0) {
        const firstTurnAt = this.booked[0]?.turnAt ?? -Infinity;
        const isBackedUp =
          this.booked.length >= this.window || (firstTurnAt > -Infinity && firstTurnAt < now - LOOKAHEAD_MS);
        if (isBackedUp || !this.paces.areKnown) return Infinity;
        const bookAt = Math.max(...this.paces.estimate(waiter.buckets, now)) - LOOKAHEAD_MS;
        if (bookAt > now) return bookAt;
      }
      this.booked.push(this.queue.takeFirst());
      void this.sendBooking(waiter, now);
    }
    return Infinity;
  }

  /** Stage 3. */
  private depart(now: number): number {
    let [count, wakeAt] = [0, Infinity];
    for (; this.booked[count]?.stage === 'booked' && this.departing < this.window; count++) {
      const waiter = this.booked[count];
      const departAt = Math.max(waiter.turnAt, this.paces.turnOf('sent', waiter.bookings, now));
      if (departAt > now) {
        this.deadlines.checkDeparture(waiter, departAt);
        wakeAt = departAt;
        break;
      }
      void this.sendDeparture(waiter, now);
    }
    this.booked.splice(0, count);
    return wakeAt;
  }

  /** Stage 4. */
  private release(now: number): number {
    let [count, wakeAt] = [0, Infinity];
    for (; count < this.ready.length; count++) {
      const waiter = this.ready[count];
      if (waiter.stage === 'gone') continue;
      const leaveAt = this.paces.turnOf('left', waiter.bookings, now);
      if (leaveAt > now) {
        wakeAt = leaveAt;
        break;
      }
      this.paces.add('left', waiter.bookings, now);
      waiter.stage = 'gone';
      this.size--;
      this.lastLeftAt = now;
      waiter.finish(waiter.reservations);
    }
    this.ready.splice(0, count);
    return wakeAt;
  }

  private async sendBooking(waiter: Waiter, now: number): Promise<void> {
    waiter.stage = 'booking';
    const takes = waiter.booking(now);
    takes.forEach((take, i) => this.paces.each[i].onBookingSent(take, now));
    const outcomes = await (takes.length > 0 ? this.ledger.apply(takes) : []);
    outcomes.forEach((outcome, i) => this.paces.each[i].onBookingAnswered(outcome, this.ledger.clock.now()));
    this.stepSoon();
    const refusals = outcomes.filter(refuses);
    if (refusals.length === 0) waiter.onBooked(outcomes);
    if (waiter.stage !== 'booking') return void this.giveBack(waiter);
    waiter.stage = 'booked';
    if (refusals.length === 0) return;
    const refusal = longestRefusal(refusals);
    // For a booking, 'exhausted' means that the turn is past the deadline.
    if (refusal.reason === 'exhausted') return this.reject(waiter, toDecision(refusal));
    this.booked = this.booked.filter((other) => other !== waiter);
    this.requeue(waiter);
    this.stop(refusal, waiter);
  }

  private async sendDeparture(waiter: Waiter, now: number): Promise<void> {
    waiter.stage = 'departing';
    const { bookings } = waiter;
    const takes = waiter.departure(this.departing++ === 0);
    this.paces.add('sent', bookings, now);
    const outcomes = await (takes.length > 0 ? this.ledger.apply(takes) : []);
    this.stepSoon();
    const refusals = outcomes.filter(refuses);
    const isAdmitted = waiter.stage === 'departing' && refusals.length === 0 && !this.pause?.stopsEveryone;
    const next = this.returning[0] ?? waiter;
    if (isAdmitted && (next === waiter || next.canLeaveWith(takes))) {
      // What a later waiter got goes to the first one that was refused. To give it back would waste it, and after
      // a stall, processes that compete for the meter would go on wasting a third of the rate.
      if (next !== waiter) {
        this.returning.shift();
        waiter.renewLeases();
        this.turnBack(waiter, []);
      }
      next.onDeparture(takes, outcomes);
      next.stage = 'ready';
      this.ready.push(next);
      this.window++;
    } else {
      this.paces.remove('sent', bookings);
      waiter.onTurnedBack(takes, outcomes);
      this.turnBack(waiter, refusals);
    }
    if (--this.departing === 0)
      this.booked.unshift(...this.returning.splice(0).filter(({ stage }) => stage !== 'gone'));
  }

  private turnBack(waiter: Waiter, refusals: Outcome[]): void {
    if (waiter.stage === 'gone') return void waiter.giveBack();
    waiter.stage = 'booked';
    // A slot that has come free is kept for the first of them, so the others learn nothing by being refused it.
    const causes = this.returning.length > 0 ? refusals.filter((refusal) => !lacksSlot(refusal)) : refusals;
    this.returning.push(waiter);
    if (causes.length > 0) this.stop(longestRefusal(causes), waiter);
  }

  /** Pauses the line because of a refusal, unless the waiter that got it cannot wait anyway. */
  private stop(refusal: Outcome, refused?: Waiter): void {
    const now = this.ledger.clock.now();
    const pause = new Pause(refusal, now, now - this.lastLeftAt);
    if (this.window < Infinity) this.window = 1;
    if (refused && !pause.allows(refused.deadline)) this.reject(refused, pause.decisionAt(now));
    if (refused?.stage === 'gone' && !pause.stopsEveryone) return;
    if (this.pause && pause.earliestEnd <= this.pause.earliestEnd + GRACE_MS) return;
    this.pause = pause;
    if (pause.earliestEnd <= now) return;
    for (const waiter of [...this.booked, ...this.queue.all()]) this.deadlines.checkPause(waiter, pause, now);
  }

  private reject(waiter: Waiter, decision: Decision): void {
    if (waiter.stage === 'gone') return;
    this.remove(waiter);
    waiter.finish(decision);
  }

  private requeue(waiter: Waiter): void {
    waiter.stage = 'queued';
    this.queue.add(waiter);
  }

  private giveBack(waiter: Waiter): number[] {
    this.paces.remove('booked', waiter.bookings);
    return waiter.giveBack();
  }
}
