import { adjust, observe, type Operation, peek, take } from '../../core/operation.js';
import { roomTimes } from '../../core/room.js';
import type { Rule } from '../../core/rule.js';

/** The same operation, under one process's share of the limit. */
export function operationShare(operation: Operation, processes: number): Operation {
  if (processes === 1) return operation;
  const { id } = operation;
  const share = ruleShare(operation.rule, processes);
  switch (operation.type) {
    case 'take': {
      const { units, ceiling } = take(share, id, operation.cost, operation.priority, operation.withinMs);
      return { ...operation, rule: share, units: operation.units && units, ceiling };
    }
    case 'peek':
      return peek(share, id, operation.cost);
    case 'adjust':
      return adjust(share, id, operation.tokens);
    case 'observe':
      return observe(share, id, operation.tokens / processes, operation.blockMs);
    case 'settle':
      return { ...operation, rule: share, units: share.toUnits(operation.tokens) };
    case 'renew':
      return { ...operation, rule: share };
    default:
      return operation;
  }
}

function ruleShare(rule: Rule, processes: number): Rule {
  const expiry = rule.expiry && { at: rule.expiry.at, next: ruleShare(rule.expiry.next, processes) };
  return rule.dividedBy(processes, { ...roomTimes(rule.room, 1 / processes), expiry });
}
