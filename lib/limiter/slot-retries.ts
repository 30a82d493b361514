import { setTimeout as sleep } from 'node:timers/promises';
import { refuses } from '../core/apply.js';
import { IdMap } from '../core/id.js';
import type { Outcome, Take } from '../core/operation.js';
import type { Engine } from './engine.js';

/** In real time, because they wait for another process. */
const PAUSES_MS = [2, 8, 32];
/** A key that stayed full is refused at once for up to this long. So a flood of refusals adds little work for Redis. */
const FULL_FOR_MS = 1000;

/**
 * Asks again before a slot is refused. A client can have its answer from one process, and reach the next process, before
 * the first one's release has reached Redis. It would then be refused its own slot.
 */
export class SlotRetries {
  /** For each id, how many requests are asking again. */
  private readonly asking = new IdMap<number>();
  private readonly full = new IdMap<true>();

  constructor(private readonly engine: Engine) {}

  /** Gives the last answer to the takes. `outcomes` are the first. */
  after(takes: readonly Take[], outcomes: Outcome[]): Outcome[] | Promise<Outcome[]> {
    if (!lacksOnlySlots(outcomes)) return outcomes;
    const { rule, id } = outcomes.find(refuses)!.operation;
    // No more requests than there are slots can be waiting for a release of their own.
    if (this.full.has(id) || (this.asking.get(id) ?? 0) >= rule.capacity) return outcomes;
    return this.retry(takes, outcomes);
  }

  private async retry(takes: readonly Take[], first: Outcome[]): Promise<Outcome[]> {
    const { id } = first.find(refuses)!.operation;
    this.asking.set(id, (this.asking.get(id) ?? 0) + 1);
    let outcomes = first;
    for (const pauseMs of PAUSES_MS) {
      await sleep(pauseMs);
      outcomes = await this.engine.apply(takes);
      if (!lacksOnlySlots(outcomes)) break;
    }
    const others = this.asking.get(id)! - 1;
    if (others > 0) this.asking.set(id, others);
    else this.asking.delete(id);

    if (lacksOnlySlots(outcomes)) {
      if (this.full.size === 0) setTimeout(() => this.full.clear(), FULL_FOR_MS).unref();
      this.full.set(id, true);
    }
    return outcomes;
  }
}

/** Whether Redis refused the list, and would have admitted it with free slots. */
function lacksOnlySlots(outcomes: readonly Outcome[]): boolean {
  const lacksSlot = ({ operation, reason, degraded }: Outcome): boolean =>
    operation.rule.holdsSlots && reason === 'exhausted' && !degraded;
  return outcomes.some(refuses) && outcomes.filter(refuses).every(lacksSlot);
}
