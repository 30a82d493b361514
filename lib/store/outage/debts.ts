import type { RepayAction } from '../../core/action.js';
import { type BlockHistory, mergeHistories } from '../../core/block-history.js';
import { type Id, IdMap, keptId } from '../../core/id.js';
import type { Operation } from '../../core/operation.js';
import { NEGLIGIBLE_TOKENS, type Rule } from '../../core/rule.js';
import type { LateReply } from '../store.js';

/** The changes to one state that Redis has not got, or may not have got. Amounts are in tokens. */
export interface Debt {
  /** The caller's whole limit. */
  readonly rule: Rule;
  /** The part of that limit that this process followed. */
  readonly share: Rule;
  /** When the amounts were last brought up to date, on Redis's clock. */
  readonly at: number;
  /** What Redis certainly has not got. It is negative for a refund. */
  readonly owed: number;
  /** What was sent, but never answered. Redis applies it only as far as its level differs from `expectedLevel`. */
  readonly doubtful: number;
  /** The level that Redis should have once it has this debt. */
  readonly expectedLevel: number;
  /** Higher for a later decision. A late reply can add a debt after a newer one. */
  readonly order: number;
  /** What is left of a block that began in this process. A block that we only saw in Redis may have been lifted since. */
  readonly blockedMs: number;
  /** The caller's history after that block, if blocks grow. */
  readonly history: BlockHistory | undefined;
  /** Under `showKeys`. Redis may never have seen this caller. */
  readonly shownKey: string | undefined;
}

/** What this process owes Redis, as one debt for each id. */
export class Debts {
  private readonly byId = new IdMap<Debt>();

  get size(): number {
    return this.byId.size;
  }

  ids(): Iterable<Id> {
    return this.byId.ids();
  }

  /** The amounts are as they were at the debt's own time. */
  get(id: Id): Debt | undefined {
    return this.byId.get(id);
  }

  add(id: Id, debt: Debt, now: number): void {
    const added = drained(debt, now);
    const existing = this.byId.get(id);
    if (existing) this.byId.set(id, sumOf(drained(existing, now), added));
    else this.byId.set(keptId(id), added);
  }

  /** Removes the debt, and returns what is left of it. */
  takeOut(id: Id, now: number): Debt | undefined {
    const debt = this.byId.get(id);
    this.byId.delete(id);
    return debt && drained(debt, now);
  }

  delete(id: Id): void {
    this.byId.delete(id);
  }

  clear(): void {
    this.byId.clear();
  }
}

/**
 * The operation that gives a debt to Redis. It is sent even if nothing is owed, because its answer tells us the state,
 * and we may have missed earlier answers. Slots need none but for a block: their holders renew or release them.
 */
export function repaymentOf(id: Id, debt: Debt): Operation<RepayAction> | undefined {
  const { rule, owed, doubtful, expectedLevel, blockedMs, history, shownKey } = debt;
  if (rule.holdsSlots && blockedMs === 0) return undefined;

  const isAlmostWholeRefund = owed < 0 && owed - Math.floor(owed) < NEGLIGIBLE_TOKENS;
  return {
    type: 'repay',
    rule,
    id: { ...id, shownKey },
    units: rule.round(isAlmostWholeRefund ? Math.floor(owed) : owed),
    doubtfulUnits: rule.round(doubtful),
    expectedUnits: rule.round(expectedLevel),
    blockMs: blockedMs,
    history,
  };
}

/**
 * What is left of a debt, now that we know what became of the call that we stopped waiting for.
 * @param index The place in that call of the operation that the debt is for.
 */
export function debtAfter(reply: LateReply, debt: Debt, index: number): Debt {
  if (reply === 'rejected') return debt;
  if (reply === 'unknown') return { ...debt, owed: 0, doubtful: debt.doubtful + debt.owed };

  const { operation, added } = reply[index];
  // These operations set a level and do not add to it, and Redis has set that level.
  const setsLevel = debt.rule.holdsSlots || operation.type === 'observe';
  const addedInRedis = added / debt.rule.unitsPerToken;
  return { ...debt, owed: setsLevel ? 0 : debt.owed - addedInRedis };
}

/** A debt drains as the use would have drained. Otherwise a long outage would end in a long lock-out. */
function drained(debt: Debt, now: number): Debt {
  const { rule, share, at } = debt;
  // Our use drains at the rate of our share. A refund is for use in Redis, which drains at the whole rate.
  const remainderOf = (tokens: number): number =>
    tokens < 0 ? -rule.remainderOf(-tokens, at, now) : share.remainderOf(tokens, at, now);
  const elapsedMs = Math.max(0, now - at);
  return {
    ...debt,
    at: now,
    owed: remainderOf(debt.owed),
    doubtful: remainderOf(debt.doubtful),
    expectedLevel: rule.remainderOf(debt.expectedLevel, at, now),
    blockedMs: Math.max(0, debt.blockedMs - elapsedMs),
  };
}

/** Both debts must have the same time. */
function sumOf(existing: Debt, added: Debt): Debt {
  // The later decision knows better which level to expect.
  const later = existing.order > added.order ? existing : added;
  return {
    ...added,
    owed: added.owed + existing.owed,
    doubtful: added.doubtful + existing.doubtful,
    expectedLevel: later.expectedLevel,
    order: later.order,
    blockedMs: Math.max(added.blockedMs, existing.blockedMs),
    history: mergeIfBoth(added.history, existing.history),
    shownKey: existing.shownKey ?? added.shownKey,
  };
}

function mergeIfBoth(first: BlockHistory | undefined, second: BlockHistory | undefined): BlockHistory | undefined {
  if (first && second) return mergeHistories(first, second);
  return first ?? second;
}
