import { Latency } from './latency.js';
import { Traffic } from './traffic.js';

/**
 * A straggler is a request that takes this many times as long as a later one, and so is in no queue with it.
 * It is a long poll, or it hangs.
 */
const STRAGGLER_FACTOR = 4;
/** A route that takes longer than this is a stream or a long poll, which holds no connection. */
const STREAM_MS = 10_000;
/** A surge has at least this many times the usual requests. */
const SURGE_FACTOR = 1.25;
/** A surge has this many standard deviations on top. Chance gives that less than once in 700 times. */
const SURGE_DEVIATIONS = 3;
/** A route has stalled if this many of its requests are overdue, and none is answered. Fewer may just be slow. */
const STALLED_REQUESTS = 4;

/** One request, from when it arrives until it has ended. */
export interface Ticket {
  readonly route: RouteWatch;
  readonly priority: number;
  state: 'waiting' | 'running' | 'ended';
  /** When the request began to wait, or to run. */
  since: number;
  /** How many turns it waits for in the app's limits. A GraphQL operation may wait for one in each field. */
  awaitedTurns: number;
  /** How many requests of its route were running when it began to run, itself included. */
  runningAtStart: number;
  /** How many requests its route usually started in a millisecond then. */
  usualRateAtStart: number;
  /** How much of the past that rate was measured over. */
  historyMsAtStart: number;
  /** Whether its route then ran no more than its cap, or had no cap. */
  startedUnderCap: boolean;
  /** It is called when a request that waits is admitted or shed. */
  onVerdict: ((isAdmitted: boolean) => void) | undefined;
}

/** What we know of one route: the requests that it runs, and how long they take. */
export class RouteWatch {
  readonly latency = new Latency();
  readonly traffic = new Traffic();
  answered = 0;
  firstAnsweredAt = Infinity;
  answeredAt = -Infinity;
  /** When the request with the latest answer began. */
  lastAnsweredStartedAt = -Infinity;
  /** What `findStall` gave at the last review. */
  stalledAt: number | undefined;
  /** The running requests, oldest first, and without stragglers. */
  private readonly tickets = new Set<Ticket>();
  private readonly countByPriority = new Map<number, number>();

  constructor(readonly name: string) {}

  get running(): number {
    return this.tickets.size;
  }

  get oldest(): Ticket | undefined {
    return this.tickets.values().next().value;
  }

  /** Of the running requests. It is infinite while nothing runs. */
  get lowestPriority(): number {
    return Math.min(...this.countByPriority.keys());
  }

  /** How many connections the route's requests would keep busy with no queue, by Little's law. */
  load(now: number): number {
    return this.isStream(now) ? 0 : this.traffic.recentRate * this.serviceMs(now);
  }

  /** How long one request takes with no queue. Before the first answers, the oldest request gives a lower bound. */
  serviceMs(now: number): number {
    const { usualMs, isKnown } = this.latency;
    if (isKnown) return usualMs;
    const { oldest } = this;
    return Math.max(usualMs, oldest ? now - oldest.since : 0);
  }

  isStream(now: number): boolean {
    return this.serviceMs(now) > STREAM_MS;
  }

  /** Whether the route runs more requests than would usually have come since the oldest of them began. */
  hasSurged(now: number): boolean {
    const { oldest } = this;
    if (!oldest) return false;
    const ageMs = now - oldest.since;
    const expected = oldest.usualRateAtStart * ageMs + 1;
    // Requests that come at random have a Poisson distribution, whose variance is its mean.
    // The usual rate is a count of such requests too, so a short history adds a variance of its own.
    const variance = expected * (1 + ageMs / oldest.historyMsAtStart);
    return this.running > SURGE_FACTOR * expected + SURGE_DEVIATIONS * Math.sqrt(variance);
  }

  /** If the route has stalled, gives the start time of the last overdue request that it takes to show that. */
  findStall(now: number, lagMs: number): number | undefined {
    const overdueBefore = now - this.latency.slowMs - lagMs;
    const hasRecentAnswer = this.answeredAt > overdueBefore;
    if (this.running < STALLED_REQUESTS || !this.latency.isKnown || hasRecentAnswer) return undefined;

    let overdue = 0;
    for (const { since } of this.tickets) {
      if (since > overdueBefore) break;
      overdue++;
      if (overdue === STALLED_REQUESTS) return since;
    }
    return undefined;
  }

  runningBelow(priority: number): number {
    let sum = 0;
    for (const [otherPriority, count] of this.countByPriority) {
      if (otherPriority < priority) sum += count;
    }
    return sum;
  }

  add(ticket: Ticket): void {
    ticket.usualRateAtStart = this.traffic.usualRate;
    ticket.historyMsAtStart = this.traffic.historyMs;
    this.tickets.add(ticket);
    this.countByPriority.set(ticket.priority, this.runningAt(ticket.priority) + 1);
    ticket.runningAtStart = this.running;
  }

  remove(ticket: Ticket): void {
    if (!this.tickets.delete(ticket)) return;
    const left = this.runningAt(ticket.priority) - 1;
    if (left > 0) this.countByPriority.set(ticket.priority, left);
    else this.countByPriority.delete(ticket.priority);
  }

  noteAnswer(ticket: Ticket, now: number): void {
    this.answered++;
    this.firstAnsweredAt = Math.min(this.firstAnsweredAt, now);
    this.answeredAt = now;
    this.lastAnsweredStartedAt = ticket.since;
  }

  /** Stops counting the requests that an answer with this latency has overtaken by far. */
  dropStragglers(latencyMs: number, now: number): void {
    const longestMs = STRAGGLER_FACTOR * Math.max(latencyMs, this.latency.usualMs);
    for (const ticket of this.tickets) {
      if (now - ticket.since < longestMs) return;
      this.remove(ticket);
    }
  }

  /** Whether all that the route still runs may be stragglers. Only another answer can show that. */
  mayOnlyRunStragglers(now: number): boolean {
    const longestMs = STRAGGLER_FACTOR * Math.max(this.latency.slowMs, this.serviceMs(now));
    return now - this.traffic.lastStartAt > longestMs;
  }

  private runningAt(priority: number): number {
    return this.countByPriority.get(priority) ?? 0;
  }
}
