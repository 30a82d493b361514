import type { RouteLimit } from '../../guard/request/route/route-limit.js';
import type { Route } from '../../guard/request/route/route.js';

/**
 * Stops the boot if a limit with `charge: 'operation'` has different costs on different fields.
 * The first field would set the price of all the others, and the client chooses which field is first.
 */
export function checkOperationCosts(routes: readonly Route[]): void {
  const allLimits = routes.flatMap(({ limits }) => limits);
  const firstByTag = new Map<string, RouteLimit>();
  for (const limit of allLimits) {
    if (!limit.perOperation) continue;
    const first = firstByTag.get(limit.rule.tag) ?? limit;
    firstByTag.set(limit.rule.tag, first);

    if (costOf(limit) === costOf(first)) continue;
    throw new TypeError(
      `${limit.place}: "cost" is ${costOf(limit)}, but it is ${costOf(first)} for the same limit in ${first.place}. ` +
        `With "charge: 'operation'" there is one charge, so give both the same cost, or leave "charge" out.`,
    );
  }
}

function costOf({ cost }: RouteLimit): number | string {
  return typeof cost === 'number' ? cost : 'a callback';
}
