// A fast path. Most calls that may wait find room at once. So a call that would pass nobody first asks the store by
// itself, and goes to the queue only if there is no room.
import { refuses } from '../core/apply.js';
import { IdMap } from '../core/id.js';
import { ceilingOf, type Demand } from '../core/operation.js';
import { Charge } from './charge.js';
import type { Engine } from './engine.js';
import { hasDrained } from './queue/admission.js';
import { waitingTake } from './queue/claim-keeper.js';
import type { Queue } from './queue/queue.js';
import { hasMissedTurn } from './queue/stalls.js';

/** How a first try has ended. */
export type TryResult =
  | { readonly type: 'admitted'; readonly charges: readonly Charge[] }
  | { readonly type: 'refused' }
  /** There was room, but the answer came too late for the call to go now: see queue/stalls.ts. */
  | { readonly type: 'stalled' };

/** Makes first tries, and keeps later calls behind them. */
export class FirstTries {
  /** For each id that a call needs on its way to the queue: the try that this call waits for, its own or another's. */
  private readonly awaited = new IdMap<Promise<unknown>>();

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
  ) {}

  /** Whether no call in this process waits for any of these limits, in the queue or before it. */
  isAlone(demands: readonly Demand[]): boolean {
    return demands.every(({ id }) => this.queue.countWaiters(id) === 0 && !this.awaited.has(id));
  }

  /** Asks the store for a turn that is now. Await it at once, so that this call goes on before those behind it. */
  begin(demands: readonly Demand[], sentAt: number): Promise<TryResult> {
    const { engine } = this;
    const takes = demands.map((demand) => waitingTake(engine, demand, 0));
    const answerDueAt = this.queue.roundTrip.answerDueAt(sentAt);
    const tried = engine.apply(takes).then((outcomes): TryResult => {
      if (outcomes.some(refuses)) return { type: 'refused' };
      const charges = demands.map((demand, i) => new Charge(engine, demand, takes[i], outcomes[i]));
      return this.admitIfInTime(charges, sentAt, answerDueAt);
    });
    for (const { id } of demands) this.awaited.set(id, tried);
    return tried;
  }

  /** What to await, if earlier calls for these limits may yet come to the queue. They must get there first. */
  follow(demands: readonly Demand[]): Promise<unknown> | undefined {
    const earlier = [...new Set(demands.flatMap(({ id }) => this.awaited.get(id) ?? []))];
    if (earlier.length === 0) return undefined;

    // Calls that await the same promise go on together and in order, so the queue can sort them by priority.
    const tried = earlier.length === 1 ? earlier[0] : Promise.all(earlier);
    for (const { id } of demands) this.awaited.set(id, tried);
    return tried;
  }

  /** Call it when what `begin` or `follow` gave has resolved. */
  end(demands: readonly Demand[], tried: Promise<unknown>): void {
    for (const { id } of demands) {
      if (this.awaited.get(id) === tried) this.awaited.delete(id);
    }
  }

  private admitIfInTime(charges: readonly Charge[], sentAt: number, answerDueAt: number): TryResult {
    const now = this.engine.clock.now();
    // A refusal would not do for this, because it may come from the process's own cache.
    this.queue.roundTrip.noteAnswer(sentAt, now);
    const isLate = charges.some(({ take }) => hasMissedTurn({ take, turnAt: answerDueAt }, now));
    if (!isLate) return { type: 'admitted', charges };

    for (const charge of charges) {
      if (!hasDrained({ outcome: charge.outcome, turnAt: answerDueAt }, now)) void charge.refund();
    }
    return { type: 'stalled' };
  }
}

/** Whether the limit lets no two such calls go together. A busy limit of that sort has no room, so a try is wasted. */
export function goesOneByOne({ rule, cost, priority }: Demand): boolean {
  if (!rule.hasRate) return false;
  const unitsBesideCall = ceilingOf(rule, cost, priority, 0);
  return unitsBesideCall < rule.unitsToCharge(cost);
}
