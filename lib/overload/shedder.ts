import { Backlog, type Ticket } from './backlog.js';
import { CpuBudget } from './cpu-budget.js';
import { Episodes, type OverloadEndEvent, type OverloadEvent } from './episodes.js';
import type { Loop } from './loop.js';
import { LEAST_LATENCY_MS, type RouteWatch } from './route-watch.js';
import { SharedLimit } from './shared-limit.js';

export const MAX_WAITING = 10_000;
/** Node accepts one connection in each turn. So between two turns of work, we read for this long if more keeps coming. */
const READ_MS = 5;
/** With nothing else to wake us, we look at the backlog this often. */
const TICK_MS = 2;
/** A dry run holds nothing back, so no backlog shows it a full CPU. It goes by the share of time that is in use. */
const DRY_RUN_CPU = 0.98;

/** Admits requests while the CPU, and whatever their route waits for, have room. The rest wait briefly, or are shed. */
export class Shedder {
  private readonly backlog = new Backlog();
  private readonly limit = new SharedLimit();
  private readonly cpu: CpuBudget;
  private readonly episodes: Episodes;
  private isTurnDue = false;
  private isTickDue = false;
  private hasArrivals = false;
  /** Undefined until the turn after one of work. */
  private readingSince: number | undefined;

  constructor(
    readonly loop: Loop,
    private readonly dryRun: boolean,
    report: (event: OverloadEvent | OverloadEndEvent) => void,
  ) {
    this.cpu = new CpuBudget(loop);
    this.episodes = new Episodes(loop, dryRun, report);
  }

  get waiting(): number {
    return this.backlog.size;
  }

  /** If the ticket is 'waiting', its `onVerdict` is called later. In any case, `end` it. */
  enter(route: RouteWatch, priority: number): Ticket {
    const { backlog, limit, cpu } = this;
    const now = this.loop.now();
    this.noteActivity(now);
    const ticket: Ticket = { route, state: 'waiting', since: now, lane: undefined, onVerdict: undefined };
    const isLimited = limit.covers(route, now);
    const isRouteFull = isLimited && !limit.hasRoom(now);
    if (this.dryRun) {
      if (isRouteFull || cpu.use > DRY_RUN_CPU) this.episodes.noteShed(now, isRouteFull ? limit.routes : []);
      this.start(ticket, now);
    } else if (!isRouteFull && (isLimited ? backlog.size : backlog.unlimited) === 0 && cpu.hasRoom(now)) {
      this.start(ticket, now);
    } else {
      this.hasArrivals = true;
      // A pause of the whole process does not count as waiting.
      ticket.since -= cpu.pausedMs;
      backlog.add(ticket, priority, isLimited);
      if (backlog.size > MAX_WAITING) this.shed(backlog.leastImportant(), now);
    }
    return ticket;
  }

  /**
   * The request has ended, or its client has left. To call it again does no harm.
   * @param wasServed Whether its handler did the usual work, so that its latency means something.
   */
  end(ticket: Ticket, wasServed: boolean): void {
    const { route, state, since } = ticket;
    ticket.state = 'ended';
    if (state === 'waiting') this.backlog.remove(ticket);
    if (state !== 'running') return;
    route.running--;
    const now = this.loop.now();
    this.noteActivity(now);
    if (!wasServed || !route.isWatched || now - since < LEAST_LATENCY_MS) return;
    if (!this.limit.covers(route, now)) {
      if (route.observe(now - since, now, this.cpu.stalledAt)) this.limit.add(route, now);
    } else if (!this.dryRun) {
      this.limit.observe(route, now - since, now, this.cpu.stalledAt);
    }
  }

  private start(ticket: Ticket, now: number): void {
    [ticket.state, ticket.since] = ['running', now];
    ticket.route.running++;
    this.cpu.spend(now);
  }

  private shed(ticket: Ticket, now: number): void {
    this.episodes.noteShed(now, ticket.lane!.isLimited ? this.limit.routes : []);
    this.end(ticket, false);
    ticket.onVerdict?.(false);
  }

  /** While requests come and go, we look at every turn. */
  private noteActivity(now: number): void {
    if (!this.isTurnDue) this.cpu.renew(now, this.backlog.unlimited > 0);
    this.requestTurn();
  }

  private requestTurn(): void {
    if (!this.isTurnDue) this.loop.nextTurn(this.onTurn);
    this.isTurnDue = true;
  }

  private readonly onTurn = (): void => {
    const now = this.loop.now();
    this.isTurnDue = false;
    this.cpu.renew(now, this.backlog.unlimited > 0);
    if (this.backlog.size === 0) return;
    const isReading = this.hasArrivals && now - (this.readingSince ??= now) < READ_MS;
    this.hasArrivals = false;
    const hasAdmitted = !isReading && this.admit(now);
    for (const ticket of this.backlog.overdue(now - this.cpu.pausedMs)) this.shed(ticket, now);
    if (isReading || hasAdmitted) this.requestTurn();
    else this.requestTick();
  };

  private admit(now: number): boolean {
    const { backlog, limit, cpu } = this;
    const before = backlog.size;
    for (let ticket; cpu.hasRoom(now) && (ticket = backlog.next(() => limit.hasRoom(now)));) {
      backlog.remove(ticket);
      this.start(ticket, now);
      ticket.onVerdict?.(true);
    }
    this.readingSince = undefined;
    return backlog.size < before;
  }

  private requestTick(): void {
    if (this.isTickDue || this.backlog.size === 0) return;
    this.isTickDue = true;
    this.loop.after(TICK_MS, () => {
      this.isTickDue = false;
      this.requestTurn();
    });
  }
}
