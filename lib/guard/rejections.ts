import { apply } from '../core/apply.js';
import { relatedId } from '../core/key.js';
import { adjust, type Demand, peek, take } from '../core/operation.js';
import type { Outcome } from '../core/state.js';
import type { Limiter } from '../limiter/limiter.js';
import { StateTable } from '../store/memory/state-table.js';

/** One request's way through the app's guards. */
export interface Attempt {
  /** If it was counted as rejected because the guards were slow, that is taken back. */
  pass(): void;
  reject(): void;
}

interface Crowd {
  /** The cost of the requests that are in the guards now. */
  cost: number;
  count: number;
  readonly waiting: (() => void)[];
}

/**
 * Protects against guessing when a limit is checked after the app's guards. Requests that they reject are counted
 * in a bucket of their own, and once that is used up, requests are refused before the guards.
 *
 * A request that passes costs no call to the store. To stop parallel guesses, only as many requests are let into the
 * guards at once as the bucket has room for. The others wait, because those ahead of them may all pass.
 */
export class Rejections {
  /** What the store last told us. */
  private readonly known: StateTable;
  private readonly crowds = new Map<string, Crowd>();

  constructor(private readonly limiter: Limiter) {
    this.known = new StateTable(limiter.clock);
  }

  /** Gives the refusal if the bucket is used up. */
  async enter(given: Demand): Promise<Attempt | Outcome> {
    const demand = { ...this.limiter.takeFor(given), id: relatedId(given.id, 'rejections') };
    const { rule, id, cost } = demand;
    for (;;) {
      const crowd = this.crowds.get(id);
      if (this.hasRoom(demand, crowd?.cost ?? 0)) break;
      if (crowd && crowd.count > 0) {
        await new Promise<void>((resolve) => crowd.waiting.push(resolve));
        continue;
      }
      // It may have been reset in another process, so the store has the last word.
      const [outcome] = await this.limiter.apply([{ ...take(rule, id, cost), units: 0 }]);
      this.remember(outcome);
      if (outcome.reason !== undefined) return (this.wakeNext(id), outcome);
      if (!this.crowds.get(id)?.count) break;
    }
    return this.admit(demand);
  }

  clear(): void {
    this.known.clear();
  }

  private hasRoom({ rule, id, cost }: Demand, costAhead: number): boolean {
    const now = this.limiter.now();
    const state = this.known.get(id, now - this.limiter.clock.now());
    return apply(peek(rule, id, cost + costAhead), state, now).reason === undefined;
  }

  private admit({ rule, id, cost }: Demand): Attempt {
    const crowd = this.crowds.get(id) ?? { cost: 0, count: 0, waiting: [] };
    this.crowds.set(id, crowd);
    crowd.cost += cost;
    crowd.count++;
    this.wakeNext(id);
    const leave = (): void => {
      crowd.cost = --crowd.count === 0 ? 0 : crowd.cost - cost;
      this.wakeNext(id);
    };
    const charge = async (tokens: number): Promise<void> =>
      this.remember((await this.limiter.apply([adjust(rule, id, tokens)]))[0]);
    let state: 'open' | 'passed' | 'rejected' = 'open';
    let charged: Promise<void>;
    return {
      pass() {
        if (state === 'open') leave();
        if (state === 'rejected') void charged.then(() => charge(-cost));
        state = 'passed';
      },
      reject() {
        if (state !== 'open') return;
        state = 'rejected';
        charged = charge(cost).then(leave);
      },
    };
  }

  private wakeNext(id: string): void {
    const crowd = this.crowds.get(id);
    const next = crowd?.waiting.shift();
    if (next) next();
    else if (crowd?.count === 0) this.crowds.delete(id);
  }

  private remember(outcome: Outcome): void {
    this.known.save(this.known.find(outcome.operation.id), outcome, this.limiter.clock.now());
  }
}
