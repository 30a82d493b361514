import { type Decision, toDecision } from '../core/decision.js';
import type { Demand, Outcome } from '../core/operation.js';
import type { Engine } from './engine.js';

/**
 * A fast path for `consume`, which needs no reservation and, in memory, no list. Without it, the memory store is a
 * third slower. Gives undefined if the call must take the usual way.
 */
export function consumeQuickly(engine: Engine, demand: Demand): Promise<Decision> | undefined {
  if (!engine.isReady || engine.events.observed) return undefined;
  const take = engine.takeFor(demand);
  const { memory, store } = engine.backend;
  return memory ? Promise.resolve(toDecision(memory.takeOne(take))) : store.apply([take]).then(onlyDecision);
}

function onlyDecision(outcomes: Outcome[]): Decision {
  return toDecision(outcomes[0]);
}
