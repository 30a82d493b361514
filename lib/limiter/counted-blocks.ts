// Under `count`, a request is charged first and may be refunded later. So a limit can be full of requests that will not
// count, and that must not start a `blockFor`. We keep a second count, of only the requests that did count.
import { relatedId } from '../core/id.js';
import { adjust, type Demand, type Outcome, type Take } from '../core/operation.js';
import type { Engine } from './engine.js';

/** Whether the demand's take must not start a block by itself. `startBlocks` does that afterwards, if it is right. */
export function holdsBackBlock({ counts, rule }: Demand): boolean {
  return counts !== undefined && rule.blockMs > 0;
}

export function holdBackBlock(demand: Demand, take: Take): Take {
  return holdsBackBlock(demand) ? { ...take, blockMs: 0 } : take;
}

/** The request has ended, and this much of its charge stays. */
export function noteCounted(engine: Engine, { rule, id }: Take, cost: number): void {
  if (rule.blockMs > 0 && cost > 0) void engine.apply([adjust(rule, relatedId(id, 'counted'), cost)]);
}

/** Starts the blocks that refused takes have held back, if the requests that counted are enough to refuse them. */
export function startBlocks(engine: Engine, takes: readonly Take[], outcomes: Outcome[]): Promise<Outcome[]> {
  return Promise.all(takes.map((take, i) => startBlock(engine, take, outcomes[i])));
}

async function startBlock(engine: Engine, take: Take, outcome: Outcome): Promise<Outcome> {
  const { rule, id } = take;
  const wasHeldBack = take.blockMs === 0 && rule.blockMs > 0;
  if (!wasHeldBack || outcome.reason !== 'exhausted') return outcome;

  // We ask with the same take, and not with a peek, so that its priority counts here too. With 0 units it adds nothing.
  const [counted] = await engine.apply([{ ...take, id: relatedId(id, 'counted'), units: 0 }]);
  if (counted.reason !== 'exhausted') return outcome;

  const [blocked] = await engine.apply([{ ...take, units: 0, ...engine.blocksUnder(rule) }]);
  return blocked.reason ? blocked : outcome;
}
