// The shape of the queue. A *line* is for one limit and key. A *lane* holds the calls that need the same lines, and have
// the same priority and group. It is parked in one of its lines: the one that it waits for.
import type { Id } from '../../core/id.js';
import type { Demand, Outcome, Take } from '../../core/operation.js';
import type { Charge } from '../charge.js';
import type { Ledger } from '../ledger.js';
import type { Refusal } from '../reservation.js';
import { Contest } from './contest.js';
import { Forecast } from './forecast.js';
import { Turns } from './turns.js';

/** One call that waits. */
export interface Waiter {
  readonly lane: Lane;
  /** One for each of the lane's lines. */
  readonly demands: readonly Demand[];
  readonly order: number;
  readonly deadline: number;
  /** It is 'taking' from when its takes are sent until it leaves. */
  stage: 'sleeping' | 'queued' | 'taking' | 'done';
  /** Whether it counts towards `maxQueue`, because it could not go at once. Undefined until that is known. */
  hasToWait: boolean | undefined;
  /** Whether a stall of the process has cost it a turn already. */
  wasStalled: boolean;
  /** The line that it last left for another, how many calls that line had served, and the dispatcher's round. */
  passedUp: { line: Line; served: number; round: number } | undefined;
  previous: Waiter | undefined;
  next: Waiter | undefined;
  readonly onWait: (() => void) | undefined;
  finish(result: Charge[] | WaitRefusal): void;
}

/** Why a call cannot wait. */
export interface WaitRefusal extends Refusal {
  readonly why: string;
}

/** Takes that were sent. If admitted, they are for their owner if it is still there at `turnAt`, or else for another. */
export interface Attempt {
  owner: Waiter;
  readonly takes: readonly Take[];
  outcomes: readonly Outcome[];
  /** Infinity until the store has answered. */
  turnAt: number;
  /** Whether it had to be held after the answer came. */
  isEarly: boolean;
}

export class Line {
  readonly forecast: Forecast;
  readonly contest: Contest;
  /** Every lane that needs this line, and those of them that are parked here. */
  readonly lanes = new Set<Lane>();
  readonly parked = new Turns<Lane>();
  /** The calls of those lanes: all, those that have to wait, and their costs by priority. */
  waiters = 0;
  waiting = 0;
  readonly costs = new Map<number, number>();
  served = 0;
  /** The turns before this time have gone to calls that missed their own in a stall. */
  caughtUpTo = -Infinity;
  /** A call that waits in another line, and for which this line's next turn is kept. */
  keptFor: Waiter | undefined;
  cancelTimer: (() => void) | undefined;

  constructor(
    readonly id: Id,
    ledger: Ledger,
  ) {
    this.forecast = new Forecast(ledger, ledger.clock.now());
    this.contest = new Contest(ledger);
  }

  /** Counts a call in, or with -1 out. */
  count({ priority, cost }: Demand, sign: 1 | -1): void {
    const sum = (this.costs.get(priority) ?? 0) + sign * cost;
    if (sum > 1e-9) this.costs.set(priority, sum);
    else this.costs.delete(priority);
    this.waiters += sign;
  }
}

/** First come, first served. It is a linked list, so that any call can leave it at once. */
export class Lane {
  first: Waiter | undefined;
  private last: Waiter | undefined;
  /** For each line, the cost of the calls in the list. */
  readonly costs: number[];
  /** Oldest first. */
  readonly attempts: Attempt[] = [];
  cancelTimer: (() => void) | undefined;
  /** Its calls at any stage, and the takes that were sent for them. */
  users = 0;
  parkedIn: Line | undefined;
  heapIndex = 0;

  constructor(
    readonly name: string,
    readonly lines: readonly Line[],
    readonly priority: number,
    readonly group: string,
  ) {
    this.costs = lines.map(() => 0);
  }

  get order(): number {
    return this.first!.order;
  }

  /** Whether the store has answered for each of its lines. */
  get isKnown(): boolean {
    return this.lines.every(({ forecast }) => forecast.last);
  }

  /** A new call goes last, and one that comes back goes near the front. `refusedBy` is the line that sent it back. */
  add(waiter: Waiter, refusedBy?: Line): void {
    let next = this.last && this.last.order > waiter.order ? this.first : undefined;
    while (next && next.order < waiter.order) next = next.next;
    const previous = next ? next.previous : this.last;
    this.link(previous, waiter);
    this.link(waiter, next);
    waiter.stage = 'queued';
    waiter.demands.forEach(({ cost }, i) => (this.costs[i] += cost));
    if (this.parkedIn) this.parkedIn.parked.update(this);
    else this.parkIn(refusedBy ?? this.lines.find(({ parked }) => parked.next) ?? this.lines[0]);
  }

  remove(waiter: Waiter): void {
    if (waiter === this.first && !waiter.next) this.parkIn(undefined);
    this.link(waiter.previous, waiter.next);
    waiter.previous = waiter.next = undefined;
    waiter.demands.forEach(({ cost }, i) => (this.costs[i] = this.first ? this.costs[i] - cost : 0));
    this.parkedIn?.parked.update(this);
  }

  parkIn(line: Line | undefined): void {
    this.parkedIn?.parked.remove(this);
    this.parkedIn = line;
    line?.parked.add(this);
  }

  private link(previous: Waiter | undefined, next: Waiter | undefined): void {
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
  }
}
