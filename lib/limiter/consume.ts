import { type Decision, toDecision } from '../core/decision.js';
import type { Demand, Outcome } from '../core/operation.js';
import type { Ledger } from './ledger.js';

/**
 * A fast path for `consume`, which needs no reservation and, in memory, no list. Without it, the memory store is a
 * third slower. Gives undefined if the call must take the usual way.
 */
export function consumeQuickly(ledger: Ledger, demand: Demand): Promise<Decision> | undefined {
  if (!ledger.isReady || ledger.events.observed) return undefined;
  const take = ledger.takeFor(demand);
  const { memory, store } = ledger.backend;
  return memory ? Promise.resolve(toDecision(memory.takeOne(take))) : store.apply([take]).then(onlyDecision);
}

function onlyDecision(outcomes: Outcome[]): Decision {
  return toDecision(outcomes[0]);
}
