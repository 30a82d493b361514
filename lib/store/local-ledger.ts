import { blockedAt, type Outcome, usedAt } from '../bucket/arithmetic.js';
import { Action, adjust, asksAdmission, type Charge, peek, take } from '../bucket/charge.js';
import type { Clock } from '../bucket/clock.js';
import { createRule, type Rule } from '../bucket/rule.js';
import { BucketTable } from './bucket-table.js';
import { MemoryStore } from './memory.store.js';

interface Debt {
  readonly rule: Rule;
  /** Tokens at the time `at`; negative when Redis owes a refund. */
  readonly owed: number;
  readonly at: number;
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
    const entry = this.table.save(outcome, outcome);
    entry.level /= this.instances;
    entry.tokensPerMs /= this.instances;
    entry.capacity /= this.instances;
  }

  /** Charges `inDoubt` may have reached Redis, so they count here but are not owed. */
  decide(charges: readonly Charge[], inDoubt: boolean): Outcome[] {
    const outcomes = this.memory.applyNow(charges.map((charge) => this.shareOf(charge)));
    outcomes.forEach(({ taken, blockedMs }, i) => {
      const spent = taken || charges[i].action === Action.Adjust;
      if (spent || blockedMs > 0) this.owe(charges[i], spent && !inDoubt ? charges[i].cost : 0);
    });
    return outcomes;
  }

  owe({ id, rule }: Charge, tokens: number): void {
    const entry = this.table.get(id);
    if (!entry) return;
    const at = this.clock.now();
    const owed = this.stillOwed(id, at) + tokens;
    this.debts.set(id, { rule, owed, at });
    if (owed < 0) entry.keepUntil = at - owed / rule.tokensPerMs;
  }

  /**
   * Takes a debt off the books, as the charge that pays it. The charge also lifts Redis's level to
   * the ledger's, which makes up for decisions lost on the way without counting any twice.
   */
  withdraw(id: string): Charge | undefined {
    const debt = this.debts.get(id);
    const entry = this.table.get(id);
    if (!debt || !entry) return undefined;
    const now = this.clock.now();
    const owed = this.stillOwed(id, now);
    this.debts.delete(id);
    const floor = usedAt(entry, { ...debt.rule, tokensPerMs: entry.tokensPerMs }, now);
    return adjust(debt.rule, id, owed, { floor, blockMs: blockedAt(entry, now) });
  }

  clear(): void {
    this.table.clear();
    this.debts.clear();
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
