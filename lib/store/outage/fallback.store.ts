import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import type { OutagePolicy } from '../../config/module-options.js';
import { applyAll } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import { type Id, IdMap } from '../../core/id.js';
import type { Operation, Outcome, Target } from '../../core/operation.js';
import { type RemoteStore, rethrow } from '../remote-store.js';
import { type Store, Unreachable } from '../store.js';
import { repayment } from './debts.js';
import { LastSeen } from './last-seen.js';
import { LocalLimiter } from './local-limiter.js';
import { Recovery } from './recovery.js';

/** Catching up goes a few callers at a time, so that live requests do not queue behind all of them. */
const CALLERS_AT_ONCE = 512;
/** A loop of calls that are all answered at once would never let the process hear that Redis is back. */
const ANSWERS_PER_TURN = 1024;
const KNOWN_OUTAGE = new Unreachable('Redis is down');

/** Answers while Redis is down, and brings Redis up to date afterwards. */
export class FallbackStore implements Store {
  readonly lastSeen: LastSeen;
  readonly recovery: Recovery;
  private readonly local: LocalLimiter;
  /** How many payments are on their way for each id. */
  private readonly payments = new IdMap<number>();
  private answered = 0;
  private nextTurn: Promise<void> | undefined;

  constructor(
    private readonly remote: RemoteStore,
    clock: Clock,
    private readonly policy: OutagePolicy,
  ) {
    this.lastSeen = new LastSeen(clock, remote);
    this.recovery = new Recovery(this.lastSeen);
    this.local = new LocalLimiter(clock, remote, this.lastSeen);
  }

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    if (!this.remote.reaches(operations[0].id)) return this.answerHere(operations, KNOWN_OUTAGE);
    // Redis learns what it has missed about a caller before it decides that caller's next request.
    if (this.local.debts.size > 0 || this.recovery.isUnderWay) {
      for (const operation of operations) void this.catchUp(operation.id, operation);
    }
    return this.remote.apply(operations, (failure) => this.answerHere(operations, failure));
  }

  async catchUpAll(): Promise<void> {
    const ids = [...this.recovery.lostIds(), ...this.local.debts.ids()];
    for (let i = 0; i < ids.length; i += CALLERS_AT_ONCE) {
      await Promise.all(ids.slice(i, i + CALLERS_AT_ONCE).map((id) => this.catchUp(id)));
    }
  }

  clear(): void {
    this.lastSeen.clear();
    this.local.clear();
  }

  /** Notes what Redis has answered. */
  record(outcomes: Outcome[], now: number): void {
    for (const outcome of outcomes) {
      // This call was asked for before the loss was known, and its answer would replace what we have to restore.
      const { operation } = outcome;
      if (this.recovery.isUnderWay && this.recovery.isLost(operation.id)) void this.restore(operation.id, operation);
      this.lastSeen.record(outcome, now);
      this.local.related.histories.save(outcome);
    }
  }

  private async answerHere(operations: readonly Operation[], failure: Unreachable): Promise<Outcome[]> {
    const outcomes = operations.some(isStrict) ? undefined : this.decide(operations, failure);
    if (++this.answered > ANSWERS_PER_TURN) {
      await (this.nextTurn ??= nextTurnOfTheLoop().then(() => {
        this.answered = 0;
        this.nextTurn = undefined;
      }));
    }
    return outcomes ?? Promise.reject(failure);
  }

  private decide(operations: readonly Operation[], failure: Unreachable): Outcome[] {
    const { late } = failure;
    const outcomes = this.policy === 'local' ? this.local.decide(operations, late) : this.decideBlindly(operations);
    for (const outcome of outcomes) outcome.degraded = true;
    // A late reply can come after the recovery, and a few lost calls are no outage at all.
    if (failure !== KNOWN_OUTAGE) void Promise.resolve(late).then(() => operations.map(({ id }) => this.catchUp(id)));
    return outcomes;
  }

  /** Nothing is counted, so nothing is marked as taken, and nothing will be refunded. */
  private decideBlindly(operations: readonly Operation[]): Outcome[] {
    const refusal = this.policy === 'deny' ? 'unavailable' : undefined;
    return applyAll(operations, [], this.local.now()).map((outcome) => ({
      ...outcome,
      reason: outcome.reason === 'too-costly' ? outcome.reason : refusal,
      taken: false,
    }));
  }

  private catchUp(id: Id, next?: Operation): Promise<unknown> | undefined {
    if (!this.remote.reaches(id)) return undefined;
    const rule = this.local.debts.ruleOf(id);
    return Promise.all([this.restore(id, next ?? (rule && { rule, id })), this.repay(id)]);
  }

  private async restore(id: Id, next: Target | undefined): Promise<void> {
    const restore = this.recovery.restoreFor(id, next);
    if (!restore) return;
    await this.remote.apply([restore], rethrow).catch(() => {
      this.recovery.putBack(restore);
      this.retryLater(id);
    });
  }

  private async repay(id: Id): Promise<void> {
    const debt = this.local.withdrawDebt(id);
    if (!debt) return;
    const payment = repayment(id, debt);
    this.payments.set(id, (this.payments.get(id) ?? 0) + 1);
    try {
      if (payment) await this.remote.apply([payment], rethrow);
      this.endPayment(id);
    } catch (failure) {
      void this.local.putBack(id, debt, (failure as Unreachable).late).then(() => {
        this.endPayment(id);
        this.retryLater(id);
      });
    }
  }

  /** While another payment may still fail, we keep the caller's state. Without it, they would get a new share. */
  private endPayment(id: Id): void {
    const left = this.payments.get(id)! - 1;
    if (left > 0) return void this.payments.set(id, left);
    this.payments.delete(id);
    this.local.forget(id);
  }

  /** After a pause, because a server can reject a call and still count as up. */
  private retryLater(id: Id): void {
    if (this.remote.reaches(id)) setTimeout(() => void this.catchUp(id), 100).unref();
  }
}

/** We could only note these in the process, and it might end before Redis gets them. So they fail. */
function isStrict(operation: Operation): boolean {
  return operation.type === 'block' || operation.type === 'reset' || (operation.type === 'adjust' && operation.strict);
}
