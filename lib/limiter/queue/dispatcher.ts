import { refuses } from '../../core/apply.js';
import type { Wish } from '../../core/claim.js';
import type { Outcome, Peek, Take } from '../../core/operation.js';
import type { Engine } from '../engine.js';
import type { Chores } from './chores.js';
import { Departures } from './departures.js';
import { keepsTurns, type Lane, type Line, type Waiter } from './line.js';
import { letWait } from './refusals.js';

/** How long before its turn a take may arrive. Without some, each late timer and slow packet would waste rate. */
const LEAD_MS = 15;
/** We send a take this much later than it may arrive, so that jitter does not get it refused. */
const JITTER_MS = 2;
/** Two moves are ordinary: to a call's own limit, and back to a shared one. After a third, it has lost a turn. */
const MOVES_BEFORE_KEEPING = 3;
const LEAST_KEEP_MS = 250;

/** What the dispatcher tells the queue. */
export interface DispatchListener {
  /** Some of this line's calls may be unable to wait. */
  onNews(line: Line): void;
  /** Takes that were sent for this lane have been used or given back. */
  onTakesDone(lane: Lane): void;
  /** No call is parked in this line, and it expects no answer. */
  onIdle(line: Line): void;
}

/** Serves the lines: the next call sends its takes when the forecasts say that they fit. */
export class Dispatcher {
  /** The shortest of late. Undefined before the first answer. */
  private roundTripMs: number | undefined;
  private readonly departures: Departures;

  constructor(
    private readonly engine: Engine,
    private readonly chores: Chores,
    private readonly listener: DispatchListener,
  ) {
    this.departures = new Departures(engine, (lane) => {
      for (const line of lane.lines) this.wake(line);
      listener.onTakesDone(lane);
    });
  }

  wake(line: Line): void {
    this.chores.add(line.chore);
  }

  /** Takes one step. If there may be another, the line is woken again. */
  readonly serve = (line: Line): void => {
    line.cancelTimer?.();
    const now = this.engine.clock.now();
    const waiter = line.next(now);
    if (!waiter) return this.sleep(line, Infinity, now);

    const refusal = letWait(waiter, [], now);
    if (refusal) return waiter.finish(refusal);

    if (keepsTurns(waiter, now)) for (const each of waiter.lane.lines) each.keepFor(waiter, now);
    const slowest = slowestLine(waiter, line, now);
    if (slowest !== line) return this.move(waiter, line, slowest, now);
    const sendAt = sendTime(waiter, line, now);
    if (sendAt > now) return this.sleep(line, sendAt, now);
    const busy = waiter.lane.lines.find((other) => other !== line && hasCallAhead(waiter, other, now));
    if (busy) return this.move(waiter, line, busy, now);
    void this.send(waiter, line, now);
    this.wake(line);
  };

  /** Whether the line's next call has room there, so that the line is about to move. */
  isMoving(line: Line, now: number): boolean {
    return turnIn(line, line.next(now)!, now) <= now;
  }

  /** This process has refunded, released, reset or blocked something. */
  onCorrection(line: Line, outcome: Outcome): void {
    this.note(line, outcome, this.engine.clock.now() - (this.roundTripMs ?? 0));
  }

  /** A call that waits for one limit must not hold up the calls that need only the other. */
  private move(waiter: Waiter, from: Line, to: Line, now: number): void {
    const { lane } = waiter;
    if (to.forecast.last && !keepsTurns(waiter, now)) waiter.moves++;
    if (waiter.moves === MOVES_BEFORE_KEEPING) this.keepTurns(waiter, now);
    lane.parkIn(to);
    this.wake(to);
    this.wake(from);
  }

  /** For as long again as it has waited. So it gets enough time in the end, but cannot hold up the others for good. */
  private keepTurns(waiter: Waiter, now: number): void {
    const waitedMs = now - waiter.arrivedAt;
    waiter.moves = 0;
    waiter.keeps = { since: this.engine.backend.now() - waitedMs, until: now + Math.max(waitedMs, LEAST_KEEP_MS) };
    for (const line of waiter.lane.lines) {
      line.keepFor(waiter, now);
      this.wake(line);
    }
  }

  /** Nothing can be sent before `sendAt`. Meanwhile the line keeps its claim and its forecast up to date. */
  private sleep(line: Line, sendAt: number, now: number): void {
    const keeper = line.keeperBefore(line.parked.next?.first, now);
    const first = keeper ?? line.parked.next?.first;
    let wakeAt = Math.min(sendAt, keeper?.keeps!.until ?? Infinity);
    // An answer that is on its way will wake the line.
    if (line.forecast.asking === 0) {
      if (!first) return this.rest(line);
      const check = line.claimant.checkFor(line.demandOf(first), leadMs(first, now), wishOf(first, line, now), now);
      const checkAt = line.claimant.nextCheckAt(check);
      if (checkAt <= now) void this.check(line, check, now);
      else wakeAt = Math.min(wakeAt, checkAt);
    }
    if (wakeAt < Infinity) line.cancelTimer = this.engine.clock.schedule(wakeAt - now, () => this.wake(line));
  }

  private rest(line: Line): void {
    line.claimant.withdraw();
    this.listener.onIdle(line);
  }

  private async check(line: Line, check: Peek, sentAt: number): Promise<void> {
    line.forecast.onSent(check);
    const [outcome] = await this.engine.apply([check]);
    this.onAnswer(line, check, outcome, sentAt);
  }

  private async send(waiter: Waiter, parkedIn: Line, sentAt: number): Promise<void> {
    const { lane, demands } = waiter;
    const takes = lane.lines.map((line, i) => {
      const wish = wishOf(waiter, line, sentAt);
      const take = line.claimant.takeFor(demands[i], leadMs(waiter, sentAt), wish, sentAt);
      line.forecast.onSent(take);
      return take;
    });
    const giveTurnBack = parkedIn.parked.use(lane);
    const attempt = this.departures.add(waiter, takes);

    // What takes longer than this is a stall. So on a slow link, a process's first calls ask twice.
    const dueAt = sentAt + (this.roundTripMs ?? 0) + 1;
    const outcomes = await this.engine.apply(takes);
    const now = this.engine.clock.now();
    this.roundTripMs = Math.min(now - sentAt, (this.roundTripMs ?? Infinity) + 1);
    for (const [i, line] of lane.lines.entries()) this.onAnswer(line, takes[i], outcomes[i], sentAt);
    if (outcomes.some(refuses)) {
      this.departures.refuse(attempt, parkedIn);
      giveTurnBack();
    } else {
      this.departures.admit(attempt, outcomes, Math.min(dueAt, now));
    }
  }

  private onAnswer(line: Line, request: Take | Peek, outcome: Outcome, sentAt: number): void {
    line.forecast.onAnswered(request);
    line.claimant.onAnswer(request, outcome, sentAt);
    this.note(line, outcome, sentAt);
  }

  private note(line: Line, outcome: Outcome, askedAt: number): void {
    const isNews = line.forecast.note(outcome, askedAt);
    if (isNews) this.listener.onNews(line);
    this.wake(line);
  }
}

function leadMs({ deadline }: Waiter, now: number): number {
  return Math.min(LEAD_MS, Math.max(0, deadline - now));
}

/** When the line has room for the call, behind the call that keeps its turn there. */
function turnIn(line: Line, waiter: Waiter, now: number): number {
  const keeper = line.keeperBefore(waiter, now);
  const keptCost = keeper && keeper !== waiter ? line.demandOf(keeper).cost : 0;
  const earlyMs = Math.max(0, leadMs(waiter, now) - JITTER_MS);
  return line.forecast.expectedAt(line.demandOf(waiter), keptCost, now, earlyMs);
}

function sendTime(waiter: Waiter, line: Line, now: number): number {
  return Math.max(now, turnIn(line, waiter, now), line.forecast.pausedUntil(line.demandOf(waiter)));
}

/** The line that lets the call go last. In a tie, the call stays where it is. */
function slowestLine(waiter: Waiter, parkedIn: Line, now: number): Line {
  let slowest = parkedIn;
  for (const line of waiter.lane.lines) {
    if (line !== slowest && sendTime(waiter, line, now) > sendTime(waiter, slowest, now)) slowest = line;
  }
  return slowest;
}

/** Whether the call, which is parked elsewhere, would pass one that waits in this line. */
function hasCallAhead(waiter: Waiter, line: Line, now: number): boolean {
  const next = line.next(now);
  if (!next) return false;
  if (next.lane.priority !== waiter.lane.priority) return next.lane.priority > waiter.lane.priority;
  return !keepsTurns(waiter, now) && sendTime(next, line, now) > now;
}

/** What the process waits for in this line, if `first` is its next call there. */
function wishOf(first: Waiter, line: Line, now: number): Wish {
  const waiter = line.keeperBefore(first, now) ?? first;
  const { priority, parkedIn } = waiter.lane;
  const { cost } = line.demandOf(waiter);
  const wanted = line.parked.costAt(priority) + (parkedIn === line ? 0 : cost);
  const keptSince = keepsTurns(waiter, now) ? waiter.keeps!.since : Infinity;
  // A call that is not going to wait claims nothing.
  const mayWait = waiter.deadline > now || wanted > cost;
  return { priority, cost, wanted: mayWait ? wanted : 0, keptSince };
}
