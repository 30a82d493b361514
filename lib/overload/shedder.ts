import { Backlog } from './backlog.js';
import { CpuBudget } from './cpu-budget.js';
import { Dependencies } from './dependencies.js';
import { DryRun } from './dry-run.js';
import { Episodes, type SheddingEvent } from './episodes.js';
import { Intake } from './intake.js';
import { LoopMeter } from './loop-meter.js';
import type { Loop } from './loop.js';
import type { RouteWatch, Ticket } from './route-watch.js';
import type { Resource } from './waiting-group.js';

/** This lets a burst of two seconds drain, and is shorter than most clients' timeouts. */
export const DEFAULT_MAX_WAIT_MS = 2500;
/** Each request that waits holds a socket and some memory. */
export const MAX_WAITING = 10_000;
/** A refusal takes CPU too. Thousands in one turn would block the loop, and make the highest priority late. */
const MOST_SHED_IN_TURN = 400;
/** With nothing else to wake us, we look at the backlog this often. */
const TICK_MS = 2;
/** A client that hangs up this soon has not given up. Like the sender of a webhook, it never wanted an answer. */
const HANG_UP_MS = 500;

export interface ShedderSettings {
  readonly maxWaitMs: number;
  /** The app's own signal. It must not throw. */
  readonly isFull: (() => boolean) | undefined;
  readonly dryRun: boolean;
}

/** Admits requests while the CPU, and whatever their route waits for, have room. The rest wait, or are shed. */
export class Shedder {
  private readonly backlog: Backlog;
  private readonly meter: LoopMeter;
  private readonly intake: Intake;
  private readonly cpu: CpuBudget;
  private readonly dependencies: Dependencies;
  private readonly episodes: Episodes;
  private readonly dryRun: DryRun | undefined;
  private isTurnDue = false;
  private isTickDue = false;

  constructor(
    readonly loop: Loop,
    private readonly settings: ShedderSettings,
    report: (event: SheddingEvent) => void,
  ) {
    this.backlog = new Backlog(settings.maxWaitMs);
    this.meter = new LoopMeter(loop);
    this.intake = new Intake(loop, this.meter);
    this.cpu = new CpuBudget(this.meter);
    this.dependencies = new Dependencies(settings.isFull);
    this.episodes = new Episodes(loop, settings.dryRun, report);
    this.dryRun = settings.dryRun ? new DryRun(settings.maxWaitMs) : undefined;
  }

  get waiting(): number {
    return this.backlog.size;
  }

  /** Whether a request that waits is still wanted, though its client has hung up after this long. */
  keepsWithoutClient(waitedMs: number): boolean {
    return waitedMs < HANG_UP_MS && !this.episodes.isUnderWay;
  }

  /** If the ticket is 'waiting', its `onVerdict` is called later. In any case, the caller must `end` it. */
  enter(route: RouteWatch, priority: number): Ticket {
    const now = this.loop.now();
    this.noteActivity(now);

    const ticket = newTicket(route, priority, now);
    const full = this.findFullResource(ticket, now);
    if (!full) {
      this.dryRun?.noteRoom(route);
      this.admit(ticket, now);
    } else if (this.dryRun) {
      this.dryRun.noteNoRoom(full, now);
      if (this.dryRun.couldShed(full, now)) this.reportShed(ticket, full, now);
      this.start(ticket, now);
    } else {
      this.hold(ticket, full, now);
    }
    return ticket;
  }

  /**
   * The request has ended, or its client has left. A second call does no harm.
   * @param wasServed Whether its handler did the usual work, so that its latency means something.
   */
  end(ticket: Ticket, wasServed: boolean): void {
    const { state } = ticket;
    ticket.state = 'ended';
    if (state === 'waiting') this.backlog.removeUnserved(ticket);
    if (state !== 'running') return;

    const now = this.loop.now();
    this.noteActivity(now);
    this.intake.noteEnd(ticket.since);
    ticket.route.remove(ticket);
    if (wasServed && ticket.awaitedTurns === 0) this.dependencies.noteAnswer(ticket, now, this.meter.lagMs(now));
  }

  /** The request waits for its turn in a limit. The app has asked for that queue, so it is no sign of an overload. */
  pause(ticket: Ticket): void {
    ticket.awaitedTurns++;
    ticket.route.remove(ticket);
  }

  /** The request has got that turn. Its latency is counted from now. */
  resume(ticket: Ticket): void {
    ticket.awaitedTurns--;
    if (ticket.awaitedTurns > 0 || ticket.state !== 'running') return;
    const now = this.loop.now();
    ticket.since = now;
    this.dependencies.countAsRunning(ticket, now);
  }

  /** What a new request must wait for. It does not pass the requests that wait already. */
  private findFullResource({ route, priority }: Ticket, now: number): Resource | undefined {
    if (this.backlog.waitsFor(route) || !this.dependencies.checkRoom(route, priority, now)) return route;
    if (this.backlog.waitsFor('cpu') || !this.cpu.hasRoom(now) || this.intake.needsBreak) return 'cpu';
    return undefined;
  }

  private hold(ticket: Ticket, resource: Resource, now: number): void {
    ticket.since = this.backlogTime(now);
    this.backlog.add(ticket, resource);
    if (this.backlog.size > MAX_WAITING) this.shed(this.backlog.leastImportant(), now);
  }

  /** The backlog's clock stands still during a pause of the whole process, so that a pause does not count as waiting. */
  private backlogTime(now: number): number {
    return now - this.meter.pausedMs;
  }

  private admit(ticket: Ticket, now: number): void {
    this.cpu.spend(now);
    this.start(ticket, now);
  }

  private start(ticket: Ticket, now: number): void {
    ticket.state = 'running';
    ticket.since = now;
    this.intake.noteStart();
    this.dependencies.noteStart(ticket, now);
  }

  private shed(ticket: Ticket, now: number): void {
    const resource = this.backlog.resourceOf(ticket);
    ticket.state = 'ended';
    this.backlog.removeUnserved(ticket);
    this.reportShed(ticket, resource, now);
    ticket.onVerdict?.(false);
  }

  private reportShed({ route, priority }: Ticket, full: Resource, now: number): void {
    const cause = full === 'cpu' ? 'cpu' : 'dependency';
    const culprits = (): string[] => this.dependencies.culprits(route, now).map(({ name }) => name);
    this.episodes.noteShed(route.name, priority, cause, culprits);
  }

  /** While requests come and go, we look at every turn of the loop. */
  private noteActivity(now: number): void {
    if (this.isTurnDue) return this.meter.endStretch(now);
    this.renewCpu(now);
    this.requestTurn();
  }

  private renewCpu(now: number): void {
    this.cpu.renew(now, this.backlog.waitsFor('cpu'), this.episodes.isUnderWay);
  }

  private readonly onTurn = (): void => {
    const now = this.loop.now();
    this.isTurnDue = false;
    this.renewCpu(now);
    this.dependencies.review(now, this.meter.lagMs(now));
    this.intake.endTurn(now, this.backlog.size > 0);
    if (this.backlog.size === 0) return;

    const waitingBefore = this.backlog.size;
    const { isOnBreak } = this.intake;
    if (!isOnBreak) this.serveBacklog(now);
    this.shedOverdue(now);

    const hasMoved = this.backlog.size < waitingBefore;
    if (isOnBreak || hasMoved) this.requestTurn();
    else this.requestTick();
  };

  private serveBacklog(now: number): void {
    const { backlog, cpu, dependencies } = this;
    let mayUseDependency = true;
    const checkRoom = (route: RouteWatch, priority: number): boolean =>
      mayUseDependency && dependencies.checkRoom(route, priority, now);

    while (cpu.hasRoom(now)) {
      const ticket = backlog.next(checkRoom);
      if (!ticket) return;
      // The app's signal cannot change before this request's handler has run, so the next one waits for another turn.
      if (this.settings.isFull && backlog.resourceOf(ticket) !== 'cpu') mayUseDependency = false;

      backlog.removeAdmitted(ticket);
      this.admit(ticket, now);
      ticket.onVerdict?.(true);
    }
  }

  private shedOverdue(now: number): void {
    const overdue = this.backlog.collectOverdue(this.backlogTime(now), this.meter.lagMs(now));
    for (const ticket of overdue.slice(0, MOST_SHED_IN_TURN)) this.shed(ticket, now);
  }

  private requestTurn(): void {
    if (!this.isTurnDue) this.loop.nextTurn(this.onTurn);
    this.isTurnDue = true;
  }

  private requestTick(): void {
    if (this.isTickDue) return;
    this.isTickDue = true;
    this.loop.after(TICK_MS, () => {
      this.isTickDue = false;
      this.requestTurn();
    });
  }
}

function newTicket(route: RouteWatch, priority: number, now: number): Ticket {
  return {
    route,
    priority,
    state: 'waiting',
    since: now,
    awaitedTurns: 0,
    runningAtStart: 0,
    usualRateAtStart: 0,
    historyMsAtStart: 0,
    startedUnderCap: true,
    onVerdict: undefined,
  };
}
