import { refuses } from '../../core/apply.js';
import type { Demand } from '../../core/operation.js';
import type { Ledger } from '../ledger.js';
import { Departures } from './departures.js';
import type { Lane, Line, Waiter } from './line.js';
import { refusalFor } from './refusals.js';

/** We send a take this much later than it may arrive, so that jitter does not get it refused. */
const JITTER_MS = 2;
/** While a line's turn is kept for a call in another line, we look this often whether that call is still next. */
const KEPT_MS = 100;
/** A longer round trip does not make us ask earlier, so that a block still stops the waiters within 100 ms. */
const LONGEST_ROUND_TRIP_MS = 40;

/** What the dispatcher tells the queue. */
export interface DispatchListener {
  /** A lane's lines have all been heard of, or one is blocked. Some of its calls may be unable to wait. */
  onNews(lane: Lane): void;
  /** Takes that were sent for this lane have been used or given back. */
  onTakesDone(lane: Lane): void;
}

/** Serves the lines: the next call sends its takes when the forecasts say that they fit. */
export class Dispatcher {
  /** The shortest of late. */
  roundTripMs = 0;
  private hasTimedTrip = false;
  private rounds = 0;
  private readonly due = new Set<Line>();
  private readonly departures: Departures;

  constructor(
    private readonly ledger: Ledger,
    private readonly listener: DispatchListener,
  ) {
    this.departures = new Departures(ledger, (lane) => {
      for (const line of lane.lines) this.wake(line);
      listener.onTakesDone(lane);
    });
  }

  /** In a microtask, so that calls made together are first put in order. */
  wake(line: Line): void {
    if (this.due.size === 0) void Promise.resolve().then(() => this.serveDueLines());
    this.due.add(line);
  }

  private serveDueLines(): void {
    this.rounds++;
    for (const line of this.due) {
      this.due.delete(line);
      this.serve(line);
    }
  }

  private serve(line: Line): void {
    line.cancelTimer?.();
    const now = this.ledger.clock.now();
    for (let lane = line.parked.next; lane; lane = line.parked.next) {
      const waiter = lane.first!;
      const refusal = lane.isKnown && refusalFor(waiter, [], now);
      if (refusal) {
        waiter.finish(refusal);
        continue;
      }
      const times = lane.lines.map((other) => Math.max(now, this.sendAt(waiter, other, line, now)));
      const [own, latest] = [times[lane.lines.indexOf(line)], Math.max(...times)];
      if (latest === now) void this.send(waiter, line, now);
      else if (own < latest && (own === now || latest < Infinity))
        this.move(waiter, line, lane.lines[times.indexOf(latest)]);
      else return this.sleep(line, waiter, own - now);
    }
    if (line.forecast.asking === 0) line.contest.withdraw();
  }

  /** When `line` lets the waiter go. If the waiter is parked elsewhere, it must not pass those who wait there. */
  private sendAt(waiter: Waiter, line: Line, parkedIn: Line, now: number): number {
    const { keptFor } = line;
    const rival = line === parkedIn ? undefined : line.parked.next?.first;
    if (keptFor && isNext(keptFor) && outranks(keptFor, waiter)) return now + KEPT_MS;
    if (rival && rival.lane.priority > waiter.lane.priority) return Infinity;
    const timeFor = (who: Waiter): number => {
      const demand = who.demands[who.lane.lines.indexOf(line)];
      return line.forecast.sendAt(
        demand,
        this.withinMs(who, demand, line, now) - JITTER_MS,
        now,
        line.contest.bookedCost > 0,
      );
    };
    // Only once in a round. A call that would be first in two lines would otherwise move between them for ever.
    const yields = rival?.lane.priority === waiter.lane.priority && waiter.passedUp?.round !== this.rounds;
    return yields ? Math.max(timeFor(waiter), timeFor(rival)) : timeFor(waiter);
  }

  private withinMs({ deadline }: Waiter, demand: Demand, { contest }: Line, now: number): number {
    const leadMs = contest.leadMs(demand) + 2 * Math.min(this.roundTripMs, LONGEST_ROUND_TRIP_MS);
    return Math.min(leadMs, Math.max(0, deadline - now));
  }

  /** A call that waits for one limit must not hold up the calls that need only the other. */
  private move(waiter: Waiter, from: Line, to: Line): void {
    // Unless it goes back and forth: it gave up its turn in `to`, and others have used that. It would never get both.
    if (waiter.passedUp?.line === to && to.served > waiter.passedUp.served) from.keptFor = waiter;
    waiter.passedUp = { line: from, served: from.served, round: this.rounds };
    waiter.lane.parkIn(to);
    this.wake(to);
  }

  private sleep(line: Line, { lane, demands }: Waiter, ms: number): void {
    if (ms === Infinity) return;
    if (line.forecast.asking === 0) line.contest.bookIfStarved(demands[lane.lines.indexOf(line)]);
    line.cancelTimer = this.ledger.clock.schedule(ms, () => this.wake(line));
  }

  private async send(waiter: Waiter, parkedIn: Line, sentAt: number): Promise<void> {
    const { lane, demands } = waiter;
    const { lines } = lane;
    const wasKnown = lane.isKnown;
    const wasExpected = lines.map(
      ({ forecast }, i) => wasKnown && forecast.turnAt(demands[i], 0, sentAt, 2 * LONGEST_ROUND_TRIP_MS) <= sentAt,
    );
    const takes = lines.map((line, i) => {
      line.contest.cancelBooking();
      const take = line.contest.takeFor(
        demands[i],
        this.withinMs(waiter, demands[i], line, sentAt),
        line.forecast.asking === 0,
      );
      line.forecast.onSent(take);
      return take;
    });
    const giveTurnBack = parkedIn.parked.use(lane);
    lane.remove(waiter);
    const attempt = this.departures.add(waiter, takes);

    // What takes longer than this is a stall. So on a slow link, a process's first calls ask twice.
    const dueAt = sentAt + this.roundTripMs + 1;
    const outcomes = await this.ledger.apply(takes);
    const now = this.ledger.clock.now();
    this.roundTripMs = Math.min(now - sentAt, this.hasTimedTrip ? this.roundTripMs + 1 : Infinity);
    this.hasTimedTrip = true;
    const isRefused = outcomes.some(refuses);
    const news = lines.filter(
      ({ forecast: { last } }, i) => !last || (!last.state.blockedMs && outcomes[i].state.blockedMs),
    );
    lines.forEach((line, i) => {
      line.forecast.onAnswer(takes[i], outcomes[i], sentAt, now);
      line.contest.onAnswer(takes[i], outcomes[i], wasExpected[i]);
      if (!isRefused) line.served++;
      this.wake(line);
    });
    if (isRefused) {
      this.departures.refuse(attempt, outcomes);
      giveTurnBack();
    } else {
      this.departures.admit(attempt, outcomes, Math.min(dueAt, now));
    }
    for (const each of new Set(news.flatMap(({ lanes }) => [...lanes]))) this.listener.onNews(each);
  }
}

function isNext(waiter: Waiter): boolean {
  return waiter.lane.parkedIn?.parked.next?.first === waiter;
}

function outranks(a: Waiter, b: Waiter): boolean {
  return a.lane.priority === b.lane.priority ? a.order < b.order : a.lane.priority > b.lane.priority;
}
