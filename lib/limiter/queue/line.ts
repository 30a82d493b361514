// The shape of the queue. The three classes point to each other, so they share a file.
//
// - A *waiter* is one call.
// - A *line* is for one limit and key. A call with two limits needs two lines.
// - A *flow* holds the waiters that need the same lines, and have the same priority and group. They go in the order in
//   which they came, so only the first of them competes with other flows.
//
// A flow competes in one of its lines at a time: the one that holds it up. We say that it is *parked* there. So calls
// that need the limits A and B, and wait for B, are not in the way of calls that need only A.
import type { Id } from '../../core/id.js';
import type { Demand } from '../../core/operation.js';
import type { Charge } from '../charge.js';
import type { Engine } from '../engine.js';
import type { Refusal } from '../reservation.js';
import { ClaimKeeper } from './claim-keeper.js';
import { byOrder, FairQueue } from './fair-queue.js';
import { Forecast } from './forecast.js';
import { Heap } from './heap.js';
import type { Task, TaskRunner } from './task-runner.js';

/** How a wait has ended. An admitted call has a charge for each of its demands. */
export type WaitResult =
  | { readonly type: 'admitted'; readonly charges: readonly Charge[] }
  | { readonly type: 'refused'; readonly refusal: WaitRefusal }
  | { readonly type: 'aborted' };

/** Why a call cannot wait. */
export interface WaitRefusal extends Refusal {
  readonly why: string;
}

/**
 * - `new`: it has yet to join its flow. A held request stays so until the turn that its leaky bucket gave it.
 * - `queued`: it is in its flow.
 * - `sent`: its takes are on their way to the store, or are admitted and wait for their turn. It may be queued again.
 * - `done`: it was admitted, refused or aborted.
 */
type Stage = 'new' | 'queued' | 'sent' | 'done';

/** One of the places in a line that `maxQueue` counts. */
export interface Seat {
  readonly waiter: Waiter;
  readonly line: Line;
  heapIndex: number;
}

/** A call that needs several busy limits keeps its turn in all of them for a while. Otherwise it might never get all. */
interface KeptTurn {
  /** When the call came, on the store's clock. Of two such calls the older goes first, in every line and process. */
  readonly since: number;
  readonly until: number;
}

/** A sum of costs for each line. A line that is missing has 0. */
export type Costs = ReadonlyMap<Line, number>;

export const NO_COSTS: Costs = new Map();

export function costIn(costs: Costs, line: Line): number {
  return costs.get(line) ?? 0;
}

/** Adds what the waiter costs in each of its lines. */
export function addCosts(costs: Map<Line, number>, waiter: Waiter): void {
  for (const [line, { cost }] of waiter.demands) costs.set(line, costIn(costs, line) + cost);
}

interface Call {
  readonly flow: Flow;
  /** In the order of the flow's lines. */
  readonly demands: readonly Demand[];
  readonly order: number;
  readonly arrivedAt: number;
  readonly deadline: number;
  readonly onWait: (() => void) | undefined;
  /** Takes the waiter out of the queue, which makes it `done`, and answers the caller. */
  readonly onEnd: (result: WaitResult) => void;
}

/** One call that waits. Its times are on the process's clock. */
export class Waiter {
  readonly flow: Flow;
  /** What it asks of each of its lines. */
  readonly demands = new Map<Line, Demand>();
  /** A call with a lower number came earlier. */
  readonly order: number;
  readonly arrivedAt: number;
  deadline: number;
  readonly onWait: (() => void) | undefined;
  stage: Stage = 'new';
  /** It is set at once. If very many calls are cancelled together, the queue takes a moment to remove them all. */
  isCancelled = false;
  /** One in each of its lines, once it is known that the call has to wait. */
  seats: Seat[] | undefined;
  /** How often it has been next in one line, and had to move to another. */
  moves = 0;
  /** Set when it has moved too often. */
  keptTurn: KeptTurn | undefined;
  /** Whether a stall of the process has cost it a turn already. */
  wasStalled = false;
  heapIndex = 0;
  stopListening: (() => void) | undefined;
  cancelDeadline: (() => void) | undefined;
  cancelDelay: (() => void) | undefined;
  private readonly onEnd: (result: WaitResult) => void;

  constructor(call: Call) {
    this.flow = call.flow;
    this.order = call.order;
    this.arrivedAt = call.arrivedAt;
    this.deadline = call.deadline;
    this.onWait = call.onWait;
    this.onEnd = call.onEnd;
    for (const [i, line] of call.flow.lines.entries()) this.demands.set(line, call.demands[i]);
  }

  get priority(): number {
    return this.flow.priority;
  }

  demandIn(line: Line): Demand {
    return this.demands.get(line)!;
  }

  keepsTurn(now: number): boolean {
    return this.keptTurn !== undefined && this.keptTurn.until > now;
  }

  admit(charges: readonly Charge[]): void {
    this.end({ type: 'admitted', charges });
  }

  refuse(refusal: WaitRefusal): void {
    this.end({ type: 'refused', refusal });
  }

  abort(): void {
    this.end({ type: 'aborted' });
  }

  private end(result: WaitResult): void {
    if (this.stage !== 'done') this.onEnd(result);
  }
}

/** Waiters with the same lines, priority and group. First come, first served. */
export class Flow {
  readonly queued = new Heap<Waiter>(byOrder);
  /** What the queued waiters cost. */
  readonly queuedCosts = new Map<Line, number>();
  /** What all the waiters cost that have ever been dequeued. */
  readonly dequeuedCosts = new Map<Line, number>();
  /** The highest `order` that has ever been queued. */
  highestOrder = -1;
  /** The waiters that will join at a later time. */
  delayed: Set<Waiter> | undefined;
  /** Undefined while no waiter is queued. */
  parkedIn: Line | undefined;
  /** How many waiters and attempts need the flow. The `LineTable` forgets it at 0. */
  users = 0;
  heapIndex = 0;

  constructor(
    readonly name: string,
    readonly lines: readonly Line[],
    readonly priority: number,
    readonly group: string,
  ) {}

  get first(): Waiter | undefined {
    return this.queued.first;
  }

  // The fair queue of the line where the flow is parked reads `order`, `nextCost` and `totalCost`.

  get order(): number {
    return this.first!.order;
  }

  get nextCost(): number {
    return this.first!.demandIn(this.parkedIn!).cost;
  }

  get totalCost(): number {
    return costIn(this.queuedCosts, this.parkedIn!);
  }

  addDelayed(waiter: Waiter): void {
    this.delayed ??= new Set();
    this.delayed.add(waiter);
  }

  /** @param cameFrom For a waiter whose takes were refused: the line where the flow was parked. */
  enqueue(waiter: Waiter, cameFrom?: Line): void {
    waiter.stage = 'queued';
    this.highestOrder = Math.max(this.highestOrder, waiter.order);
    this.queued.add(waiter);
    addCosts(this.queuedCosts, waiter);

    if (this.parkedIn) {
      this.parkedIn.parked.update(this, waiter.demandIn(this.parkedIn).cost);
    } else {
      // This is only a first guess. The dispatcher moves the flow if another line holds it up.
      this.parkIn(cameFrom ?? this.lines.find((line) => line.firstParked) ?? this.lines[0]);
    }
  }

  dequeue(waiter: Waiter): void {
    const isLast = this.queued.size === 1;
    if (isLast) this.parkIn(undefined);
    this.queued.remove(waiter);

    addCosts(this.dequeuedCosts, waiter);
    for (const [line, { cost }] of waiter.demands) {
      // To subtract fractions can leave a little over, so an empty flow starts again from 0.
      this.queuedCosts.set(line, isLast ? 0 : costIn(this.queuedCosts, line) - cost);
    }
    this.parkedIn?.parked.update(this, -waiter.demandIn(this.parkedIn).cost);
  }

  parkIn(line: Line | undefined): void {
    this.parkedIn?.parked.remove(this);
    this.parkedIn = line;
    line?.parked.add(this);
  }
}

/** All that waits for one limit and key in this process. */
export class Line {
  readonly forecast: Forecast;
  readonly claimKeeper: ClaimKeeper;
  /** Every flow that needs this line, wherever it is parked. */
  readonly flows = new Set<Flow>();
  /** How many waiters those flows have, at any stage. */
  waiterCount = 0;
  /** The flows that are parked here. */
  readonly parked = new FairQueue<Flow>();
  /** The seats that are taken. The first is the one to give up if the line is full. */
  readonly seats = new Heap<Seat>(byLowestRank);
  /** The turns before this time have gone to calls that missed their own in a stall. See stalls.ts. */
  caughtUpTo = -Infinity;
  /** Cancels the timer that would wake the line. */
  cancelTimer: (() => void) | undefined;
  /** The last waiter that was allowed to keep its turn here. That may have ended since. */
  private keptFor: Waiter | undefined;
  /** It is always the same function, so a line that is woken twice is served once. */
  private readonly serveTask: Task;

  constructor(
    readonly id: Id,
    engine: Engine,
    private readonly tasks: TaskRunner,
    serve: (line: Line) => void,
  ) {
    this.forecast = new Forecast(engine);
    this.claimKeeper = new ClaimKeeper(engine);
    this.serveTask = () => serve(this);
  }

  /** The waiter that the fair queue would serve next. */
  get firstParked(): Waiter | undefined {
    return this.parked.next?.first;
  }

  /** Has `Dispatcher.serve` look at the line soon. Call it after any change that may let a waiter go. */
  wake(): void {
    this.tasks.add(this.serveTask);
  }

  /** The next of the waiters that are parked here. One that keeps its turn goes before the fair queue's choice. */
  next(now: number): Waiter | undefined {
    const first = this.firstParked;
    const kept = this.keptAheadOf(first, now);
    return kept?.flow.parkedIn === this ? kept : first;
  }

  /** The waiter that keeps its turn in this line, unless `other` has a higher priority. It may be parked elsewhere. */
  keptAheadOf(other: Waiter | undefined, now: number): Waiter | undefined {
    const kept = this.keptFor;
    if (kept?.stage !== 'queued' || !kept.keepsTurn(now)) return undefined;
    if (other && other.priority > kept.priority) return undefined;
    return kept;
  }

  /** A line keeps a turn for one waiter only, which is the one with the highest rank. */
  keepTurnFor(waiter: Waiter, now: number): void {
    const kept = this.keptFor;
    const isStillKept = kept !== undefined && kept.stage !== 'done' && kept.keepsTurn(now);
    if (isStillKept && byRank(kept, waiter) < 0) return;
    this.keptFor = waiter;
  }
}

/** The higher priority first, and then the earlier call. */
function byRank(first: Waiter, second: Waiter): number {
  return second.priority - first.priority || byOrder(first, second);
}

function byLowestRank(first: Seat, second: Seat): number {
  return byRank(second.waiter, first.waiter);
}
