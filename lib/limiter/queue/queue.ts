// How a call waits. Read line.ts first, for what a waiter, a flow and a line are.
//
// 1. The call becomes a waiter, and joins its flow (this file).
// 2. If it cannot be served in time, it is refused at once (refusals.ts). If it has to wait, it gets a seat in each of
//    its lines (seats.ts).
// 3. Each line picks its next waiter (fair-queue.ts), and sleeps until there should be room for it (dispatcher.ts). It
//    knows when that is from the store's last answer (forecast.ts), and polls the store meanwhile (claim-keeper.ts).
// 4. A few milliseconds before the waiter's turn, its takes are sent (sender.ts). Only this ordinary all-or-nothing take
//    admits a call. If the store refuses it, the waiter is back at step 3.
// 5. The waiter is kept until the exact time of its turn (in-flight.ts), and then leaves with its charges (hand-over.ts).
//
// A wait also ends when it is cancelled, its deadline passes or the app closes (this file), and when a block or an
// override makes its turn too late (sweeper.ts).
import { LONGEST_TIMER_MS } from '../../core/clock.js';
import { type Id, idText } from '../../core/id.js';
import type { Demand, Outcome } from '../../core/operation.js';
import type { Engine } from '../engine.js';
import { Dispatcher } from './dispatcher.js';
import { NO_COSTS, Waiter, type WaitRefusal, type WaitResult } from './line.js';
import { LineTable } from './line-table.js';
import { onAbort } from './on-abort.js';
import { notAvailable, tooLate } from './refusals.js';
import { RoundTrip } from './round-trip.js';
import { refuseOrSeat, seatIfRoom } from './seats.js';
import { Sender } from './sender.js';
import { Sweeper } from './sweeper.js';
import { TaskRunner } from './task-runner.js';
import { isAboutToMove } from './timing.js';

const MAX_WAITING = 100_000;
/** A call that is past its deadline, but may be about to leave, is looked at again after this long. */
const OVERDUE_CHECK_MS = 10;

export interface WaitOptions {
  readonly maxWaitMs: number;
  /** At equal priority, groups take turns. */
  readonly group?: string;
  readonly signal?: AbortSignal;
  /**
   * Called once, when it is known that the call has to wait. It is never called for a call that finds room.
   * @param cancel Ends the wait, as a signal would.
   */
  readonly onWait?: (cancel: () => void) => void;
  /** The call does not join its flow before this time. */
  readonly notBefore?: number;
  /** From `nextOrder`. A call may get it some time before it comes here. */
  readonly order: number;
  /** Whether a stall has cost the call a turn before it came here. */
  readonly wasStalled?: boolean;
}

/** Where calls wait for their limits. It lets them in, and takes out those that are cancelled or out of time. */
export class Queue {
  /** While the queue is closed, a call is served only if it need not wait. */
  closed = false;
  readonly roundTrip = new RoundTrip();
  private readonly waiters = new Set<Waiter>();
  private readonly tasks = new TaskRunner();
  private readonly table: LineTable;
  private readonly sweeper: Sweeper;
  private readonly sender: Sender;
  private readonly dispatcher: Dispatcher;
  private arrivals = 0;

  constructor(
    private readonly engine: Engine,
    private readonly maxWaiting: number = MAX_WAITING,
  ) {
    this.table = new LineTable(engine, this.tasks, (line) => this.dispatcher.serve(line));
    this.sweeper = new Sweeper(this.table, this.tasks, engine.clock);
    this.sender = new Sender(engine, this.table, this.sweeper, this.roundTrip);
    this.dispatcher = new Dispatcher(engine, this.table, this.sender);
    engine.onCorrection = (outcome) => this.onCorrection(outcome);
    engine.overrides.changes.subscribe((target) => this.sweeper.afterOverride(target));
  }

  /** How many calls wait for this limit and key. */
  countWaiters(id: Id): number {
    return this.table.lines.get(id)?.waiterCount ?? 0;
  }

  /** Gives out the place in the order for a call that is made now. */
  nextOrder(): number {
    const order = this.arrivals;
    this.arrivals++;
    return order;
  }

  /** Waits until all the demands fit together, or until it is known that they will not. It never rejects. */
  wait(demands: readonly Demand[], options: WaitOptions): Promise<WaitResult> {
    const { signal, onWait, group = '', notBefore = -Infinity } = options;
    const now = this.engine.clock.now();
    const hasRoom = !this.closed && this.waiters.size < this.maxWaiting;
    if (signal?.aborted) return Promise.resolve({ type: 'aborted' });
    if (!hasRoom && notBefore > now) return Promise.resolve({ type: 'refused', refusal: this.noRoom(demands[0]) });

    // A call for which the queue has no room may still be served, if it need not wait.
    const maxWaitMs = hasRoom ? options.maxWaitMs : 0;
    // Calls that name the same limits in another order belong to the same flow.
    const sortedDemands = demands.toSorted(byId);

    return new Promise((resolve) => {
      const cancel = (): void => this.cancel(waiter);
      const waiter: Waiter = new Waiter({
        flow: this.table.acquireFlow(sortedDemands, group),
        demands: sortedDemands,
        order: options.order,
        arrivedAt: now,
        deadline: now + maxWaitMs,
        onWait: onWait && (() => onWait(cancel)),
        onEnd: (result) => {
          this.remove(waiter);
          resolve(hasRoom && !this.closed ? result : this.blameQueue(result));
        },
      });
      waiter.wasStalled = options.wasStalled ?? false;
      if (signal) waiter.stopListening = onAbort(signal, cancel);
      this.add(waiter, maxWaitMs);
      if (notBefore > now) this.delay(waiter, notBefore - now);
      else this.join(waiter);
    });
  }

  /** Refuses the calls that have to wait. A call that is still being checked is served if it finds room. */
  close(): void {
    this.closed = true;
    const now = this.engine.clock.now();
    for (const waiter of [...this.waiters]) {
      waiter.deadline = now;
      const [firstDemand] = waiter.demands.values();
      if (waiter.seats) waiter.refuse(this.noRoom(firstDemand));
      else this.expireIn(0, waiter);
    }
  }

  reopen(): void {
    this.closed = false;
  }

  private add(waiter: Waiter, maxWaitMs: number): void {
    this.waiters.add(waiter);
    for (const line of waiter.flow.lines) line.waiterCount++;

    // A longer wait gets no timer. It is still refused if the forecast says that its turn is too late.
    if (maxWaitMs < LONGEST_TIMER_MS) waiter.cancelDeadline = this.expireIn(maxWaitMs, waiter);
  }

  private cancel(waiter: Waiter): void {
    waiter.isCancelled = true;
    this.tasks.runNowIfPossible(() => waiter.abort());
  }

  /** The waiter joins its flow later. It is certain to wait, so it needs its seats now. */
  private delay(waiter: Waiter, delayMs: number): void {
    const { clock } = this.engine;
    waiter.cancelDelay = clock.schedule(delayMs, () => this.join(waiter));
    waiter.flow.addDelayed(waiter);
    seatIfRoom(waiter, waiter.flow.queuedCosts, clock.now());
  }

  private join(waiter: Waiter): void {
    const { flow } = waiter;
    flow.delayed?.delete(waiter);

    // A call that got its place in the order some time ago may be ahead of all the others.
    const isLast = waiter.order > flow.highestOrder;
    refuseOrSeat(waiter, isLast ? flow.queuedCosts : NO_COSTS, this.engine.clock.now());
    if (waiter.stage === 'done') return;

    flow.enqueue(waiter);
    flow.parkedIn!.wake();
  }

  /** Undoes all that `wait`, `add`, `delay` and `join` have done, and frees the waiter's seats. */
  private remove(waiter: Waiter): void {
    const { flow } = waiter;
    waiter.stopListening?.();
    waiter.cancelDeadline?.();
    waiter.cancelDelay?.();

    if (waiter.stage === 'queued') flow.dequeue(waiter);
    flow.delayed?.delete(waiter);
    waiter.stage = 'done';
    this.waiters.delete(waiter);

    for (const seat of waiter.seats ?? []) seat.line.seats.remove(seat);
    for (const line of flow.lines) {
      line.waiterCount--;
      line.wake();
    }
    this.table.releaseFlow(flow);
  }

  /** Returns a function that cancels the timer. */
  private expireIn(ms: number, waiter: Waiter): () => void {
    return this.engine.clock.schedule(ms, () => this.tasks.add(() => this.expire(waiter)));
  }

  /** The waiter's deadline has passed. But it is not refused while its turn may be coming at this very moment. */
  private expire(waiter: Waiter): void {
    if (waiter.stage === 'done') return;
    const now = this.engine.clock.now();
    const isStuck = waiter.stage === 'queued' && !isAboutToMove(waiter.flow.parkedIn!, now);
    if (isStuck) waiter.refuse(tooLate(waiter, NO_COSTS, now));
    else this.expireIn(OVERDUE_CHECK_MS, waiter);
  }

  private onCorrection(outcome: Outcome): void {
    const line = this.table.lines.get(outcome.operation.id);
    if (line) this.sender.onCorrection(line, outcome);
  }

  /** For a call that the queue has left no time to wait. A refusal must name that cause, and not the limit. */
  private blameQueue(result: WaitResult): WaitResult {
    if (result.type !== 'refused') return result;
    const { demand, decision } = result.refusal;
    // No wait would have helped a cost that can never fit.
    if (decision.reason === 'too-costly') return result;
    return { type: 'refused', refusal: this.noRoom(demand) };
  }

  private noRoom(demand: Demand): WaitRefusal {
    const why = this.closed ? 'the app is closing' : `${this.maxWaiting} calls are waiting in this process`;
    return notAvailable(demand, why, { degraded: this.engine.outage !== undefined });
  }
}

function byId(first: Demand, second: Demand): number {
  return idText(first.id) < idText(second.id) ? -1 : 1;
}
