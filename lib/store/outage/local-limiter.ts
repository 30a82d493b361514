import { applyAll } from '../../core/apply.js';
import { historyLifetimeMs } from '../../core/block-history.js';
import type { Clock } from '../../core/clock.js';
import type { Id } from '../../core/id.js';
import type { Operation, Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import { RelatedValues } from '../memory/related-values.js';
import { StateTable } from '../memory/state-table.js';
import type { RemoteStore } from '../remote-store.js';
import type { LateReply } from '../store.js';
import { DebtCalculator } from './debt-calculator.js';
import { type Debt, debtAfter, Debts } from './debts.js';
import type { LastSeen } from './last-seen.js';
import { localOperation } from './share.js';

/** Decides in an outage. It starts from what the process last saw, follows its share, and notes what it owes Redis. */
export class LocalLimiter {
  /** A debt is dropped with its local state, so the bound of the table holds for the debts too. */
  readonly debts = new Debts();
  /** The local states. The mark of each is the number of shares that its limit was divided into. */
  private readonly table: StateTable;
  private readonly related = new RelatedValues();
  private readonly calculator: DebtCalculator;

  constructor(
    private readonly clock: Clock,
    private readonly remote: Pick<RemoteStore, 'processes' | 'clockOffset'>,
    private readonly lastSeen: LastSeen,
  ) {
    this.calculator = new DebtCalculator(lastSeen);
    this.table = new StateTable(clock, (droppedId) => {
      this.debts.delete(droppedId);
      this.calculator.forget(droppedId);
    });
  }

  /** Our estimate of Redis's clock. */
  now(): number {
    return this.clock.now() + this.remote.clockOffset;
  }

  /** @param late Set if Redis may have got the operations too. Then we know what we owe only when it resolves. */
  decide(operations: readonly Operation[], late: Promise<LateReply> | undefined): Outcome[] {
    const shareCounts = operations.map(({ id }) => this.shareCountOf(id));
    const localOperations = operations.map((operation, i) => localOperation(operation, shareCounts[i]));
    const states = localOperations.map((operation, i) => this.load(operation, shareCounts[i]));
    const outcomes = applyAll(localOperations, states, this.now(), this.related.of(localOperations));

    outcomes.forEach((outcome, i) => {
      const { id, rule } = operations[i];
      const shareCount = shareCounts[i];
      const debt = this.calculator.add(operations[i], outcome, shareCount);
      if (shareCount > 1) outcome.whole = { capacity: rule.capacity, level: debt.expectedLevel };

      const isChanged = outcome.changed || debt.owed !== 0;
      if (late) void late.then((reply) => this.debts.add(id, debtAfter(reply, debt, i), this.now()));
      else if (isChanged) this.debts.add(id, debt, outcome.state.at);
      if (isChanged) this.save(outcome, shareCount, debt);
    });
    return outcomes;
  }

  /** Call it with each of Redis's answers, so that blocks that grow go on with their next step in an outage. */
  followHistory(outcome: Outcome): void {
    this.related.histories.save(outcome);
  }

  /** Removes a debt, in order to repay it. */
  takeOutDebt(id: Id): Debt | undefined {
    const now = this.now();
    const debt = this.debts.takeOut(id, now);
    const state = this.table.stateOf(id, this.remote.clockOffset);
    if (!debt || !state) return debt;

    // Use that no longer counts here is not owed.
    const stillCounted = debt.share.levelAt(state, now);
    return { ...debt, owed: Math.min(debt.owed, stillCounted) };
  }

  /** Takes back a debt whose repayment got no answer in time. */
  async putBack(id: Id, debt: Debt, late: Promise<LateReply> | undefined): Promise<void> {
    const reply = late ? await late : 'rejected';
    const wasRepaid = Array.isArray(reply);
    // An empty debt is still sent. Its answer tells us the state, which a late reply does not.
    const emptyDebt = { ...debt, owed: 0, doubtful: 0, blockedMs: 0, history: undefined };
    this.debts.add(id, wasRepaid ? emptyDebt : debtAfter(reply, debt, 0), this.now());
  }

  /** Once Redis has all our changes, it knows more about this id than we do. */
  forgetIfRepaid(id: Id): void {
    if (!this.debts.get(id)) this.table.delete(id);
  }

  clear(): void {
    this.table.clear();
    this.debts.clear();
    this.calculator.clear();
  }

  /** Into how many shares this caller's limit is divided. The number stays the same while the local state lives. */
  private shareCountOf(id: Id): number {
    const entry = this.table.get(id);
    if (entry) return entry.mark;
    return this.lastSeen.isStickyCaller(id) ? 1 : this.remote.processes;
  }

  /** The local state, or else our share of the state that we last saw in Redis. */
  private load({ rule, id }: Operation, shareCount: number): State | undefined {
    const local = this.table.stateOf(id, this.remote.clockOffset);
    if (local) return local;
    const seen = this.lastSeen.get(id);
    return seen && rule.shareOf(seen, shareCount);
  }

  /**
   * Even an empty local state must outlive two things. One is the state that we last saw, or `load` would start from
   * that again, and undo a refund or a release. The other is its own debt, which is dropped with it.
   */
  private save(outcome: Outcome, shareCount: number, newDebt: Debt): void {
    const { id } = outcome.operation;
    const now = this.clock.now();
    const lastSeenMs = (this.lastSeen.entryOf(id)?.expiresAt ?? now) - now;
    const keepMs = Math.max(lastSeenMs, this.debtLifetimeMs(outcome, newDebt));
    this.table.save(this.table.get(id), outcome, now, shareCount, keepMs);
    this.related.save(outcome);
  }

  /** How long we may owe Redis something that the state does not show: a refund, or a history of blocks. */
  private debtLifetimeMs(outcome: Outcome, newDebt: Debt): number {
    const { operation, state } = outcome;
    const totalDebt = this.debts.get(operation.id);

    const owesRefund = newDebt.owed < 0 || (totalDebt !== undefined && totalDebt.owed < 0);
    const windowMs = operation.rule.windowMs(state) ?? 0;
    const refundMs = owesRefund ? windowMs : 0;

    const history = totalDebt?.history ?? outcome.history;
    const historyMs = history ? historyLifetimeMs(history, state.at) : 0;
    return Math.max(refundMs, historyMs);
  }
}
