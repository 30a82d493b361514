import { apply } from '../core/apply.js';
import { BusyMap } from '../core/busy-map.js';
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

/** Calls the listener when the client leaves. Returns a function that stops listening. */
type OnLeave = (listener: () => void) => () => void;

/** An attempt, a refusal, or nothing if the client has left. */
type Entry = Attempt | Outcome | undefined;

interface Waiter {
  readonly demand: Demand;
  readonly deadline: number;
  finish(entry: Entry): void;
}

/** The requests of one caller that are in the guards now, or wait to go in. */
interface Crowd {
  readonly id: string;
  /** The cost and the number of those in the guards. */
  cost: number;
  count: number;
  /** In order of arrival. */
  readonly waiting: Set<Waiter>;
  isAskingStore: boolean;
}

/** Without this, a flood that is faster than the guards would make the queue grow for ever. */
const MAX_WAIT_MS = 10_000;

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
  private readonly crowds = new BusyMap<string, Crowd>();

  constructor(private readonly limiter: Limiter) {
    this.known = new StateTable(limiter.clock);
  }

  /** It gives a promise only if the request must wait. */
  enter(given: Demand, onLeave: OnLeave): Attempt | Promise<Entry> {
    const demand = this.demandFor(given);
    // The caller's own id is a string that we keep, so it is faster to look up than the bucket's.
    const { id } = given;
    const crowd = this.crowds.get(id) ?? { id, cost: 0, count: 0, waiting: new Set(), isAskingStore: false };
    this.crowds.set(id, crowd);
    const isFirst = crowd.waiting.size === 0 && !crowd.isAskingStore;
    if (isFirst && !this.guess(demand, crowd).reason) return this.admit(demand, crowd);
    return new Promise((resolve) => {
      const finish = (entry: Entry): void => {
        crowd.waiting.delete(waiter);
        stopListening();
        resolve(entry);
      };
      const waiter = { demand, deadline: this.limiter.clock.now() + MAX_WAIT_MS, finish };
      const stopListening = onLeave(() => finish(undefined));
      crowd.waiting.add(waiter);
      void this.advance(crowd);
    });
  }

  clear(): void {
    this.known.clear();
  }

  /** The caller may turn out to have other numbers, so nobody is refused here before something was rejected. */
  private demandFor(given: Demand): Demand {
    const overridden = this.limiter.takeFor(given).rule;
    const rule = overridden.capacity > 0 ? overridden : given.rule;
    return { rule, id: relatedId(given.id, 'rejections'), cost: Math.min(given.cost, rule.capacity) };
  }

  /** What the store would answer if the guards rejected all the requests that are in them now. */
  private guess({ rule, id, cost }: Demand, crowd: Crowd): Outcome {
    const now = this.limiter.now();
    const state = this.known.get(id, now - this.limiter.clock.now());
    return apply(peek(rule, id, cost + crowd.cost), state, now);
  }

  /** Answers the waiters in order, up to the first whose answer depends on the requests in the guards. */
  private async advance(crowd: Crowd): Promise<void> {
    if (crowd.isAskingStore) return;
    let refusal: { cost: number; outcome: Outcome } | undefined;
    for (const waiter of crowd.waiting) {
      const { demand } = waiter;
      let outcome = this.guess(demand, crowd);
      if (refusal && demand.cost >= refusal.cost) {
        outcome = refusal.outcome;
      } else if (outcome.reason && crowd.count > 0) {
        if (this.limiter.clock.now() < waiter.deadline) return;
        outcome = { ...outcome, reason: 'unavailable' };
      } else if (outcome.reason) {
        outcome = await this.askStore(demand, crowd);
        if (outcome.reason) refusal = { cost: demand.cost, outcome };
      }
      if (crowd.waiting.has(waiter)) waiter.finish(outcome.reason ? outcome : this.admit(demand, crowd));
    }
    if (crowd.count === 0) this.crowds.delete(crowd.id);
  }

  /** The bucket may have been reset in another process, so the store has the last word. */
  private async askStore({ rule, id, cost }: Demand, crowd: Crowd): Promise<Outcome> {
    crowd.isAskingStore = true;
    const [outcome] = await this.limiter.apply([{ ...take(rule, id, cost), units: 0 }]);
    crowd.isAskingStore = false;
    this.remember(outcome);
    return outcome;
  }

  private admit({ rule, id, cost }: Demand, crowd: Crowd): Attempt {
    crowd.cost += cost;
    crowd.count++;
    const leave = (): void => {
      crowd.cost = --crowd.count === 0 ? 0 : crowd.cost - cost;
      void this.advance(crowd);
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

  private remember(outcome: Outcome): void {
    this.known.save(this.known.find(outcome.operation.id), outcome, this.limiter.clock.now());
  }
}
