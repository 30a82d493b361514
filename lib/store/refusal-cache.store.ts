import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { applyAll, refuses } from '../core/apply.js';
import type { Clock } from '../core/clock.js';
import { retryAfterMs } from '../core/decision.js';
import { IdMap } from '../core/id.js';
import { type Operation, type Outcome, storedAfter } from '../core/operation.js';
import type { State } from '../core/state.js';
import type { Store } from './store.js';

/** How long a refund or reset in another process can go unnoticed here. */
const FRESH_MS = 100;
const MAX_ENTRIES = 10_000;
/** A time to retry is rounded up, by less than this. */
const ROUNDING_MS = 1;

/** Redis's answer. It was decided at some time between `askedAt` and `answeredAt`, on the process's clock. */
interface Entry {
  readonly outcome: Outcome;
  readonly askedAt: number;
  readonly answeredAt: number;
}

/** Refuses in the process when Redis has just shown that it would refuse too. It never admits. */
export class RefusalCacheStore implements Store {
  private readonly entries = new IdMap<Entry>();
  private endOfTurn: Promise<void> | undefined;
  private clearTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {}

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    if (this.entries.size > 0) {
      const refusal = this.certainRefusal(operations, this.clock.now());
      if (refusal) return this.answerAtEndOfTurn(refusal);
      this.forget(operations);
    }
    return this.inner.apply(operations);
  }

  /** Call it with each of Redis's answers. */
  record(outcomes: Outcome[]): void {
    const refusal = outcomes.find(refuses);
    if (refusal) {
      this.remember(outcomes, refusal.sentAt);
    } else if (this.entries.size > 0) {
      // An earlier refusal may have arrived since these operations were sent.
      this.forget(outcomes.map(({ operation }) => operation));
    }
  }

  /**
   * A fast path. Redis's answers come in batches, and so do these. A server that first reads many requests and then
   * answers them all is a third faster than one that takes them one by one.
   */
  private answerAtEndOfTurn(refusal: Outcome[]): Promise<Outcome[]> {
    this.endOfTurn ??= nextTurnOfTheLoop().then(() => {
      this.endOfTurn = undefined;
    });
    return this.endOfTurn.then(() => refusal);
  }

  /** The outcomes, if the states that we remember show that Redis would refuse this list now. */
  private certainRefusal(operations: readonly Operation[], now: number): Outcome[] | undefined {
    const states: (State | undefined)[] = [];
    // Redis's clock is now somewhere between these two times.
    let earliest = Infinity;
    let latest = -Infinity;
    for (const operation of operations) {
      const entry = this.entries.get(operation.id);
      if (!entry || !isFresh(entry, now) || !canBeRefusedHere(operation)) return undefined;
      const { outcome, askedAt, answeredAt } = entry;
      states.push(storedAfter(outcome));
      earliest = Math.min(earliest, outcome.state.at + (now - answeredAt));
      latest = Math.max(latest, outcome.state.at + (now - askedAt));
    }

    const outcomes = applyAll(operations, states, earliest);
    // A block has to start in Redis, where every process sees it.
    if (outcomes.some(({ changed }) => changed)) return undefined;

    // The refusal must still hold at the latest time that Redis's clock may show.
    const mustLastMs = latest - earliest + ROUNDING_MS;
    const isCertain = outcomes.some((outcome) => refuses(outcome) && retryAfterMs(outcome) >= mustLastMs);
    return isCertain ? outcomes : undefined;
  }

  private remember(outcomes: Outcome[], askedAt: number | undefined): void {
    if (askedAt === undefined || outcomes.some(({ degraded }) => degraded)) return;
    this.scheduleClearing();
    // To forget admits nobody. It only costs a call to Redis.
    if (this.entries.size + outcomes.length > MAX_ENTRIES) this.entries.clear();

    const answeredAt = this.clock.now();
    for (const outcome of outcomes) this.entries.set(outcome.operation.id, { outcome, askedAt, answeredAt });
  }

  /** The timer is on real time, so that it also fires under a manual clock that stands still. */
  private scheduleClearing(): void {
    this.clearTimer ??= setTimeout(() => {
      this.clearTimer = undefined;
      this.entries.clear();
    }, FRESH_MS).unref();
  }

  private forget(operations: readonly Operation[]): void {
    for (const { id } of operations) this.entries.delete(id);
  }
}

function isFresh({ askedAt, answeredAt }: Entry, now: number): boolean {
  const clockSteppedBack = now < answeredAt;
  return !clockSteppedBack && now - askedAt < FRESH_MS;
}

function canBeRefusedHere(operation: Operation): boolean {
  if (operation.type !== 'take') return false;
  // A slot can come free at any moment, so one refusal says nothing about the next.
  if (operation.lease > 0) return false;
  // A claim has to reach Redis.
  return !operation.claim?.wanted;
}
