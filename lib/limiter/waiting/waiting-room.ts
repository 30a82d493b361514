import { type Decision, toReportedDecision, unavailable } from '../../core/decision.js';
import type { BucketRule } from '../../core/bucket.js';
import type { Demand } from '../../core/operation.js';
import type { Outcome } from '../../core/state.js';
import type { Limiter } from '../limiter.js';
import { RateLimitException } from '../rate-limit.exception.js';
import type { Reservation } from '../reservation.js';
import { Line } from './line.js';
import { onAbort } from './on-abort.js';
import { Pace, Paces } from './pace.js';
import { Waiter } from './waiter.js';

const MAX_WAITING = 100_000;
/** Node's timers go no further. A longer wait is still rejected if its turn is too late. */
const LONGEST_DEADLINE_MS = 2 ** 31;

export interface WaitOptions {
  readonly maxWaitMs: number;
  readonly priority?: number;
  readonly signal?: AbortSignal;
  /** The turns that the guard has already booked for a request that it holds. */
  readonly booked?: readonly Reservation[];
}

/** Where `acquire`, `run`, held requests and events wait. It has a line for each set of limits and keys. */
export class WaitingRoom {
  closed = false;
  private readonly lines = new Map<string, Line>();
  /** By id: the lines that wait for it, and if it is a bucket, its pace. */
  private readonly watched = new Map<string, { lines: Set<Line>; pace: Pace }>();
  private readonly waiters = new Map<Waiter, Line>();

  constructor(
    private readonly limiter: Limiter,
    private readonly maxWaiting: number = MAX_WAITING,
  ) {}

  /**
   * Resolves when all the limits hold, with a reservation for each demand. The demands have different ids.
   * Rejects, with nothing charged, with a `RateLimitException` or with the signal's reason.
   */
  async wait(
    demands: readonly Demand[],
    { maxWaitMs, priority = 0, signal, booked = [] }: WaitOptions,
  ): Promise<Reservation[]> {
    const { clock } = this.limiter;
    const startedAt = clock.now();
    const hasRoom = !this.closed && this.waiters.size < this.maxWaiting;
    const waitMs = hasRoom ? maxWaitMs : 0;
    const bookings = booked.toSorted((a, b) => byId(a.take, b.take));
    const waiter = new Waiter(this.limiter, demands.toSorted(byId), bookings, priority, startedAt + waitMs);
    let result = await this.stay(waiter, waitMs, signal);
    if (!hasRoom && !Array.isArray(result) && result.reason !== 'too-costly') result = this.refusal(waiter);
    if (!Array.isArray(result)) {
      this.limiter.report(result, false);
      throw new RateLimitException(result);
    }
    const waitedMs = clock.now() - startedAt;
    return demands.map(({ id }) => {
      const reservation = result.find(({ take }) => take.id === id)!;
      reservation.waitedMs = waitedMs;
      this.limiter.report(
        { ...toReportedDecision(reservation.outcome), delayMs: Math.ceil(waitedMs) },
        reservation.take.rule.dryRun,
      );
      return reservation;
    });
  }

  /** Tells the waiters of a refund, a release, a reset or a block. */
  notify(outcome: Outcome): void {
    const { id, rule } = outcome.operation;
    const watched = this.watched.get(id);
    if (!watched) return;
    const freedMs = rule.algorithm === 'bucket' ? Math.max(0, -outcome.added) / (rule as BucketRule).unitsPerMs : 0;
    watched.pace.moveUp(freedMs);
    for (const line of watched.lines) line.onCorrection(outcome, freedMs);
  }

  /** Rejects every waiter. From now on, as in a full room, a call is served only if it need not wait. */
  close(): void {
    this.closed = true;
    for (const [waiter, line] of [...this.waiters]) {
      line.remove(waiter);
      waiter.finish(this.refusal(waiter));
    }
  }

  reopen(): void {
    this.closed = false;
  }

  private stay(waiter: Waiter, maxWaitMs: number, signal: AbortSignal | undefined): Promise<Reservation[] | Decision> {
    return new Promise((resolve, reject) => {
      const line = this.lineFor(waiter);
      const hasDeadline = maxWaitMs > 0 && maxWaitMs < LONGEST_DEADLINE_MS;
      const cancelTimer = hasDeadline
        ? this.limiter.clock.schedule(maxWaitMs, () => line.markOverdue(waiter))
        : undefined;
      const leave = (): void => {
        this.waiters.delete(waiter);
        cancelTimer?.();
        stopListening?.();
      };
      const abort = (): void => {
        leave();
        line.remove(waiter);
        reject(signal!.reason);
      };
      const stopListening = signal && onAbort(signal, abort);
      waiter.finish = (result) => (leave(), resolve(result));
      this.waiters.set(waiter, line);
      line.add(waiter);
      if (maxWaitMs === 0) line.markOverdue(waiter);
      if (signal?.aborted) abort();
    });
  }

  private lineFor(waiter: Waiter): Line {
    const ids = waiter.takes.map(({ id }) => id);
    const name = JSON.stringify([waiter.isHeld, waiter.buckets.length, ids]);
    const existing = this.lines.get(name);
    if (existing) return existing;

    const watched = ids.map((id) => this.watched.get(id) ?? { lines: new Set<Line>(), pace: new Pace() });
    const paces = new Paces(waiter.buckets.map((_, i) => watched[i].pace));
    const line = new Line(
      this.limiter,
      paces,
      waiter.takes.some(({ lease }) => lease > 0),
      () => {
        // A late reply can wake a line that is gone already.
        if (this.lines.get(name) !== line) return;
        this.lines.delete(name);
        watched.forEach(({ lines }, i) => lines.delete(line) && lines.size === 0 && this.watched.delete(ids[i]));
      },
    );
    this.lines.set(name, line);
    watched.forEach((entry, i) => (entry.lines.add(line), this.watched.set(ids[i], entry)));
    return line;
  }

  private refusal(waiter: Waiter): Decision {
    return unavailable(waiter.takes[0].rule, this.limiter.outage !== undefined);
  }
}

function byId(a: { id: string }, b: { id: string }): number {
  return a.id < b.id ? -1 : 1;
}
