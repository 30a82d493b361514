import { adjust, type Operation, peek, take } from '../../core/operation.js';

/** The same operation, under one process's share of the limit. */
export function operationShare(operation: Operation, processes: number): Operation {
  if (processes === 1) return operation;
  const { rule, id } = operation;
  // A share smaller than one request would refuse everything.
  const least = Math.min('cost' in operation ? operation.cost : 1, rule.capacity);
  const reserved = rule.reserved / processes;
  const capacity = Math.max(rule.capacity / processes, Math.min(least + reserved, rule.capacity));
  const share = rule.dividedBy(processes, { capacity, reserved });
  switch (operation.type) {
    case 'take': {
      const { units, ceiling } = take(share, id, operation.cost, operation.priority, operation.withinMs);
      return { ...operation, rule: share, units: operation.units && units, ceiling };
    }
    case 'peek':
      return peek(share, id, operation.cost);
    case 'adjust':
      return adjust(share, id, operation.tokens);
    case 'settle':
      return { ...operation, rule: share, units: share.toUnits(operation.tokens) };
    case 'renew':
      return { ...operation, rule: share };
    default:
      return operation;
  }
}
