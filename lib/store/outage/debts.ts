import type { RepayAction } from '../../core/action.js';
import { type BlockHistory, mergeHistories } from '../../core/block-history.js';
import { type Id, IdMap, keptId } from '../../core/id.js';
import type { Operation } from '../../core/operation.js';
import { NEGLIGIBLE_TOKENS, type Rule } from '../../core/rule.js';

/** A change that Redis has not got, or may not have got. Amounts are in tokens. */
export interface Debt {
  /** The caller's whole limit, and the share of it that this process followed. */
  readonly rule: Rule;
  readonly share: Rule;
  /** When the amounts were last brought up to date, on Redis's clock. */
  readonly at: number;
  /** Negative if Redis owes a refund. */
  readonly owed: number;
  /** Sent, but never answered. Redis may already have it, so we apply it only as far as its level is off. */
  readonly doubtful: number;
  /** The level that Redis should have with this debt. Of two debts, the one with the higher `order` knows better. */
  readonly expected: number;
  readonly order: number;
  /** A block that began in this process. One that we only saw in Redis may have been lifted since. */
  readonly blockedMs: number;
  /** The caller's history after that block, if blocks grow. */
  readonly history: BlockHistory | undefined;
}

/** What this process owes Redis for each caller. */
export class Debts {
  private readonly byId = new IdMap<Debt>();

  get size(): number {
    return this.byId.size;
  }

  ids(): Id[] {
    return this.byId.ids();
  }

  has(id: Id): boolean {
    return this.byId.has(id);
  }

  ruleOf(id: Id): Rule | undefined {
    return this.byId.get(id)?.rule;
  }

  historyOf(id: Id): BlockHistory | undefined {
    return this.byId.get(id)?.history;
  }

  isRefund(id: Id): boolean {
    return (this.byId.get(id)?.owed ?? 0) < 0;
  }

  add(id: Id, debt: Debt, now: number): void {
    const before = this.byId.get(id);
    let sum = aged(debt, now);
    if (before) {
      const { owed, doubtful, expected, order, blockedMs, history } = aged(before, now);
      sum = {
        ...sum,
        owed: sum.owed + owed,
        doubtful: sum.doubtful + doubtful,
        ...(order > sum.order && { expected, order }),
        blockedMs: Math.max(sum.blockedMs, blockedMs),
        history: sum.history && history ? mergeHistories(sum.history, history) : (sum.history ?? history),
      };
    }
    this.byId.set(before ? id : keptId(id), sum);
  }

  /** Removes the debt, and returns what is left of it. */
  withdraw(id: Id, now: number): Debt | undefined {
    const debt = this.byId.get(id);
    this.byId.delete(id);
    return debt && aged(debt, now);
  }

  delete(id: Id): void {
    this.byId.delete(id);
  }
}

/** Also if there is nothing to pay, because we may have missed the answers that told us the state. */
export function repayment(
  id: Id,
  { rule, owed, doubtful, expected, blockedMs, history }: Debt,
): Operation<RepayAction> | undefined {
  const isWholeRefund = owed < 0 && owed - Math.floor(owed) < NEGLIGIBLE_TOKENS;
  const [units, doubtfulUnits] = [rule.round(isWholeRefund ? Math.floor(owed) : owed), rule.round(doubtful)];
  if (rule.holdsSlots && blockedMs === 0) return undefined;
  return {
    type: 'repay',
    rule,
    id,
    units,
    doubtfulUnits,
    expectedUnits: rule.round(expected),
    blockMs: blockedMs,
    history,
  };
}

/** A debt drains as the use would have. Otherwise a long outage would end in a long lock-out. */
function aged(debt: Debt, now: number): Debt {
  const { rule, share, at, owed, doubtful, expected, blockedMs } = debt;
  const left = (tokens: number): number =>
    tokens < 0 ? -rule.remainderOf(-tokens, at, now) : share.remainderOf(tokens, at, now);
  return {
    ...debt,
    at: now,
    owed: left(owed),
    doubtful: left(doubtful),
    expected: rule.remainderOf(expected, at, now),
    blockedMs: Math.max(0, blockedMs - Math.max(0, now - at)),
  };
}
