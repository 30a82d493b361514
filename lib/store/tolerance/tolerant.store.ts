// How a limit with `tolerance` admits without waiting for Redis. Each step names its file in this folder.
//
// 1. Redis decides a caller's first request. Its answer opens an account, which is good for a few seconds: account.ts.
// 2. While the account shows plenty of room, we admit here, and put the cost on a tab: tab.ts.
// 3. A few milliseconds later we pay the tab, and Redis's answer renews the account: payer.ts.
//
// Everything else goes to Redis, behind the open tabs. So only Redis refuses, and only Redis starts a block.
//
// Each of n processes may leave unpaid one nth of the room that it sees, and at most one nth of the tolerance.
// Say that the limit fills up at some moment. A process that has had no answer since then adds at most its part of the
// tolerance. One that has had an answer sees only the room that has come back since, and takes at most its part of that.
// So all of them together pass the limit by at most the tolerance.
import { apply } from '../../core/apply.js';
import type { Clock } from '../../core/clock.js';
import type { Operation, Outcome, Take } from '../../core/operation.js';
import type { RemoteStore } from '../remote-store.js';
import type { Store } from '../store.js';
import type { Account } from './account.js';
import { Accounts } from './accounts.js';
import { Pacer } from './pacer.js';
import { Payer } from './payer.js';

/** A payment needs time to reach Redis. So Redis decides the requests that come this close to the end of a period. */
const PERIOD_MARGIN_MS = 100;

/** Admits a caller who is far from the limit at once, and charges Redis a moment later. It never refuses. */
export class TolerantStore implements Store {
  private readonly accounts: Accounts;
  private readonly payer: Payer;
  private readonly pacer = new Pacer();
  private isClosed = false;

  constructor(
    private readonly inner: Store,
    private readonly remote: RemoteStore,
    private readonly clock: Clock,
  ) {
    this.accounts = new Accounts(clock);
    this.payer = new Payer(inner, clock);
  }

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    if (!operations.every(isTolerant)) return this.forward(operations);

    const now = this.clock.now();
    if (this.payer.isDue(now)) this.payAndYield();
    const outcomes = this.admit(operations, now);
    return outcomes ? this.pacer.answer(outcomes) : this.askRedis(operations, now);
  }

  /** Call it with each of Redis's answers. */
  record(outcomes: Outcome[]): void {
    if (this.accounts.size === 0) return;
    for (const outcome of outcomes) this.accounts.get(outcome.operation.id)?.follow(outcome);
  }

  payAll(): Promise<void> {
    return this.payer.payAll();
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.payer.payAll();
    this.accounts.clear();
  }

  /** Redis must hear of a caller's earlier requests before anything else about that caller. */
  private forward(operations: readonly Operation[]): Promise<Outcome[]> {
    if (this.accounts.size > 0 && operations.some(this.hasOpenTab)) this.payer.send();
    return this.inner.apply(operations);
  }

  private readonly hasOpenTab = ({ id }: Operation): boolean => this.accounts.get(id)?.openTab !== undefined;

  private async askRedis(takes: readonly Take[], now: number): Promise<Outcome[]> {
    const accounts = takes.map(({ id }) => this.accounts.open(id));
    const outcomes = await this.forward(takes);
    accounts.forEach((account, i) => account?.renew(outcomes[i], now));
    return outcomes;
  }

  /** If all answers came at once, a loop of calls would hold up the timers, Redis's answers, and the rest of the app. */
  private payAndYield(): void {
    this.payer.send();
    this.pacer.gather();
  }

  /** Admits all the takes. Or it changes nothing, and returns undefined. */
  private admit(takes: readonly Take[], now: number): Outcome[] | undefined {
    if (this.isClosed || this.payer.isBehind || !this.remote.isCounted) return undefined;

    const outcomes: Outcome[] = [];
    for (const take of takes) {
      const outcome = this.tryTake(take, now);
      if (!outcome) return undefined;
      outcomes.push(outcome);
    }

    for (const outcome of outcomes) this.putOnTab(outcome, now);
    this.payer.sendSoon(now);
    return outcomes;
  }

  /** The outcome of the take, if this process may admit it. */
  private tryTake(take: Take, now: number): Outcome | undefined {
    const account = this.accounts.get(take.id);
    if (!account?.isFresh(now) || !this.remote.reaches(take.id)) return undefined;

    const { estimate } = account;
    // Our estimate of Redis's clock wavers with each reply, which must not look like a step back.
    const redisTime = Math.max(now + this.remote.clockOffset, estimate?.at ?? -Infinity);
    const outcome = apply(take, estimate, redisTime);

    const mayAdmit = outcome.taken && this.isWithinShare(take, outcome, account);
    return mayAdmit && msUntilVoid(outcome) > PERIOD_MARGIN_MS ? outcome : undefined;
  }

  private isWithinShare({ rule, units, ceiling }: Take, { used }: Outcome, account: Account): boolean {
    const usedBefore = used - units;
    const roomUnits = ceiling + units - usedBefore;
    const toleratedUnits = rule.tolerance * rule.capacityUnits;
    const unpaidUnits = rule.round(account.unpaidTokens) + units;
    return unpaidUnits * this.remote.processes <= Math.min(roomUnits, toleratedUnits);
  }

  private putOnTab(outcome: Outcome, now: number): void {
    if (outcome.added === 0) return;
    const take = outcome.operation as Take;
    const account = this.accounts.get(take.id)!;
    account.estimate = outcome.state;
    outcome.receipt = this.payer.add(account, take, now + msUntilVoid(outcome));
  }
}

/** A held request and a call from the queue need a turn, which only Redis can give. */
function isTolerant(operation: Operation): operation is Take {
  if (operation.rule.tolerance === 0 || operation.type !== 'take') return false;
  const isFromQueue = operation.withinMs !== undefined || operation.claim !== undefined;
  return !isFromQueue && !operation.rule.delays;
}

/**
 * How long until a take's charge no longer counts, because its period or its window has ended. A bucket's charge has no
 * such end: it starts to drain only when the use ahead of it has gone, and other processes may have added to that.
 */
function msUntilVoid({ operation, state, added }: Outcome): number {
  if (added === 0 || operation.rule.hasRate) return Infinity;
  return operation.rule.msUntil(state, 0);
}
