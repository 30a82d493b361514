import type { RouteWatch, Ticket } from './route-watch.js';

/** A request that has waited this long is late, and lets newer ones go first. Otherwise every answer would be late. */
const LATE_MS = 300;
/** How long a request may wait while its group is shedding anyway. A longer wait would only delay its refusal. */
const WAIT_WHILE_SHEDDING_MS = 50;
/** The same for the CPU, which has room again in every turn, and pays for each request that waits. */
const CPU_WAIT_WHILE_SHEDDING_MS = 20;
/** A group stops shedding once it has shed nothing for this long, plus the time that its requests usually take. */
const SHEDDING_ENDS_AFTER_MS = 1000;
/** Each request that waits costs a new connection. From this many, that slows the process, so we look ahead. */
const LARGE_GROUP = 500;
/** If this many clients have given up, the others are about to, and a quick refusal serves them better. */
const MOST_GIVEN_UP = 50;

/** What a request waits for: the CPU, or the dependency behind a route. */
export type Resource = 'cpu' | RouteWatch;

/** A time in which a group is never empty. */
interface BusyPeriod {
  readonly since: number;
  /** How many answers the group's route had given before. */
  readonly answeredBefore: number;
  admitted: number;
  givenUp: number;
}

/** The requests of one priority that wait for the same resource. The group tells a burst from an overload. */
export class WaitingGroup {
  // In both sets, the oldest request comes first.
  private readonly fresh = new Set<Ticket>();
  private readonly late = new Set<Ticket>();
  private period: BusyPeriod = { since: 0, answeredBefore: 0, admitted: 0, givenUp: 0 };
  /** When the oldest late request came. Clients that give up do not move this time, or they would hide an overload. */
  private behindSince = Infinity;
  /** Whether the group has caught up with new requests. The oldest then goes first again, so that none is left behind. */
  private isDraining = false;
  private shedAt = -Infinity;

  constructor(
    readonly resource: Resource,
    readonly priority: number,
    private readonly maxWaitMs: number,
  ) {}

  get size(): number {
    return this.fresh.size + this.late.size;
  }

  get next(): Ticket | undefined {
    if (this.isDraining) return this.oldest;
    return firstOf(this.fresh) ?? firstOf(this.late);
  }

  get oldest(): Ticket | undefined {
    return firstOf(this.late) ?? firstOf(this.fresh);
  }

  /** @param lagMs How much of a latency the event loop itself may cause. */
  isShedding(now: number, lagMs: number): boolean {
    const usualMs = this.resource === 'cpu' ? lagMs : this.resource.latency.usualMs;
    return now - this.shedAt < SHEDDING_ENDS_AFTER_MS + usualMs;
  }

  add(ticket: Ticket): void {
    if (this.size === 0) {
      const answeredBefore = this.resource === 'cpu' ? 0 : this.resource.answered;
      this.period = { since: ticket.since, answeredBefore, admitted: 0, givenUp: 0 };
    }
    this.fresh.add(ticket);
  }

  removeAdmitted(ticket: Ticket): void {
    this.period.admitted++;
    if (this.fresh.delete(ticket)) return;

    this.late.delete(ticket);
    this.isDraining = this.late.size > 0;
    this.behindSince = firstOf(this.late)?.since ?? Infinity;
  }

  removeUnserved(ticket: Ticket): void {
    if (this.fresh.delete(ticket)) return;

    this.late.delete(ticket);
    this.period.givenUp++;
    if (this.late.size > 0) return;
    this.isDraining = false;
    this.behindSince = Infinity;
  }

  /** Gives the requests to shed: none while this may be a burst, and else all that are late. */
  collectOverdue(now: number, lagMs: number): Ticket[] {
    const isShedding = this.isShedding(now, lagMs);
    const lateMs = isShedding ? this.waitWhileSheddingMs : LATE_MS;
    this.markLate(now - Math.min(this.maxWaitMs, lateMs));
    if (this.late.size === 0) return [];
    if (!isShedding && this.mayBeBurst(now)) return [];

    this.shedAt = now;
    return [...this.late];
  }

  private get waitWhileSheddingMs(): number {
    return this.resource === 'cpu' ? CPU_WAIT_WHILE_SHEDDING_MS : WAIT_WHILE_SHEDDING_MS;
  }

  private mayBeBurst(now: number): boolean {
    const { since, answeredBefore, admitted, givenUp } = this.period;
    if (now - this.behindSince >= this.maxWaitMs || givenUp >= MOST_GIVEN_UP) return false;
    if (this.size < LARGE_GROUP) return true;

    // A route works off what it has started before we admit any more, so its answers give its speed.
    const served = this.resource === 'cpu' ? admitted : this.resource.answered - answeredBefore;
    const servedInMaxWait = (this.maxWaitMs * served) / (now - since);
    return this.size < servedInMaxWait;
  }

  private markLate(cameBefore: number): void {
    for (const ticket of this.fresh) {
      if (ticket.since > cameBefore) return;
      this.fresh.delete(ticket);
      this.late.add(ticket);
      this.behindSince = Math.min(this.behindSince, ticket.since);
    }
  }
}

function firstOf(tickets: Set<Ticket>): Ticket | undefined {
  return tickets.values().next().value;
}
