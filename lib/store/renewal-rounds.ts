import type { Clock } from '../core/clock.js';
import type { Id, IdMap } from '../core/id.js';

/** At this pace, two renewals can fail before a lease ends. */
const ROUND_EVERY_MS = 4000;
/** One step takes the process about 10 ms. */
export const RENEWALS_PER_STEP = 1000;
/** Steps come closer together if a round would otherwise not end before the next one is due. */
const LONGEST_STEP_GAP_MS = 40;

/** One visit to each id. */
interface Round {
  readonly remainingIds: Iterator<Id>;
  readonly stepGapMs: number;
}

/**
 * Says when to renew each lease. A round goes in steps, so that it holds up neither the event loop nor Redis.
 *
 * The steps follow a timetable, and do not wait for Redis's answers. Otherwise a long round trip would make a round
 * last longer than a lease. Steps that are late follow each other with one turn of the loop between them.
 */
export class RenewalRounds {
  private isInRound = false;
  private nextRoundAt = 0;
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly leases: IdMap<unknown>,
    private readonly visit: (id: Id) => void,
  ) {}

  /** Call it when a lease is added. The rounds end by themselves when there is none. */
  start(): void {
    if (this.cancelTimer) return;
    this.nextRoundAt = this.clock.now() + ROUND_EVERY_MS;
    this.scheduleRound();
  }

  /** Begins the next round as soon as possible. One that is under way ends first, or its last ids might never be reached. */
  hurry(): void {
    this.nextRoundAt = this.clock.now();
    if (!this.isInRound) this.beginRound();
  }

  stop(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.isInRound = false;
  }

  private beginRound(): void {
    this.stop();
    const now = this.clock.now();
    // If the clock has jumped or the loop has stalled, the round is late from its start.
    const dueAt = Math.min(now, this.nextRoundAt);
    this.nextRoundAt = now + ROUND_EVERY_MS;
    this.isInRound = true;

    const stepCount = this.leases.size / RENEWALS_PER_STEP;
    const stepGapMs = Math.min(LONGEST_STEP_GAP_MS, ROUND_EVERY_MS / stepCount);
    this.takeStep({ remainingIds: this.leases.ids(), stepGapMs }, dueAt);
  }

  private takeStep(round: Round, dueAt: number): void {
    for (let i = 0; i < RENEWALS_PER_STEP; i++) {
      const { done, value: id } = round.remainingIds.next();
      if (done) return this.endRound();
      this.visit(id);
    }

    const nextDueAt = dueAt + round.stepGapMs;
    this.schedule(nextDueAt, () => this.takeStep(round, nextDueAt));
  }

  private endRound(): void {
    this.stop();
    if (this.leases.size > 0) this.scheduleRound();
  }

  private scheduleRound(): void {
    this.schedule(this.nextRoundAt, () => this.beginRound());
  }

  private schedule(time: number, callback: () => void): void {
    this.cancelTimer = this.clock.schedule(time - this.clock.now(), callback, { background: true });
  }
}
