// How limits hold when Redis fails. Each step names its file in this folder.
//
// 1. While Redis is up, we remember each state that it answers with: last-seen.ts.
// 2. While it is down, this process decides by itself: local-limiter.ts. It starts from the state that it last saw.
//    The other processes do the same, so each one follows only its share of the limit: share.ts.
// 3. Each change that we make here is a debt, because Redis has not got it: debts.ts.
// 4. When Redis is back, we bring it up to date, one caller at a time: catch-up.ts. If Redis has lost data, we first
//    restore the state that we last saw: recovery.ts. Then we repay the debt, and forget the local state.
//
// A single call that fails is treated in the same way, also if Redis does not count as down. Under any `onOutage`, a
// call that a frozen Redis had already received is applied once when it wakes.
import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import type { OutagePolicy } from '../../config/module-options.js';
import { applyAll } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import type { Operation, Outcome } from '../../core/operation.js';
import type { RemoteStore } from '../remote-store.js';
import { type Store, Unreachable } from '../store.js';
import { CatchUp } from './catch-up.js';
import { LastSeen } from './last-seen.js';
import { LocalLimiter } from './local-limiter.js';
import { Recovery } from './recovery.js';

const LOCAL_ANSWERS_PER_TURN = 1024;
/** The failure of a call that we did not even send. */
const KNOWN_OUTAGE = new Unreachable('Redis is down');

/** Answers while Redis is down, and brings Redis up to date afterwards. */
export class FallbackStore implements Store {
  readonly lastSeen: LastSeen;
  readonly recovery: Recovery;
  readonly catchUp: CatchUp;
  private readonly local: LocalLimiter;
  /** Counts from the last time that we let the event loop run. */
  private localAnswers = 0;
  private nextTurn: Promise<void> | undefined;

  constructor(
    private readonly remote: RemoteStore,
    clock: Clock,
    private readonly policy: OutagePolicy,
  ) {
    this.lastSeen = new LastSeen(clock, remote);
    this.recovery = new Recovery(this.lastSeen);
    this.local = new LocalLimiter(clock, remote, this.lastSeen);
    this.catchUp = new CatchUp(remote, this.recovery, this.local);
  }

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    if (!this.remote.reaches(operations[0].id)) return this.answerLocally(operations, KNOWN_OUTAGE);

    // Redis must learn what it has missed about a caller before it decides that caller's next request.
    if (this.catchUp.isNeeded) {
      for (const operation of operations) this.catchUp.sendBefore(operation);
    }
    return this.remote.apply(operations, (failure) => this.answerLocally(operations, failure));
  }

  /** Remembers what Redis has answered. */
  record(outcomes: Outcome[], now: number): void {
    for (const outcome of outcomes) {
      // If the call was made before we knew of a loss, its answer is about to replace the state that we must restore.
      this.catchUp.restoreIfLost(outcome.operation);
      this.lastSeen.record(outcome, now);
      this.local.followHistory(outcome);
    }
  }

  clear(): void {
    this.lastSeen.clear();
    this.local.clear();
  }

  private async answerLocally(operations: readonly Operation[], failure: Unreachable): Promise<Outcome[]> {
    const outcomes = operations.some(needsRedis) ? undefined : this.decide(operations, failure);

    // If all answers came at once, a loop of calls would never let the process hear that Redis is back.
    this.localAnswers++;
    if (this.localAnswers > LOCAL_ANSWERS_PER_TURN) await this.letEventLoopRun();

    return outcomes ?? Promise.reject(failure);
  }

  private letEventLoopRun(): Promise<void> {
    this.nextTurn ??= nextTurnOfTheLoop().then(() => {
      this.localAnswers = 0;
      this.nextTurn = undefined;
    });
    return this.nextTurn;
  }

  private decide(operations: readonly Operation[], failure: Unreachable): Outcome[] {
    // A payment is for requests from before the outage, so it is owed under every policy.
    const isCounted = this.policy === 'local' || operations[0].type === 'pay';
    const outcomes = isCounted ? this.local.decide(operations, failure.late) : this.decideWithoutCounting(operations);
    for (const outcome of outcomes) outcome.degraded = true;

    if (failure !== KNOWN_OUTAGE) void this.catchUpAfter(failure, operations);
    return outcomes;
  }

  /** For the policies 'allow' and 'deny'. No outcome is marked as taken, so that nothing is refunded later. */
  private decideWithoutCounting(operations: readonly Operation[]): Outcome[] {
    const refusal = this.policy === 'deny' ? 'unavailable' : undefined;
    return applyAll(operations, [], this.local.now()).map((outcome) => ({
      ...outcome,
      reason: outcome.reason === 'too-costly' ? outcome.reason : refusal,
      taken: false,
    }));
  }

  /**
   * The debts of a call that failed cannot wait for the end of an outage. A few lost calls start no outage, and a late
   * reply can come after the outage has ended.
   */
  private async catchUpAfter(failure: Unreachable, operations: readonly Operation[]): Promise<void> {
    await failure.late;
    for (const { id } of operations) void this.catchUp.send(id);
  }
}

/** These operations fail in an outage. We could only note them here, and the process might end before Redis gets them. */
function needsRedis(operation: Operation): boolean {
  if (operation.type === 'adjust') return operation.strict;
  return operation.type === 'block' || operation.type === 'unblock' || operation.type === 'reset';
}
