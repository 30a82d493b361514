// In an outage, the processes cannot see each other's use. So each one follows an equal share of every limit.
import { adjust, observe, type Operation, pay, peek, take } from '../../core/operation.js';
import { roomTimes } from '../../core/room.js';
import type { Rule } from '../../core/rule.js';

/** The operation that this process applies in place of one that was meant for Redis. */
export function localOperation(operation: Operation, shareCount: number): Operation {
  const whole = withNoUseAhead(operation);
  return shareCount === 1 ? whole : underShare(whole, shareCount);
}

/** We have not seen the refunds of other processes, so we assume that no use is ahead of a charge made in Redis. */
function withNoUseAhead(operation: Operation): Operation {
  if (operation.type !== 'settle' || operation.charge.degraded) return operation;
  return { ...operation, charge: { ...operation.charge, levelBefore: 0 } };
}

function underShare(operation: Operation, shareCount: number): Operation {
  const { id } = operation;
  const share = shareOfRule(operation.rule, shareCount);
  switch (operation.type) {
    case 'take': {
      const { units, ceiling } = take(share, id, operation.cost, operation.priority, operation.withinMs);
      const chargesNothing = operation.units === 0;
      return { ...operation, rule: share, units: chargesNothing ? 0 : units, ceiling };
    }
    case 'peek':
      return peek(share, id, operation.cost);
    case 'adjust':
      return adjust(share, id, operation.tokens);
    case 'pay':
      return pay(share, id, operation.tokens);
    case 'observe':
      return observe(share, id, operation.tokens / shareCount, operation.blockMs);
    case 'settle':
      return { ...operation, rule: share, units: share.toUnits(operation.tokens) };
    case 'renew':
      return { ...operation, rule: share };
    default:
      return operation;
  }
}

function shareOfRule(rule: Rule, shareCount: number): Rule {
  const room = roomTimes(rule.room, 1 / shareCount);
  // The rule that follows a temporary override is divided too.
  const expiry = rule.expiry && { at: rule.expiry.at, next: shareOfRule(rule.expiry.next, shareCount) };
  return rule.dividedBy(shareCount, { ...room, expiry });
}
