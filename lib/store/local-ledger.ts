import { blockedAt, type Outcome, usedAt } from '../bucket/arithmetic.js';
import { Action, adjust, asksAdmission, type Charge, peek, take } from '../bucket/charge.js';
import type { Clock } from '../bucket/clock.js';
import { createRule, type Rule, toUnits } from '../bucket/rule.js';
import { BucketTable } from './bucket-table.js';
import { MemoryStore } from './memory.store.js';

interface Debt {
  readonly rule: Rule;
  /** Tokens at the time `at`; negative when Redis owes a refund. */
  readonly owed: number;
  readonly at: number;
  /** Tokens that were sent and not answered for. Redis may have them or not. */
  readonly inDoubt: number;
  /** Whether a block began here. One that was only seen in Redis may have been lifted since. */
  readonly blocks: boolean;
}

/**
 * This process's account of its callers: the levels it last saw in Redis, what it decides from them
 * in an outage, and what it then owes. Levels are kept as this process's share.
 */
export class LocalLedger {
  /** A debt lives no longer than its bucket, so the table's cap bounds both. */
  readonly debts = new Map<string, Debt>();
  private readonly table: BucketTable;
  private readonly memory: MemoryStore;

  constructor(
    private readonly clock: Clock,
    private readonly instances: number,
  ) {
    this.table = new BucketTable(clock, (id) => this.debts.delete(id));
    this.memory = new MemoryStore(clock, this.table);
  }

  observe(outcome: Outcome): void {
    const { id } = outcome.charge;
    // Until a debt is paid, the ledger knows more than Redis.
    if (this.debts.size > 0 && this.debts.has(id)) return;
    if (outcome.used === 0 && outcome.blockedMs === 0 && !this.table.get(id)) return;
    this.table.save(outcome, outcome, this.instances);
  }

  /** Charges `inDoubt` may have reached Redis, so they count here but are not owed. */
  decide(charges: readonly Charge[], inDoubt: boolean): Outcome[] {
    const outcomes = this.memory.applyNow(charges.map((charge) => this.shareOf(charge)));
    outcomes.forEach(({ taken, reason }, i) => {
      const charge = charges[i];
      if (taken || charge.action === Action.Adjust) this.owe(charge, charge.cost, inDoubt, false);
      else if (reason === 'exhausted' && charge.blockMs > 0) this.owe(charge, 0, false, true);
    });
    return outcomes;
  }

  /**
   * Takes a debt off the books, as the charge that pays it. What is in doubt is paid only as far as
   * Redis's level is below the ledger's, which makes up for lost calls without counting any twice.
   */
  withdraw(id: string): Charge | undefined {
    const debt = this.debts.get(id);
    const bucket = this.table.get(id);
    if (!debt || !bucket) return undefined;
    const now = this.clock.now();
    const owed = this.stillOwed(id, now);
    this.debts.delete(id);
    return adjust(debt.rule, id, owed, {
      floor: usedAt(bucket, { ...debt.rule, tokensPerMs: bucket.tokensPerMs }, now),
      lift: toUnits(debt.inDoubt, debt.rule.unitsPerToken),
      blockMs: debt.blocks ? blockedAt(bucket, now) : 0,
    });
  }

  /** Puts a payment that failed back on the books. */
  restore(payment: Charge, inDoubt: boolean): void {
    this.owe(payment, payment.cost, inDoubt, payment.blockMs > 0);
    this.owe(payment, payment.lift / payment.rule.unitsPerToken, true, false);
  }

  clear(): void {
    this.table.clear();
    this.debts.clear();
  }

  private owe({ id, rule }: Charge, tokens: number, doubtful: boolean, blocks: boolean): void {
    if (!this.table.get(id)) return;
    const at = this.clock.now();
    const before = this.debts.get(id);
    const owed = this.stillOwed(id, at) + (doubtful ? 0 : tokens);
    const inDoubt = (before?.inDoubt ?? 0) + (doubtful ? Math.max(0, tokens) : 0);
    this.debts.set(id, { rule, owed, at, inDoubt, blocks: blocks || before?.blocks === true });
    if (owed < 0) this.table.keepUntil(id, at - owed / rule.tokensPerMs);
  }

  /** A debt drains as its bucket would have, or a long outage would end in a long lock-out. */
  private stillOwed(id: string, now: number): number {
    const debt = this.debts.get(id);
    if (!debt || debt.owed <= 0) return debt?.owed ?? 0;
    return Math.max(0, debt.owed - (Math.max(0, now - debt.at) * debt.rule.tokensPerMs) / this.instances);
  }

  private shareOf(charge: Charge): Charge {
    if (this.instances === 1) return charge;
    const { rule, id, cost } = charge;
    const least = Math.min(asksAdmission(charge) ? cost : 1, rule.capacity);
    const share = createRule({
      ...rule,
      // A share smaller than one request would refuse everything.
      capacity: Math.max(rule.capacity / this.instances, least),
      immediate: Math.max(rule.immediate / this.instances, 1),
      periodMs: rule.periodMs * this.instances,
    });
    if (asksAdmission(charge)) return take(share, id, cost, charge.bookWithinMs);
    return charge.action === Action.Peek ? peek(share, id) : adjust(share, id, cost);
  }
}
