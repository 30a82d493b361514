import { type Decision, toDecision } from '../core/decision.js';
import type { Demand, Outcome } from '../core/operation.js';
import type { Limiter } from './limiter.js';
import type { Stats } from './support/stats.js';

/**
 * A fast path for `consume`, which needs no reservation and, in memory, no list. Without it, the memory store is a
 * third slower. Gives undefined if the call must take the usual way.
 */
export function consumeQuickly({ engine, reporter }: Limiter, demand: Demand): Promise<Decision> | undefined {
  if (!engine.isReady || reporter.hasSubscribers) return undefined;
  const take = engine.takeFor(demand);
  const { memory, store } = engine.backend;
  const { stats } = reporter;
  if (memory) return Promise.resolve(conclude(memory.takeOne(take), stats));
  return store.apply([take]).then((outcomes) => conclude(outcomes[0], stats));
}

function conclude(outcome: Outcome, stats: Stats | undefined): Decision {
  stats?.countDecision(outcome);
  return toDecision(outcome);
}
