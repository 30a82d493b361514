import { setTimeout as sleep } from 'node:timers/promises';
import { refuses } from '../core/apply.js';
import { type Id, IdMap } from '../core/id.js';
import type { Outcome, Take } from '../core/operation.js';
import type { Engine } from './engine.js';

/** The pauses before each retry. They are in real time, because they wait for another process. */
const PAUSES_MS = [2, 8, 32];
/** A key that stayed full is refused at once for up to this long. So a flood of refusals adds little work for Redis. */
const FULL_FOR_MS = 1000;

/**
 * Asks again before a slot is refused. A client can have its answer from one process, and reach the next process, before
 * the first one's release has reached Redis. It would then be refused its own slot.
 */
export class SlotRetries {
  /** For each id, how many requests are asking again. */
  private readonly retrying = new IdMap<number>();
  /** The ids that were still full after all the retries. */
  private readonly full = new IdMap<true>();

  constructor(private readonly engine: Engine) {}

  /** `outcomes` are the first answer to the takes. Gives the last answer. */
  retryIfNeeded(takes: readonly Take[], outcomes: Outcome[]): Outcome[] | Promise<Outcome[]> {
    if (!lacksOnlySlots(outcomes)) return outcomes;
    const { rule, id } = outcomes.find(refuses)!.operation;
    // No more requests than there are slots can be waiting for a release of their own.
    const hasEnoughRetrying = (this.retrying.get(id) ?? 0) >= rule.capacity;
    if (hasEnoughRetrying || this.full.has(id)) return outcomes;
    return this.retry(takes, id);
  }

  private async retry(takes: readonly Take[], fullId: Id): Promise<Outcome[]> {
    this.addRetrying(fullId, 1);
    let outcomes: Outcome[] = [];
    for (const pauseMs of PAUSES_MS) {
      await sleep(pauseMs);
      outcomes = await this.engine.apply(takes);
      if (!lacksOnlySlots(outcomes)) break;
    }
    this.addRetrying(fullId, -1);

    if (lacksOnlySlots(outcomes)) this.noteFull(fullId);
    return outcomes;
  }

  private addRetrying(id: Id, change: number): void {
    const count = (this.retrying.get(id) ?? 0) + change;
    if (count > 0) this.retrying.set(id, count);
    else this.retrying.delete(id);
  }

  private noteFull(id: Id): void {
    // One timer forgets all the ids together.
    if (this.full.size === 0) setTimeout(() => this.full.clear(), FULL_FOR_MS).unref();
    this.full.set(id, true);
  }
}

/** Whether Redis refused the list, and would have admitted it with free slots. */
function lacksOnlySlots(outcomes: readonly Outcome[]): boolean {
  const lacksSlot = ({ operation, reason, degraded }: Outcome): boolean =>
    operation.rule.holdsSlots && reason === 'exhausted' && !degraded;
  return outcomes.some(refuses) && outcomes.filter(refuses).every(lacksSlot);
}
