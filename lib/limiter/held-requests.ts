// A leaky bucket gives a request its turn when the request comes, and the guard then *holds* it until that turn. But the
// turn knows nothing of a later stall or block. So at its turn, a held request passes through the queue as well.
//
// So a held request is charged before it waits, and is refunded if it gives up. A call of `acquire` is not held, even
// on a leaky bucket: it waits in the queue, and is charged only as it leaves.
import { relatedId } from '../core/id.js';
import type { Demand } from '../core/operation.js';
import type { Charge } from './charge.js';

/** What a held request asks of the queue as it leaves, for one leaky bucket. */
export interface Departure {
  /** The turn that the leaky bucket has given it. */
  readonly held: Charge;
  /**
   * The same cost in a second bucket with the same numbers. That bucket spaces the requests as they really leave.
   * It is in the store, beside the first, so it spaces the requests of all processes.
   */
  readonly spacing: Demand;
  /** It costs nothing, and fits unless the key is blocked. */
  readonly unblocked: Demand;
}

export function departureOf(held: Charge, priority: number): Departure {
  const { rule, id, cost } = held.take;
  const { key } = held.demand;
  return {
    held,
    spacing: { rule, id: relatedId(id, 'departures'), key, cost, priority },
    unblocked: { rule, id, key, cost: 0, priority, onlyIfUnblocked: true },
  };
}

export function demandsOf({ spacing, unblocked }: Departure): Demand[] {
  return [spacing, unblocked];
}
