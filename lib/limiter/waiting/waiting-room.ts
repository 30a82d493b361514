import { refuses } from '../../core/apply.js';
import { type Decision, unavailable } from '../../core/decision.js';
import { type Id, IdMap, idText, isSameId } from '../../core/id.js';
import type { Demand, Outcome } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import { Charge } from '../charge.js';
import type { Ledger } from '../ledger.js';
import { RateLimitException } from '../rate-limit.exception.js';
import { Reservation } from '../reservation.js';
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
  readonly booked?: readonly Charge[];
}

/** Where `acquire`, `run`, held requests and events wait. It has a line for each set of limits and keys. */
export class WaitingRoom {
  closed = false;
  private readonly lines = new Map<string, Line>();
  /** By id: the lines that wait for it, and if it is a bucket, its pace. */
  private readonly watched = new IdMap<{ lines: Set<Line>; pace: Pace }>();
  private readonly waiters = new Map<Waiter, Line>();
  /** By id: the call that is trying to get it with no line. */
  private readonly trying = new IdMap<Promise<unknown>>();

  constructor(
    private readonly ledger: Ledger,
    private readonly maxWaiting: number = MAX_WAITING,
  ) {}

  /** Resolves when all the limits hold, or when it is known that they will not in time. Rejects only if aborted. */
  async wait<D extends Demand>(demands: readonly D[], options: WaitOptions): Promise<Reservation<D>> {
    try {
      return new Reservation((await this.charge(demands, options)) as Charge<D>[]);
    } catch (error) {
      if (!(error instanceof RateLimitException) || error === options.signal?.reason) throw error;
      const { decision } = error;
      const all = [...demands, ...(options.booked ?? []).map(({ demand }) => demand as D)];
      return new Reservation([], { demand: all.find(({ rule }) => rule.name === decision.name) ?? all[0], decision });
    }
  }

  private async charge(demands: readonly Demand[], options: WaitOptions): Promise<Charge[]> {
    const { clock } = this.ledger;
    // The time of the boot is no part of the wait.
    if (!this.ledger.isReady) await this.ledger.open();
    const startedAt = clock.now();
    if (!options.booked?.length && demands.every((demand) => this.needsNoLine(demand))) {
      const wasOpen = !this.closed;
      const atOnce = await this.tryAtOnce(demands);
      if (atOnce && !options.signal?.aborted && !(wasOpen && this.closed)) return this.admit(atOnce, 0);
      if (atOnce) throw this.giveUp(atOnce, options.signal);
    } else {
      // A call that is trying at once may yet come to the line, and must get there first.
      const earlier = demands.flatMap(({ id }) => this.trying.get(id) ?? []);
      for (const attempt of earlier) await attempt;
    }
    return this.admit(await this.waitInLine(demands, options, startedAt), clock.now() - startedAt);
  }

  /** Tells the waiters of a refund, a release, a reset or a block. */
  notify(outcome: Outcome): void {
    const { id, rule } = outcome.operation;
    const watched = this.watched.get(id);
    if (!watched) return;
    const freedMs = rule.drainMs(Math.max(0, -outcome.added));
    watched.pace.moveUp(freedMs);
    for (const line of watched.lines) line.onCorrection(outcome, freedMs);
  }

  /** Rejects every waiter. From now on, as in a full room, a call is served only if it need not wait. */
  close(): void {
    this.closed = true;
    for (const [waiter, line] of [...this.waiters]) {
      line.remove(waiter);
      waiter.finish(this.refusal(waiter.takes[0].rule));
    }
  }

  reopen(): void {
    this.closed = false;
  }

  /** Slots and quotas have no turns to book. If nobody waits for them, there is usually no need for a line. */
  private needsNoLine({ rule, id }: Demand): boolean {
    return rule.drainMs(1) === 0 && !this.watched.has(id) && !this.trying.get(id);
  }

  private tryAtOnce(demands: readonly Demand[]): Promise<Charge[] | undefined> {
    const takes = demands.map((demand) => {
      const take = this.ledger.takeFor(demand);
      // To wait is not to be refused, so it must not start a block.
      return take.blockMs > 0 ? { ...take, blockMs: 0 } : take;
    });
    const attempt = this.ledger.apply(takes).then((outcomes) => {
      for (const { id } of demands) this.trying.delete(id);
      if (outcomes.some(refuses)) return undefined;
      return outcomes.map((outcome, i) => new Charge(this.ledger, demands[i], takes[i], outcome));
    });
    for (const { id } of demands) this.trying.set(id, attempt);
    return attempt;
  }

  /** The call was aborted, or the room closed, while the store was deciding. Returns what to reject it with. */
  private giveUp(reservations: Charge[], signal: AbortSignal | undefined): unknown {
    for (const reservation of reservations) void reservation.refund();
    return signal?.aborted ? signal.reason : new RateLimitException(this.refusal(reservations[0].take.rule));
  }

  private admit(reservations: Charge[], waitedMs: number): Charge[] {
    for (const reservation of reservations) {
      reservation.waitedMs = waitedMs;
      if (this.ledger.events.observed) reservation.report();
    }
    return reservations;
  }

  private async waitInLine(demands: readonly Demand[], options: WaitOptions, startedAt: number): Promise<Charge[]> {
    const { maxWaitMs, priority = 0, signal, booked = [] } = options;
    const hasRoom = !this.closed && this.waiters.size < this.maxWaiting;
    const deadline = startedAt + (hasRoom ? maxWaitMs : 0);
    const bookings = booked.toSorted((a, b) => byId(a.take, b.take));
    const waiter = new Waiter(this.ledger, demands.toSorted(byId), bookings, priority, deadline);
    const result = await this.stay(waiter, Math.max(0, deadline - this.ledger.clock.now()), signal);
    if (Array.isArray(result)) return demands.map(({ id }) => result.find(({ take }) => isSameId(take.id, id))!);
    const decision = hasRoom || result.reason === 'too-costly' ? result : this.refusal(waiter.takes[0].rule);
    this.ledger.report(decision, false);
    throw new RateLimitException(decision);
  }

  private stay(waiter: Waiter, maxWaitMs: number, signal: AbortSignal | undefined): Promise<Charge[] | Decision> {
    return new Promise((resolve, reject) => {
      const line = this.lineFor(waiter);
      const hasDeadline = maxWaitMs > 0 && maxWaitMs < LONGEST_DEADLINE_MS;
      const cancelTimer = hasDeadline
        ? this.ledger.clock.schedule(maxWaitMs, () => line.markOverdue(waiter))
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
    const name = JSON.stringify([waiter.isHeld, waiter.buckets.length, ids.map(idText)]);
    const existing = this.lines.get(name);
    if (existing) return existing;

    const watched = ids.map((id) => this.watched.get(id) ?? { lines: new Set<Line>(), pace: new Pace() });
    const paces = new Paces(waiter.buckets.map((_, i) => watched[i].pace));
    const line = new Line(
      this.ledger,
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

  private refusal(rule: Rule): Decision {
    return unavailable(rule, this.ledger.outage !== undefined);
  }
}

function byId(a: { id: Id }, b: { id: Id }): number {
  return idText(a.id) < idText(b.id) ? -1 : 1;
}
