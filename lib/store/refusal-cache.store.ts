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
  private expiry: NodeJS.Timeout | undefined;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {}

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    if (this.entries.size > 0) {
      const refusal = this.recall(operations, this.clock.now());
      if (refusal) return this.answerSoon(refusal);
      this.forget(operations);
    }
    return this.inner.apply(operations);
  }

  /** Call it with each of Redis's answers. */
  follow(outcomes: Outcome[]): void {
    if (outcomes.some(refuses)) this.remember(outcomes);
    // An earlier refusal may have arrived since these were sent.
    else if (this.entries.size > 0) this.forget(outcomes.map(({ operation }) => operation));
  }

  /**
   * At the end of this turn of the loop, as Redis's answers come in batches too. A server that first reads many
   * requests and then answers them all is a third faster than one that takes them one by one.
   */
  private answerSoon(refusal: Outcome[]): Promise<Outcome[]> {
    this.endOfTurn ??= nextTurnOfTheLoop().then(() => (this.endOfTurn = undefined));
    return this.endOfTurn.then(() => refusal);
  }

  private recall(operations: readonly Operation[], now: number): Outcome[] | undefined {
    const states: (State | undefined)[] = [];
    // Redis's clock is now somewhere between these two times.
    let [earliest, latest] = [Infinity, -Infinity];
    for (const operation of operations) {
      const entry = this.entries.get(operation.id);
      // A slot can come free at any moment, so a refusal of one says nothing about the next.
      if (!entry || operation.type !== 'take' || operation.lease > 0) return undefined;
      // A claim has to reach Redis.
      if (operation.claim?.wanted) return undefined;
      const { outcome, askedAt, answeredAt } = entry;
      if (now < answeredAt || now - askedAt >= FRESH_MS) return undefined;
      states.push(storedAfter(outcome));
      earliest = Math.min(earliest, outcome.state.at + (now - answeredAt));
      latest = Math.max(latest, outcome.state.at + (now - askedAt));
    }
    const outcomes = applyAll(operations, states, earliest);
    // A block has to start in Redis, where every process sees it.
    if (outcomes.some(({ changed }) => changed)) return undefined;
    // The retry time is rounded up, by less than the 1 ms added here.
    const isCertain = (outcome: Outcome): boolean => refuses(outcome) && retryAfterMs(outcome) >= latest - earliest + 1;
    return outcomes.some(isCertain) ? outcomes : undefined;
  }

  private remember(outcomes: Outcome[]): void {
    const askedAt = outcomes.find(refuses)!.sentAt;
    if (askedAt === undefined || outcomes.some(({ degraded }) => degraded)) return;
    // On real time, so that it also happens under a manual clock that stands still.
    this.expiry ??= setTimeout(() => {
      this.expiry = undefined;
      this.entries.clear();
    }, FRESH_MS).unref();
    // Forgetting admits nobody. It only costs a call to Redis.
    if (this.entries.size + outcomes.length > MAX_ENTRIES) this.entries.clear();
    const answeredAt = this.clock.now();
    for (const outcome of outcomes) this.entries.set(outcome.operation.id, { outcome, askedAt, answeredAt });
  }

  private forget(operations: readonly Operation[]): void {
    for (const { id } of operations) this.entries.delete(id);
  }
}
