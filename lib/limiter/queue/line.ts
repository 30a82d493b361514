// The shape of the queue. A *line* is for one limit and key. A *lane* holds the calls that need the same lines, and have
// the same priority and group. It is parked in one of its lines: the one that it waits for.
import type { Id } from '../../core/id.js';
import type { Demand, Outcome, Take } from '../../core/operation.js';
import type { Charge } from '../charge.js';
import type { Engine } from '../engine.js';
import type { Refusal } from '../reservation.js';
import { Claimant } from './claimant.js';
import { Forecast } from './forecast.js';
import { Heap } from './heap.js';
import { byOrder, Turns } from './turns.js';

/** One call that waits. */
export interface Waiter {
  readonly lane: Lane;
  /** One for each of the lane's lines. */
  readonly demands: readonly Demand[];
  readonly order: number;
  readonly arrivedAt: number;
  deadline: number;
  readonly signal: AbortSignal | undefined;
  /** It is 'sleeping' before it may join its lane, and 'taking' from when its takes are sent until it leaves. */
  stage: 'sleeping' | 'queued' | 'taking' | 'done';
  /** One in each of its lines, once it is known that the call has to wait. */
  seats: Seat[] | undefined;
  /** How often it has been next in one line, and had to move to another. */
  moves: number;
  /** Set when it has moved too often. */
  keeps: Keep | undefined;
  /** Whether a stall of the process has cost it a turn already. */
  wasStalled: boolean;
  heapIndex: number;
  readonly onWait: (() => void) | undefined;
  finish(result: Charge[] | WaitRefusal): void;
}

/** One of the places that `maxQueue` counts. */
export interface Seat {
  readonly waiter: Waiter;
  heapIndex: number;
}

/** A call that needs several busy limits keeps its turn in all of them for a while. Otherwise it might never get all. */
export interface Keep {
  /** When the call came, on the store's clock. Of two such calls the older goes first, in every line and process. */
  readonly since: number;
  readonly until: number;
}

/** Why a call cannot wait. */
export interface WaitRefusal extends Refusal {
  readonly why: string;
}

/** The takes that were sent for one call. */
export interface Attempt {
  owner: Waiter;
  readonly takes: readonly Take[];
  /** Undefined until the store has admitted them. */
  admission: Admission | undefined;
}

export interface Admission {
  readonly outcomes: readonly Outcome[];
  /** When each take's turn comes, and the latest of those times. */
  readonly turns: readonly number[];
  readonly leavesAt: number;
  /** Whether the call could not leave as soon as the answer came. */
  readonly isHeld: boolean;
}

export class Line {
  readonly forecast: Forecast;
  readonly claimant: Claimant;
  /** Every lane that needs this line, and those of them that are parked here. */
  readonly lanes = new Set<Lane>();
  readonly parked = new Turns<Lane>();
  /** How many calls those lanes have. */
  calls = 0;
  /** Of those calls, the ones that have to wait. The first is the one to give up if the queue is full. */
  readonly seats = new Heap<Seat>(byLowestRank);
  /** The turns before this time have gone to calls that missed their own in a stall. */
  caughtUpTo = -Infinity;
  cancelTimer: (() => void) | undefined;
  /** The dispatcher's next step for this line. */
  readonly chore: () => void;
  private keptFor: Waiter | undefined;

  constructor(
    readonly id: Id,
    engine: Engine,
    serve: (line: Line) => void,
  ) {
    this.forecast = new Forecast(engine);
    this.claimant = new Claimant(engine);
    this.chore = () => serve(this);
  }

  /** The next of the calls that are parked here. */
  next(now: number): Waiter | undefined {
    const first = this.parked.next?.first;
    const keeper = this.keeperBefore(first, now);
    return keeper?.lane.parkedIn === this ? keeper : first;
  }

  /** The call that keeps its turn in this line, unless `waiter` has a higher priority. */
  keeperBefore(waiter: Waiter | undefined, now: number): Waiter | undefined {
    const keeper = this.keptFor;
    if (keeper?.stage !== 'queued' || !keepsTurns(keeper, now)) return undefined;
    return waiter && waiter.lane.priority > keeper.lane.priority ? undefined : keeper;
  }

  /** The line keeps its turn for one call only, which is the one with the highest rank. */
  keepFor(waiter: Waiter, now: number): void {
    const keeper = this.keptFor;
    const isTaken = keeper && keeper.stage !== 'done' && keepsTurns(keeper, now) && byRank(keeper, waiter) < 0;
    if (!isTaken) this.keptFor = waiter;
  }

  demandOf({ lane, demands }: Waiter): Demand {
    return demands[lane.lines.indexOf(this)];
  }
}

/** First come, first served. */
export class Lane {
  readonly queued = new Heap<Waiter>(byOrder);
  /** For each line, the cost of the queued calls, and of all that have ever been taken out. */
  readonly costs: number[];
  readonly removedCosts: number[];
  /** The highest `order` that it has had. */
  lastOrder = -1;
  sleepers: Set<Waiter> | undefined;
  /** Oldest first. */
  readonly attempts: Attempt[] = [];
  cancelTimer: (() => void) | undefined;
  /** Its calls at any stage, and its attempts. */
  users = 0;
  parkedIn: Line | undefined;
  heapIndex = 0;
  private parkedIndex = 0;

  constructor(
    readonly name: string,
    readonly lines: readonly Line[],
    readonly priority: number,
    readonly group: string,
  ) {
    this.costs = lines.map(() => 0);
    this.removedCosts = lines.map(() => 0);
  }

  get first(): Waiter | undefined {
    return this.queued.first;
  }

  get order(): number {
    return this.first!.order;
  }

  /** In the line where it is parked. */
  get nextCost(): number {
    return this.first!.demands[this.parkedIndex].cost;
  }

  get totalCost(): number {
    return this.costs[this.parkedIndex];
  }

  /** @param cameFrom For a call that comes back: the line where it was parked. */
  add(waiter: Waiter, cameFrom?: Line): void {
    waiter.stage = 'queued';
    this.lastOrder = Math.max(this.lastOrder, waiter.order);
    this.queued.add(waiter);
    for (const [i, { cost }] of waiter.demands.entries()) this.costs[i] += cost;
    if (this.parkedIn) this.parkedIn.parked.update(this, waiter.demands[this.parkedIndex].cost);
    else this.parkIn(cameFrom ?? this.lines.find(({ parked }) => parked.next) ?? this.lines[0]);
  }

  remove(waiter: Waiter): void {
    const isLast = this.queued.size === 1;
    if (isLast) this.parkIn(undefined);
    this.queued.remove(waiter);
    for (const [i, { cost }] of waiter.demands.entries()) {
      // Fractions can leave a little over.
      this.costs[i] = isLast ? 0 : this.costs[i] - cost;
      this.removedCosts[i] += cost;
    }
    this.parkedIn?.parked.update(this, -waiter.demands[this.parkedIndex].cost);
  }

  parkIn(line: Line | undefined): void {
    this.parkedIn?.parked.remove(this);
    this.parkedIn = line;
    if (!line) return;
    this.parkedIndex = this.lines.indexOf(line);
    line.parked.add(this);
  }
}

export function keepsTurns({ keeps }: Waiter, now: number): boolean {
  return keeps !== undefined && keeps.until > now;
}

/** The higher priority first, and then the earlier call. */
function byRank(a: Waiter, b: Waiter): number {
  return b.lane.priority - a.lane.priority || byOrder(a, b);
}

function byLowestRank(a: Seat, b: Seat): number {
  return byRank(b.waiter, a.waiter);
}
