import { apply } from '../../core/apply.js';
import { type Id, IdMap } from '../../core/id.js';
import { detached } from '../../core/key.js';
import { adjust, type Operation, type Outcome, type Target } from '../../core/operation.js';
import type { Debt } from './debts.js';
import type { LastSeen } from './last-seen.js';
import { localOperation } from './share.js';

/** Works out what one local decision means for the whole limit in Redis. Amounts are in tokens. */
export class DebtCalculator {
  /** The part of a caller's refunds that did not fit in our share of their use. It lowers the other shares. */
  private readonly excessRefunds = new IdMap<{ tokens: number; at: number }>();
  private decisions = 0;

  constructor(private readonly lastSeen: LastSeen) {}

  /**
   * Takes in a decision, and returns its debt.
   * @param operation As it was meant for Redis, under the whole limit.
   * @param outcome As it was decided here, under one of `shareCount` shares.
   */
  add(operation: Operation, outcome: Outcome, shareCount: number): Debt {
    const { rule, id } = operation;
    const share = outcome.operation.rule;
    const { at, level } = outcome.state;

    const addedHere = outcome.added / share.unitsPerToken;
    const change = this.wholeRefund(operation, shareCount, at) ?? addedHere;
    // Slots are not owed. Their holders renew or release them.
    const owed = rule.holdsSlots ? 0 : change;

    let excessRefund = this.excessRefundOf(operation, at);
    if (owed < 0) {
      excessRefund += addedHere - owed;
      if (excessRefund > 0) this.excessRefunds.set(id, { tokens: excessRefund, at });
    }

    // Our local level began as one share of the level that we last saw. Redis has the other shares too.
    const seenLevel = shareCount > 1 ? this.seenLevelOf(operation, at) : 0;
    const ourShareOfSeen = seenLevel / shareCount;
    const expectedLevel = Math.max(0, level + seenLevel - ourShareOfSeen - excessRefund);

    const blockedMs = startedBlockMs(operation, outcome);
    const history = blockedMs > 0 ? outcome.history : undefined;
    const shownKey = id.shownKey && detached(id.shownKey);
    this.decisions++;
    return { rule, share, at, owed, doubtful: 0, expectedLevel, order: this.decisions, blockedMs, history, shownKey };
  }

  forget(id: Id): void {
    this.excessRefunds.delete(id);
  }

  clear(): void {
    this.excessRefunds.clear();
  }

  /**
   * Redis has all of a charge that was made there, so its refund must not be cut down to our share.
   * The result is negative. It is undefined if the operation is no such refund.
   */
  private wholeRefund(operation: Operation, shareCount: number, now: number): number | undefined {
    const isRefund = operation.type === 'settle' && operation.units < 0;
    if (!isRefund || shareCount === 1) return undefined;

    const { charge, id, rule } = operation;
    const seen = this.lastSeen.get(id);
    // A charge from an earlier outage is in Redis too, because we repay before Redis answers anything else.
    const wasRepaid = seen !== undefined && seen.at > charge.state.at;
    if (charge.degraded && !wasRepaid) return undefined;

    const underWholeLimit = localOperation(operation, 1);
    return apply(underWholeLimit, seen, now).added / rule.unitsPerToken;
  }

  private excessRefundOf({ rule, id }: Target, now: number): number {
    const refund = this.excessRefunds.get(id);
    return refund ? rule.remainderOf(refund.tokens, refund.at, now) : 0;
  }

  /** What is left by now of the level that we last saw in Redis. */
  private seenLevelOf({ rule, id }: Target, now: number): number {
    const noChange = adjust(rule, id, 0);
    return apply(noChange, this.lastSeen.get(id), now).state.level;
  }
}

/** The length of the block that this operation has started, or 0. */
function startedBlockMs(operation: Operation, outcome: Outcome): number {
  if (operation.type === 'observe') return operation.blockMs;
  return outcome.reason === 'exhausted' ? outcome.state.blockedMs : 0;
}
