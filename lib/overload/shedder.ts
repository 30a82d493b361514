import { Backlog } from './backlog.js';
import { CpuBudget } from './cpu-budget.js';
import { Dependencies } from './dependencies.js';
import { DryRun } from './dry-run.js';
import { Episodes, type OverloadCause, type SheddingEvent } from './episodes.js';
import { Intake } from './intake.js';
import { LoopMeter } from './loop-meter.js';
import type { Loop } from './loop.js';
import type { RouteWatch, Ticket } from './route-watch.js';

/** It lets a burst of two seconds drain, and is shorter than most clients' timeouts. */
export const DEFAULT_MAX_WAIT_MS = 2500;
/** Each request that waits holds a socket and some memory. */
export const MAX_WAITING = 10_000;
/** A refusal takes CPU too. Thousands in one turn would block the loop, and make the highest priority late. */
const MOST_SHED_IN_TURN = 100;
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

  /** If the ticket is 'waiting', its `onVerdict` is called later. In any case, `end` it. */
  enter(route: RouteWatch, priority: number): Ticket {
    const now = this.loop.now();
    this.noteActivity(now);
    const ticket: Ticket = {
      route,
      priority,
      state: 'waiting',
      since: now,
      running: 0,
      usualRate: 0,
      isWithinLimit: true,
      onVerdict: undefined,
    };
    const cause = this.whatIsFull(ticket, now);
    if (!cause) {
      this.dryRun?.noteRoom(route);
      this.admit(ticket, now);
    } else if (this.dryRun) {
      if (this.dryRun.noteNoRoom(cause === 'cpu' ? undefined : route, now)) this.report(ticket, cause, now);
      this.start(ticket, now);
    } else {
      this.hold(ticket, cause, now);
    }
    return ticket;
  }

  /**
   * The request has ended, or its client has left. To call it again does no harm.
   * @param wasServed Whether its handler did the usual work, so that its latency means something.
   */
  end(ticket: Ticket, wasServed: boolean): void {
    const { state } = ticket;
    ticket.state = 'ended';
    if (state === 'waiting') this.backlog.remove(ticket, false);
    if (state !== 'running') return;
    const now = this.loop.now();
    this.noteActivity(now);
    this.intake.noteEnd(ticket.since);
    this.dependencies.end(ticket, wasServed, now, this.meter.lagMs(now));
  }

  /** What a new request must wait for. It does not pass those that wait already. */
  private whatIsFull({ route, priority }: Ticket, now: number): OverloadCause | undefined {
    if (this.backlog.has(route) || !this.dependencies.hasRoom(route, priority, now)) return 'dependency';
    if (this.backlog.has(undefined) || !this.cpu.hasRoom(now) || this.intake.needsBreak) return 'cpu';
    return undefined;
  }

  private hold(ticket: Ticket, cause: OverloadCause, now: number): void {
    // A pause of the whole process does not count as waiting.
    ticket.since -= this.meter.pausedMs;
    this.backlog.add(ticket, cause === 'cpu' ? undefined : ticket.route);
    if (this.backlog.size > MAX_WAITING) this.shed(this.backlog.leastImportant(), now);
  }

  private admit(ticket: Ticket, now: number): void {
    this.cpu.spend(now);
    this.start(ticket, now);
  }

  private start(ticket: Ticket, now: number): void {
    this.intake.noteStart();
    ticket.state = 'running';
    ticket.since = now;
    this.dependencies.start(ticket, now);
  }

  private shed(ticket: Ticket, now: number): void {
    const cause = this.backlog.waitsForCpu(ticket) ? 'cpu' : 'dependency';
    this.end(ticket, false);
    this.report(ticket, cause, now);
    ticket.onVerdict?.(false);
  }

  private report({ route, priority }: Ticket, cause: OverloadCause, now: number): void {
    const culprits = (): string[] => this.dependencies.culprits(route, now).map(({ name }) => name);
    this.episodes.noteShed(route.name, priority, cause, culprits);
  }

  /** While requests come and go, we look at every turn. */
  private noteActivity(now: number): void {
    if (this.isTurnDue) return this.meter.endStretch(now);
    this.cpu.renew(now, this.backlog.has(undefined));
    this.requestTurn();
  }

  private requestTurn(): void {
    if (!this.isTurnDue) this.loop.nextTurn(this.onTurn);
    this.isTurnDue = true;
  }

  private readonly onTurn = (): void => {
    const now = this.loop.now();
    this.isTurnDue = false;
    this.cpu.renew(now, this.backlog.has(undefined));
    this.dependencies.review(now, this.meter.lagMs(now));
    this.intake.endTurn(now, this.backlog.size > 0);
    if (this.backlog.size === 0) return;

    const { isOnBreak } = this.intake;
    const hasAdmitted = !isOnBreak && this.serveBacklog(now);
    const hasShed = this.shedOverdue(now);
    if (isOnBreak || hasAdmitted || hasShed) this.requestTurn();
    else this.requestTick();
  };

  /** Gives whether it has shed any. */
  private shedOverdue(now: number): boolean {
    const overdue = this.backlog.overdue(now - this.meter.pausedMs, this.meter.lagMs(now));
    for (const ticket of overdue.slice(0, MOST_SHED_IN_TURN)) this.shed(ticket, now);
    return overdue.length > 0;
  }

  /** Says whether it has admitted any. */
  private serveBacklog(now: number): boolean {
    const { backlog, cpu, dependencies } = this;
    const sizeBefore = backlog.size;
    let mayUseDependency = true;
    while (cpu.hasRoom(now)) {
      const ticket = backlog.next((route, priority) => mayUseDependency && dependencies.hasRoom(route, priority, now));
      if (!ticket) break;
      // The app's signal cannot change before this request's handler has run, so the next one waits for another turn.
      if (this.settings.isFull && !backlog.waitsForCpu(ticket)) mayUseDependency = false;
      backlog.remove(ticket, true);
      this.admit(ticket, now);
      ticket.onVerdict?.(true);
    }
    return backlog.size < sizeBefore;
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
