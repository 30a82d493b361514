import { refuses } from '../core/apply.js';
import { groupBy } from '../core/group-by.js';
import { type Id, idText } from '../core/id.js';
import { type Operation, type Outcome, undo } from '../core/operation.js';
import type { Store } from './store.js';

/**
 * Keeps a list all or nothing, on a store that is atomic only within a group of ids, such as a Cluster slot. It charges
 * the groups side by side, and refunds them if one refuses. Another request may be refused before the refund arrives.
 */
export class SplitStore implements Store {
  /** @param onRefusal Gets all the outcomes of a list that was split and refused. */
  constructor(
    private readonly inner: Store,
    private readonly groupOf: (id: Id) => unknown,
    private readonly onRefusal?: (outcomes: Outcome[]) => void,
  ) {}

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    const isAtomic = operations.length === 1 || this.isOneGroup(operations);
    return isAtomic ? this.inner.apply(operations) : this.applyInGroups(operations);
  }

  private isOneGroup(operations: readonly Operation[]): boolean {
    const first = this.groupOf(operations[0].id);
    return operations.every(({ id }) => this.groupOf(id) === first);
  }

  private async applyInGroups(operations: readonly Operation[]): Promise<Outcome[]> {
    const groups = groupBy(operations, ({ id }) => this.groupOf(id));
    const outcomesByGroup = await Promise.all(groups.map((group) => this.inner.apply(group)));
    const outcomes = inOrderOf(operations, outcomesByGroup.flat());
    if (!outcomes.some(refuses)) return outcomes;

    const refunded = outcomes.map((outcome, i) => this.refund(operations[i], outcome));
    this.onRefusal?.(refunded);
    return refunded;
  }

  /** Returns the outcome as if nothing had been taken. */
  private refund(operation: Operation, outcome: Outcome): Outcome {
    if (operation.type !== 'take' || !outcome.taken) return outcome;
    // The refusal does not wait for the refund, or a decision could take two round trips.
    if (outcome.added > 0) this.inner.apply([undo(operation, outcome)]).catch(() => {});

    const used = outcome.used - outcome.added;
    const state = { ...outcome.state, level: used / outcome.operation.rule.unitsPerToken };
    return { ...outcome, state, used, added: 0, taken: false };
  }
}

function inOrderOf(operations: readonly Operation[], outcomes: Outcome[]): Outcome[] {
  const byId = new Map(outcomes.map((outcome) => [idText(outcome.operation.id), outcome]));
  return operations.map(({ id }) => byId.get(idText(id))!);
}
