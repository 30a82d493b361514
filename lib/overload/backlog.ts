import type { RouteWatch } from './route-watch.js';

/** How long a request may wait. It is long enough to catch up after a pause, and short enough for most clients. */
const PATIENT_MS = 600;
/** The same, while its lane is shedding anyway. A longer wait would only make every answer late. */
const HASTY_MS = 50;
/** The CPU has room again in every turn, and pays for each request that waits, so its lanes are shorter still. */
const HASTY_CPU_MS = 20;
const HASTY_FOR_MS = 1000;

/** One request, from when it arrives until it has ended. */
export interface Ticket {
  readonly route: RouteWatch;
  state: 'waiting' | 'running' | 'ended';
  /** When it began to wait, or to run. */
  since: number;
  lane?: Lane;
  /** For one that waits: told whether it is admitted or shed. */
  onVerdict?: (isAdmitted: boolean) => void;
}

interface Lane {
  readonly priority: number;
  /** Whether its requests need room under the shared limit, beside the CPU. */
  readonly isLimited: boolean;
  /** Oldest first. */
  readonly tickets: Set<Ticket>;
  shedAt: number;
}

/** The requests that wait to be admitted: the highest priority first, and then the oldest. */
export class Backlog {
  size = 0;
  /** How many of them need only the CPU. */
  unlimited = 0;
  /** Highest priority first. */
  private lanes: Lane[] = [];

  add(ticket: Ticket, priority: number, isLimited: boolean): void {
    let lane = this.lanes.find((each) => each.priority === priority && each.isLimited === isLimited);
    if (!lane) {
      this.lanes.push((lane = { priority, isLimited, tickets: new Set(), shedAt: -Infinity }));
      this.lanes.sort((a, b) => b.priority - a.priority);
    }
    (ticket.lane = lane).tickets.add(ticket);
    this.count(lane, 1);
  }

  remove(ticket: Ticket): void {
    ticket.lane!.tickets.delete(ticket);
    this.count(ticket.lane!, -1);
  }

  next(limitHasRoom: () => boolean): Ticket | undefined {
    return oldestIn(this.lanes.find(({ tickets, isLimited }) => tickets.size > 0 && (!isLimited || limitHasRoom())));
  }

  /** The one to give up when there are too many. */
  leastImportant(): Ticket {
    return oldestIn(this.lanes.findLast(({ tickets }) => tickets.size > 0))!;
  }

  /** Those that have waited too long. The caller removes each. */
  *overdue(now: number): Generator<Ticket> {
    this.lanes = this.lanes.filter(({ tickets, shedAt }) => tickets.size > 0 || now - shedAt < HASTY_FOR_MS);
    for (const lane of this.lanes) {
      const hastyMs = lane.isLimited ? HASTY_MS : HASTY_CPU_MS;
      for (const ticket of lane.tickets) {
        if (now - ticket.since <= (now - lane.shedAt < HASTY_FOR_MS ? hastyMs : PATIENT_MS)) break;
        lane.shedAt = now;
        yield ticket;
      }
    }
  }

  private count({ isLimited }: Lane, change: 1 | -1): void {
    this.size += change;
    if (!isLimited) this.unlimited += change;
  }
}

function oldestIn(lane: Lane | undefined): Ticket | undefined {
  return lane?.tickets.values().next().value;
}
