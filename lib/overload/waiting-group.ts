import type { RouteWatch, Ticket } from './route-watch.js';

/** A request that has waited this long is late, and lets newer ones go first. Otherwise every answer would be late. */
const LATE_MS = 300;
/** How long a request may wait while its group is shedding anyway. A longer wait would only delay its refusal. */
const HASTY_MS = 50;
/** The same for the CPU, which has room again in every turn, and pays for each request that waits. */
const HASTY_CPU_MS = 20;
/** A group is patient again once it has shed nothing for this long, plus its route's usual latency. */
const HASTY_FOR_MS = 1000;
/** Each request that waits costs a new connection. From this many, that slows the process, so we look ahead. */
const LARGE_GROUP = 500;
/** If this many clients have given up, the others are about to, and a quick refusal serves them better. */
const MOST_GIVEN_UP = 50;

/** A time in which a group is never empty. */
interface Spell {
  readonly since: number;
  /** How many answers its route had given before. */
  readonly answeredBefore: number;
  admitted: number;
  givenUp: number;
}

/** The requests of one priority that wait for the same thing. */
export class WaitingGroup {
  /** Both are oldest first. */
  private readonly fresh = new Set<Ticket>();
  private readonly late = new Set<Ticket>();
  private spell: Spell = { since: 0, answeredBefore: 0, admitted: 0, givenUp: 0 };
  /** When the oldest late request came. Clients that give up do not move it, or they would hide an overload. */
  private behindSince = Infinity;
  /** Whether it has caught up with the new requests. Then the oldest goes first again, so that none is left behind. */
  private isDraining = false;
  private shedAt = -Infinity;

  /** @param route The route whose dependency they wait for. Without one, they wait for the CPU. */
  constructor(
    readonly route: RouteWatch | undefined,
    readonly priority: number,
  ) {}

  get size(): number {
    return this.fresh.size + this.late.size;
  }

  get next(): Ticket | undefined {
    return this.isDraining ? this.oldest : (firstOf(this.fresh) ?? firstOf(this.late));
  }

  get oldest(): Ticket | undefined {
    return firstOf(this.late) ?? firstOf(this.fresh);
  }

  isHasty(now: number, lagMs: number): boolean {
    return now - this.shedAt < HASTY_FOR_MS + (this.route?.latency.usualMs ?? lagMs);
  }

  add(ticket: Ticket): void {
    if (this.size === 0) {
      this.spell = { since: ticket.since, answeredBefore: this.route?.answered ?? 0, admitted: 0, givenUp: 0 };
    }
    this.fresh.add(ticket);
  }

  remove(ticket: Ticket, isAdmitted: boolean): void {
    if (isAdmitted) this.spell.admitted++;
    if (this.fresh.delete(ticket)) return;
    this.late.delete(ticket);
    if (!isAdmitted) this.spell.givenUp++;
    this.isDraining = this.late.size > 0 && (this.isDraining || isAdmitted);
    if (isAdmitted || this.late.size === 0) this.behindSince = firstOf(this.late)?.since ?? Infinity;
  }

  /** Those to shed: none while this may be a burst, and else all that are late. */
  overdue(now: number, maxWaitMs: number, lagMs: number): Ticket[] {
    const hastyMs = this.route ? HASTY_MS : HASTY_CPU_MS;
    const isHasty = this.isHasty(now, lagMs);
    this.markLate(now - Math.min(maxWaitMs, isHasty ? hastyMs : LATE_MS));
    if (this.late.size === 0) return [];
    if (!isHasty && this.mayDrain(now, maxWaitMs)) return [];
    this.shedAt = now;
    return [...this.late];
  }

  private mayDrain(now: number, maxWaitMs: number): boolean {
    const { since, answeredBefore, admitted, givenUp } = this.spell;
    if (now - this.behindSince >= maxWaitMs || givenUp >= MOST_GIVEN_UP) return false;
    // A route works off what it has started before we admit any more, so its answers give its speed.
    const served = this.route ? this.route.answered - answeredBefore : admitted;
    return this.size < LARGE_GROUP || this.size < (maxWaitMs * served) / (now - since);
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
