import { unavailable } from '../../core/decision.js';
import { type Id, IdMap, idText } from '../../core/id.js';
import type { Demand, Outcome } from '../../core/operation.js';
import type { Charge } from '../charge.js';
import type { Engine } from '../engine.js';
import { Chores } from './chores.js';
import { Dispatcher } from './dispatcher.js';
import { Lane, Line, type Waiter, type WaitRefusal } from './line.js';
import { onAbort } from './on-abort.js';
import { letWait, seat, tooLate } from './refusals.js';
import { Reviews } from './reviews.js';

const MAX_WAITING = 100_000;
const OVERDUE_CHECK_MS = 10;
/** Node's timers go no further. A longer wait is still rejected if its turn is too late. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface WaitOptions {
  readonly maxWaitMs: number;
  /** At equal priority, groups take turns. */
  readonly group?: string;
  readonly signal?: AbortSignal;
  /** Called once, when it is known that the call has to wait. It is never called for a call that finds room. */
  readonly onWait?: () => void;
  /** The call does not join its lines before this time. */
  readonly notBefore?: number;
  /** From `nextOrder`, for a call that was made some time before it could come here. */
  readonly order?: number;
}

/** Where calls wait for their limits: it lets them in, and takes out those that are cancelled or cannot be served. */
export class Queue {
  /** While it is, a call is served only if it need not wait. */
  closed = false;
  private readonly lines = new IdMap<Line>();
  private readonly lanes = new Map<string, Lane>();
  private readonly waiters = new Set<Waiter>();
  private readonly chores = new Chores();
  private readonly dispatcher: Dispatcher;
  private readonly reviews: Reviews;
  private arrivals = 0;

  constructor(
    private readonly engine: Engine,
    private readonly maxWaiting: number = MAX_WAITING,
  ) {
    this.reviews = new Reviews(this.lines, this.chores, engine.clock);
    this.dispatcher = new Dispatcher(engine, this.chores, {
      onNews: (line) => this.reviews.add(line),
      onTakesDone: (lane) => this.release(lane),
      onIdle: (line) => this.forget(line),
    });
    engine.onCorrection = (outcome) => this.onCorrection(outcome);
    engine.overrides.changes.subscribe((target) => this.onOverride(target));
  }

  /** How many calls wait for this limit and key. */
  waiting(id: Id): number {
    return this.lines.get(id)?.calls ?? 0;
  }

  /** The place in the order of a call that is made now. */
  nextOrder(): number {
    return this.arrivals++;
  }

  /** Gives a charge for each demand once all of them fit, or why they will not. Rejects only with the signal's reason. */
  wait(given: readonly Demand[], options: WaitOptions): Promise<Charge[] | WaitRefusal> {
    const { clock } = this.engine;
    const { signal, group = '', notBefore = -Infinity } = options;
    const now = clock.now();
    const hasRoom = !this.closed && this.waiters.size < this.maxWaiting;
    const maxWaitMs = hasRoom ? options.maxWaitMs : 0;
    if (signal?.aborted) return Promise.reject(signal.reason);
    if (!hasRoom && notBefore > now) return Promise.resolve(this.noRoom(given[0]));

    const demands = given.toSorted((a, b) => (idText(a.id) < idText(b.id) ? -1 : 1));
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        stopListening?.();
        cancelDeadline?.();
        cancelSleep?.();
        this.remove(waiter);
      };
      const isByLimit = ({ decision }: WaitRefusal): boolean =>
        (hasRoom && !this.closed) || decision.reason === 'too-costly';
      const finish = (result: Charge[] | WaitRefusal): void => {
        if (waiter.stage === 'done') return;
        leave();
        if (Array.isArray(result)) resolve(given.map((demand) => result[demands.indexOf(demand)]));
        else resolve(isByLimit(result) ? result : this.noRoom(result.demand));
      };
      const abort = (): void => {
        if (waiter.stage === 'done') return;
        leave();
        reject(signal!.reason);
      };
      const waiter: Waiter = {
        lane: this.laneFor(demands, group),
        demands,
        order: options.order ?? this.nextOrder(),
        arrivedAt: now,
        deadline: now + maxWaitMs,
        signal,
        stage: 'sleeping',
        seats: undefined,
        moves: 0,
        keeps: undefined,
        wasStalled: false,
        heapIndex: 0,
        onWait: options.onWait,
        finish,
      };
      const stopListening = signal && onAbort(signal, () => this.chores.run(abort));
      const cancelDeadline = maxWaitMs < LONGEST_TIMER_MS ? this.expireIn(maxWaitMs, waiter) : undefined;
      const cancelSleep = notBefore > now ? clock.schedule(notBefore - now, () => this.join(waiter)) : undefined;
      this.add(waiter);
      if (notBefore > now) this.sleep(waiter);
      else this.join(waiter);
    });
  }

  /** Rejects the calls that have to wait. A call that is still being checked is served if it finds room. */
  close(): void {
    this.closed = true;
    const now = this.engine.clock.now();
    for (const waiter of [...this.waiters]) {
      waiter.deadline = now;
      if (waiter.seats) waiter.finish(this.noRoom(waiter.demands[0]));
      else this.expireIn(0, waiter);
    }
  }

  reopen(): void {
    this.closed = false;
  }

  private add(waiter: Waiter): void {
    this.waiters.add(waiter);
    waiter.lane.users++;
    for (const line of waiter.lane.lines) line.calls++;
  }

  private sleep(waiter: Waiter): void {
    const { lane } = waiter;
    lane.sleepers ??= new Set();
    lane.sleepers.add(waiter);
    const refusal = seat(waiter, lane.costs, this.engine.clock.now());
    if (refusal) waiter.finish(refusal);
  }

  private join(waiter: Waiter): void {
    const { lane } = waiter;
    const now = this.engine.clock.now();
    lane.sleepers?.delete(waiter);
    // A call that comes late for its place in the order may be ahead of all the others.
    const costsAhead = waiter.order > lane.lastOrder ? lane.costs : [];
    const refusal = letWait(waiter, costsAhead, now);
    if (refusal) return waiter.finish(refusal);
    lane.add(waiter);
    this.dispatcher.wake(lane.parkedIn!);
  }

  private remove(waiter: Waiter): void {
    const { lane, seats } = waiter;
    if (waiter.stage === 'queued') lane.remove(waiter);
    lane.sleepers?.delete(waiter);
    waiter.stage = 'done';
    this.waiters.delete(waiter);
    for (const [i, line] of lane.lines.entries()) {
      line.calls--;
      if (seats) line.seats.remove(seats[i]);
      this.dispatcher.wake(line);
    }
    this.release(lane);
  }

  private expireIn(ms: number, waiter: Waiter): () => void {
    return this.engine.clock.schedule(ms, () => this.chores.add(() => this.expire(waiter)));
  }

  /** A call is not rejected while its turn may be coming at this very moment. */
  private expire(waiter: Waiter): void {
    const { stage, lane } = waiter;
    if (stage === 'done') return;
    const now = this.engine.clock.now();
    const isStuck = stage === 'queued' && !this.dispatcher.isMoving(lane.parkedIn!, now);
    if (isStuck) waiter.finish(tooLate(waiter, [], now));
    else this.expireIn(OVERDUE_CHECK_MS, waiter);
  }

  private onCorrection(outcome: Outcome): void {
    const line = this.lines.get(outcome.operation.id);
    if (line) this.dispatcher.onCorrection(line, outcome);
  }

  /** @param target An id, or for all its keys, the tag of a limit. */
  private onOverride(target: Id | string): void {
    const isForAllKeys = typeof target === 'string';
    for (const limit of this.lines.tagsUnder(isForAllKeys ? target : target.limit)) {
      const subject = isForAllKeys ? limit : this.lines.get({ limit, caller: target.caller });
      if (subject) this.reviews.add(subject);
    }
  }

  private laneFor(demands: readonly Demand[], group: string): Lane {
    const { priority } = demands[0];
    const name = JSON.stringify([priority, group, demands.map(({ id }) => idText(id))]);
    const known = this.lanes.get(name);
    if (known) return known;
    const lines = demands.map(({ id }) => this.lines.get(id) ?? new Line(id, this.engine, this.dispatcher.serve));
    const lane = new Lane(name, lines, priority, group);
    this.lanes.set(name, lane);
    for (const line of lines) {
      line.lanes.add(lane);
      this.lines.set(line.id, line);
    }
    return lane;
  }

  /** Forgets the lane once nothing uses it. */
  private release(lane: Lane): void {
    lane.users--;
    if (lane.users > 0) return;
    this.lanes.delete(lane.name);
    for (const line of lane.lines) line.lanes.delete(lane);
  }

  private forget(line: Line): void {
    if (line.lanes.size === 0 && this.lines.get(line.id) === line) this.lines.delete(line.id);
  }

  private noRoom(demand: Demand): WaitRefusal {
    const why = this.closed ? 'the app is closing' : `${this.maxWaiting} calls are waiting in this process`;
    return { demand, decision: unavailable(demand.rule, { degraded: this.engine.outage !== undefined }), why };
  }
}
