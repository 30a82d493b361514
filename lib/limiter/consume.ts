import { type Decision, toDecision } from '../core/decision.js';
import type { Demand, Outcome } from '../core/operation.js';
import type { Limiter } from './limiter.js';

/**
 * A fast path for `consume`, which needs no reservation and, in memory, no list. Without it, the memory store is a
 * third slower. Gives undefined if the call must take the usual way.
 */
export function consumeQuickly({ engine, reporter }: Limiter, demand: Demand): Promise<Decision> | undefined {
  if (!engine.isReady || reporter.hasSubscribers) return undefined;
  const take = engine.takeFor(demand);
  const { memory, store } = engine.backend;
  if (memory) return Promise.resolve(toDecision(memory.takeOne(take)));
  return store.apply([take]).then(onlyDecision);
}

function onlyDecision(outcomes: Outcome[]): Decision {
  return toDecision(outcomes[0]);
}
