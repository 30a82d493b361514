import { LEASE_MS } from '../../core/action.js';
import { apply, applyAll } from '../../core/apply.js';
import { historyLifetimeMs } from '../../core/block-history.js';
import type { Clock } from '../../core/clock.js';
import { type Id, IdMap } from '../../core/id.js';
import { adjust, type Operation, type Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import { RelatedValues } from '../memory/related-values.js';
import { StateTable } from '../memory/state-table.js';
import type { RemoteStore } from '../remote-store.js';
import type { LateReply } from '../store.js';
import { type Debt, Debts } from './debts.js';
import type { LastSeen } from './last-seen.js';
import { operationShare } from './share.js';

/** Decides in an outage. It starts from what the process last saw, follows its share, and notes what it owes Redis. */
export class LocalLimiter {
  /** A debt lives no longer than its state, so the table's cap bounds both. */
  readonly debts = new Debts();
  /** Its histories of blocks also follow Redis's answers, so that an outage goes on with the next step. */
  readonly related = new RelatedValues();
  /** An entry's mark is the number of shares that the caller's limit was divided into. */
  private readonly table: StateTable;
  /** The part of a caller's refunds that was more than this process's share of their use. */
  private readonly refundedElsewhere = new IdMap<{ tokens: number; at: number }>();
  private decided = 0;

  constructor(
    private readonly clock: Clock,
    private readonly remote: Pick<RemoteStore, 'processes' | 'clockOffset'>,
    private readonly lastSeen: LastSeen,
  ) {
    this.table = new StateTable(clock, (id) => {
      this.debts.delete(id);
      this.refundedElsewhere.delete(id);
    });
  }

  /** Our estimate of Redis's clock. */
  now(): number {
    return this.clock.now() + this.remote.clockOffset;
  }

  /** If Redis may have got the operations too, what we owe is known only with its `late` reply. */
  decide(operations: readonly Operation[], late: Promise<LateReply> | undefined): Outcome[] {
    const shares = operations.map(({ id }) => this.sharesOf(id));
    const local = operations.map((operation, i) => operationShare(asLocal(operation), shares[i]));
    const states = local.map((operation, i) => this.load(operation, shares[i]));
    const outcomes = applyAll(local, states, this.now(), this.related.of(local));
    outcomes.forEach((outcome, i) => {
      const debt = this.debtFor(operations[i], outcome, shares[i]);
      const isChanged = outcome.changed || debt.owed !== 0;
      if (shares[i] > 1) outcome.whole = { capacity: debt.rule.capacity, level: debt.expected };
      if (late) void late.then((reply) => this.debts.add(outcome.operation.id, reconcile(debt, reply, i), this.now()));
      else if (isChanged) this.debts.add(outcome.operation.id, debt, outcome.state.at);
      if (isChanged) this.save(outcome, shares[i], debt.owed < 0);
    });
    return outcomes;
  }

  /** Removes a caller's debt, for paying it. Use that no longer counts here is not owed. */
  withdrawDebt(id: Id): Debt | undefined {
    const [now, state] = [this.now(), this.table.stateOf(id, this.remote.clockOffset)];
    const debt = this.debts.withdraw(id, now);
    return debt && state ? { ...debt, owed: Math.min(debt.owed, debt.share.levelAt(state, now)) } : debt;
  }

  /** Takes back a debt whose payment failed. */
  async putBack(id: Id, debt: Debt, late: Promise<LateReply> | undefined): Promise<void> {
    const reply = late ? await late : 'rejected';
    const paid = { ...debt, owed: 0, doubtful: 0, blockedMs: 0, history: undefined };
    this.debts.add(id, Array.isArray(reply) ? paid : reconcile(debt, reply, 0), this.now());
  }

  /** From now on, Redis knows more about this caller than we do. */
  forget(id: Id): void {
    if (!this.debts.has(id)) this.table.delete(id);
  }

  clear(): void {
    this.table.clear();
  }

  private sharesOf(id: Id): number {
    return this.table.get(id)?.mark ?? (this.lastSeen.isSoleCaller(id) ? 1 : this.remote.processes);
  }

  private load({ rule, id }: Operation, shares: number): State | undefined {
    const own = this.table.stateOf(id, this.remote.clockOffset);
    const seen = own ? undefined : this.lastSeen.get(id);
    return seen ? rule.shareOf(seen, shares) : own;
  }

  private save(outcome: Outcome, shares: number, isRefund: boolean): void {
    const { id, rule } = outcome.operation;
    // A refund that Redis owes must outlive a state that it has emptied.
    const refundMs = isRefund || this.debts.isRefund(id) ? (rule.windowMs(outcome.state) ?? 0) : 0;
    // So must a history of blocks that Redis has yet to hear of.
    const history = this.debts.historyOf(id) ?? outcome.history;
    const historyMs = history ? historyLifetimeMs(history, outcome.state.at) : 0;
    // Slots that are all released must stay so, or we would start again from the lease that we last saw in Redis.
    const releaseMs = rule.holdsSlots ? LEASE_MS : 0;
    const keepMs = Math.max(refundMs, historyMs, releaseMs);
    this.table.save(this.table.get(id), outcome, this.clock.now(), shares, keepMs);
    this.related.save(outcome);
  }

  private debtFor(operation: Operation, outcome: Outcome, shares: number): Debt {
    const { rule, id } = operation;
    const share = outcome.operation.rule;
    const { at, level } = outcome.state;
    const added = outcome.added / share.unitsPerToken;
    // Slots are not owed. Their holders renew or release them.
    const owed = rule.holdsSlots ? 0 : (this.wholeRefund(operation, shares, at) ?? added);
    const before = this.refundedElsewhere.get(id);
    const refunded = (before ? rule.remainderOf(before.tokens, before.at, at) : 0) + (owed < 0 ? added - owed : 0);
    if (owed < 0 && refunded > 0) this.refundedElsewhere.set(id, { tokens: refunded, at });
    const seen = shares > 1 ? apply(adjust(rule, id, 0), this.lastSeen.get(id), at).state.level : 0;
    const expected = Math.max(0, level + seen - seen / shares - refunded);
    const refusalBlockMs = outcome.reason === 'exhausted' ? outcome.state.blockedMs : 0;
    const blockedMs = operation.type === 'observe' ? operation.blockMs : refusalBlockMs;
    const history = blockedMs > 0 ? outcome.history : undefined;
    return { rule, share, at, owed, doubtful: 0, expected, order: this.decided++, blockedMs, history };
  }

  /** Redis has all of a charge that was made there, so its refund must not be cut to our share. */
  private wholeRefund(operation: Operation, shares: number, now: number): number | undefined {
    if (shares === 1 || operation.type !== 'settle' || operation.units >= 0) return undefined;
    const { charge, id, rule } = operation;
    const seen = this.lastSeen.get(id);
    // A charge from an earlier outage is there too, because we pay our debts before Redis answers anything else.
    const isInRedis = !charge.degraded || (seen !== undefined && seen.at > charge.state.at);
    return isInRedis ? apply(asLocal(operation), seen, now).added / rule.unitsPerToken : undefined;
  }
}

/** We have not seen the refunds of other processes, so we assume that no use is ahead of a charge made in Redis. */
function asLocal(operation: Operation): Operation {
  if (operation.type !== 'settle' || operation.charge.degraded) return operation;
  return { ...operation, charge: { ...operation.charge, levelBefore: 0 } };
}

/** What is still owed for the operation at `index`, now that we know what Redis made of it. */
function reconcile(debt: Debt, reply: LateReply, index: number): Debt {
  if (reply === 'rejected') return debt;
  if (reply === 'unknown') return { ...debt, owed: 0, doubtful: debt.doubtful + debt.owed };
  const { added, operation } = reply[index];
  // These set a level, and Redis has set it.
  const isSettled = debt.rule.holdsSlots || operation.type === 'observe';
  return { ...debt, owed: isSettled ? 0 : debt.owed - added / debt.rule.unitsPerToken };
}
