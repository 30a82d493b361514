import { unavailable } from '../../core/decision.js';
import { type Id, IdMap, idText } from '../../core/id.js';
import type { Demand, Outcome } from '../../core/operation.js';
import type { Charge } from '../charge.js';
import type { Ledger } from '../ledger.js';
import { Dispatcher } from './dispatcher.js';
import { Lane, Line, type Waiter, type WaitRefusal } from './line.js';
import { onAbort } from './on-abort.js';
import { countAsWaiting, refusalFor, tooLate } from './refusals.js';

const MAX_WAITING = 100_000;
const OVERDUE_CHECK_MS = 10;
/** Node's timers go no further. A longer wait is still rejected if its turn is too late. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface WaitOptions {
  readonly maxWaitMs: number;
  /** At equal priority, groups take turns. */
  readonly group?: string;
  readonly signal?: AbortSignal;
  /** Called once, when it is known that the call has to wait. It is never called for a call that finds room. */
  readonly onWait?: () => void;
  /** The call does not join its lines before this time. */
  readonly notBefore?: number;
}

/** Where calls wait for their limits: it lets them in, and takes out those that are cancelled or cannot be served. */
export class Queue {
  /** While it is, a call is served only if it need not wait. */
  closed = false;
  private readonly lines = new IdMap<Line>();
  private readonly lanes = new Map<string, Lane>();
  private readonly waiters = new Set<Waiter>();
  private readonly dispatcher: Dispatcher;
  private arrivals = 0;

  constructor(
    private readonly ledger: Ledger,
    private readonly maxWaiting: number = MAX_WAITING,
  ) {
    this.dispatcher = new Dispatcher(ledger, {
      onNews: (lane) => this.review(lane),
      onTakesDone: (lane) => this.release(lane),
    });
    ledger.onCorrection = (outcome) => this.onCorrection(outcome);
    ledger.overrides.copy.changes.subscribe(() => this.lanes.forEach((lane) => this.review(lane)));
  }

  /** How many calls wait for this limit and key. */
  waiting(id: Id): number {
    return this.lines.get(id)?.waiters ?? 0;
  }

  /** Gives a charge for each demand once all of them fit, or why they will not. Rejects only with the signal's reason. */
  wait(given: readonly Demand[], options: WaitOptions): Promise<Charge[] | WaitRefusal> {
    const { clock } = this.ledger;
    const { signal, group = '', notBefore = -Infinity } = options;
    const now = clock.now();
    const hasRoom = !this.closed && this.waiters.size < this.maxWaiting;
    const deadline = now + (hasRoom ? options.maxWaitMs : 0);
    if (signal?.aborted) return Promise.reject(signal.reason);
    if (!hasRoom && notBefore > now) return Promise.resolve(this.noRoom(given[0]));

    const demands = given.toSorted((a, b) => (idText(a.id) < idText(b.id) ? -1 : 1));
    const lane = this.laneFor(demands, group);
    return new Promise((resolve, reject) => {
      const leave = (): boolean => {
        for (const stop of stops) stop?.();
        return this.remove(waiter);
      };
      const finish = (result: Charge[] | WaitRefusal): void => {
        if (!leave()) return;
        if (Array.isArray(result)) resolve(given.map((demand) => result[demands.indexOf(demand)]));
        else resolve(hasRoom || result.decision.reason === 'too-costly' ? result : this.noRoom(result.demand));
      };
      const waiter: Waiter = {
        lane,
        demands,
        order: this.arrivals++,
        deadline,
        finish,
        onWait: options.onWait,
        stage: 'sleeping',
        hasToWait: undefined,
        wasStalled: false,
        passedUp: undefined,
        previous: undefined,
        next: undefined,
      };
      const stops = [
        signal && onAbort(signal, () => leave() && reject(signal.reason)),
        deadline - now < LONGEST_TIMER_MS
          ? clock.schedule(deadline - now, () => void this.onDeadline(waiter))
          : undefined,
        notBefore > now ? clock.schedule(notBefore - now, () => this.join(waiter)) : undefined,
      ];
      this.waiters.add(waiter);
      lane.users++;
      lane.lines.forEach((line, i) => line.count(demands[i], 1));
      if (notBefore <= now) return this.join(waiter);
      const refusal = countAsWaiting(waiter, lane.costs, now);
      if (refusal) finish(refusal);
    });
  }

  /** Rejects every waiter. */
  close(): void {
    this.closed = true;
    for (const waiter of [...this.waiters]) waiter.finish(this.noRoom(waiter.demands[0]));
  }

  reopen(): void {
    this.closed = false;
  }

  private join(waiter: Waiter): void {
    const { lane } = waiter;
    const refusal = lane.isKnown && refusalFor(waiter, lane.costs, this.ledger.clock.now());
    if (refusal) return waiter.finish(refusal);
    lane.add(waiter);
    this.dispatcher.wake(lane.parkedIn!);
  }

  /** Returns false if it had gone already. */
  private remove(waiter: Waiter): boolean {
    const { lane, demands, stage } = waiter;
    if (stage === 'done') return false;
    if (stage === 'queued') lane.remove(waiter);
    waiter.stage = 'done';
    this.waiters.delete(waiter);
    lane.lines.forEach((line, i) => {
      line.count(demands[i], -1);
      if (waiter.hasToWait) line.waiting--;
      if (line.keptFor === waiter) line.keptFor = undefined;
      this.dispatcher.wake(line);
    });
    this.release(lane);
    return true;
  }

  /** A call is not rejected while an answer from the store may yet admit it. */
  private async onDeadline(waiter: Waiter): Promise<void> {
    // Its turn may have come at the same moment, so the dispatcher goes first.
    for (const line of waiter.lane.lines) this.dispatcher.wake(line);
    await Promise.resolve();
    const { stage, lane } = waiter;
    const { clock } = this.ledger;
    if (stage === 'queued' && lane.isKnown) waiter.finish(tooLate(waiter, [], clock.now()));
    else if (stage !== 'done') clock.schedule(OVERDUE_CHECK_MS, () => void this.onDeadline(waiter));
  }

  /** Rejects the calls of a lane that can no longer be served in time. */
  private review(lane: Lane): void {
    const [now, ahead] = [this.ledger.clock.now(), lane.costs.map(() => 0)];
    for (let waiter = lane.isKnown ? lane.first : undefined, next; waiter; waiter = next) {
      next = waiter.next;
      const refusal = refusalFor(waiter, ahead, now);
      if (refusal) waiter.finish(refusal);
      else waiter.demands.forEach(({ cost }, i) => (ahead[i] += cost));
    }
    if (lane.parkedIn) this.dispatcher.wake(lane.parkedIn);
  }

  /** This process has refunded, released, reset or blocked something. */
  private onCorrection(outcome: Outcome): void {
    const line = this.lines.get(outcome.operation.id);
    if (!line) return;
    const state = { ...outcome.state, level: Math.max(0, outcome.state.level - line.contest.bookedCost) };
    const isNews = !line.forecast.last || outcome.operation.type === 'block';
    line.forecast.note({ ...outcome, state }, this.ledger.clock.now() - this.dispatcher.roundTripMs);
    if (isNews) for (const lane of [...line.lanes]) this.review(lane);
    if (outcome.operation.type === 'block' && outcome.operation.rule.enforced)
      this.refuseSleepers(line, this.ledger.clock.now() + state.blockedMs);
    this.dispatcher.wake(line);
  }

  /** Those that are not in their lines yet need not sleep on if a block outlasts their wait. */
  private refuseSleepers(line: Line, blockedUntil: number): void {
    for (const waiter of this.waiters) {
      const { stage, deadline, lane } = waiter;
      if (stage !== 'sleeping' || deadline >= blockedUntil || !lane.lines.includes(line)) continue;
      waiter.finish(tooLate(waiter, lane.costs, this.ledger.clock.now()));
    }
  }

  private laneFor(demands: readonly Demand[], group: string): Lane {
    const { priority } = demands[0];
    const name = JSON.stringify([priority, group, demands.map(({ id }) => idText(id))]);
    let lane = this.lanes.get(name);
    if (lane) return lane;
    const lines = demands.map(({ id }) => this.lines.get(id) ?? new Line(id, this.ledger));
    this.lanes.set(name, (lane = new Lane(name, lines, priority, group)));
    for (const line of lines) {
      line.lanes.add(lane);
      this.lines.set(line.id, line);
    }
    return lane;
  }

  /** Forgets the lane, and its lines, once nothing uses them. */
  private release(lane: Lane): void {
    if (--lane.users > 0) return;
    this.lanes.delete(lane.name);
    for (const line of lane.lines) {
      line.lanes.delete(lane);
      if (line.lanes.size === 0) this.lines.delete(line.id);
    }
  }

  private noRoom(demand: Demand): WaitRefusal {
    const why = this.closed ? 'the app is closing' : `${this.maxWaiting} calls are waiting in this process`;
    return { demand, decision: unavailable(demand.rule, this.ledger.outage !== undefined), why };
  }
}
