import type { Demand } from '../core/operation.js';
import type { Charge } from './charge.js';
import type { Engine } from './engine.js';
import { FirstTries, goesOneByOne } from './first-try.js';
import { demandsOf, type Departure, departureOf } from './held-requests.js';
import type { WaitRefusal } from './queue/line.js';
import type { Queue, WaitOptions } from './queue/queue.js';
import { notAvailable } from './queue/refusals.js';
import type { Reporter } from './reporter.js';
import { type Refusal, Reservation } from './reservation.js';

export interface Wait extends Omit<WaitOptions, 'order' | 'notBefore' | 'wasStalled'> {
  /** From `Queue.nextOrder`, if the call was made earlier than now. */
  readonly order?: number;
  /** The turns that leaky buckets have given a request already. See held-requests.ts. */
  readonly held?: readonly Charge[];
}

/** A call that may have to wait. Its times are on the process's clock. */
interface WaitingCall<D extends Demand = Demand> {
  readonly demands: readonly D[];
  readonly departures: readonly Departure[];
  /** Its own demands, and those of its departures. */
  readonly allDemands: readonly Demand[];
  readonly wait: Wait;
  readonly startedAt: number;
  /** The latest of the turns that it has been given. */
  readonly notBefore: number;
}

/**
 * Where every wait begins and ends. It gives the call to the queue, unless a first try finds room for it, and makes a
 * reservation of the answer. queue/queue.ts tells the steps in between.
 */
export class Waiting {
  /** How many calls are in the queue, by the limit's name. */
  readonly countsByName = new Map<string, number>();
  private readonly firstTries: FirstTries;

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly reporter: Reporter,
  ) {
    this.firstTries = new FirstTries(engine, queue);
  }

  /** Rejects only if the wait is cancelled. */
  reserve<D extends Demand>(demands: readonly D[], wait: Wait): Promise<Reservation<D>> {
    const { engine } = this;
    // The time to open or wake the store is no part of the wait.
    if (!engine.isReady) return engine.open().then(() => this.reserve(demands, wait));
    if (engine.isClosed && demands.length > 0) {
      const refusal = notAvailable(demands[0], 'the app has closed');
      return Promise.resolve(new Reservation([], refusal as Refusal<D>));
    }

    return this.waitForRoom(toCall(demands, wait, engine.clock.now()));
  }

  /** Keep this one async function. If one way out of it took more microtasks than another, calls would change order. */
  private async waitForRoom<D extends Demand>(call: WaitingCall<D>): Promise<Reservation<D>> {
    const { firstTries, queue } = this;
    const { clock } = this.engine;
    const { allDemands, wait, notBefore, startedAt } = call;
    const { group, signal, onWait, order = queue.nextOrder() } = wait;

    let wasStalled = false;
    if (this.maySkipQueue(call)) {
      const ownTry = firstTries.begin(allDemands, startedAt);
      const tried = await ownTry;
      firstTries.end(allDemands, ownTry);
      if (tried.type === 'admitted') {
        if (!signal?.aborted) return this.admit(call, tried.charges, 0);
        for (const charge of tried.charges) void charge.refund();
      }
      wasStalled = tried.type === 'stalled';
    } else {
      const earlierTries = firstTries.follow(allDemands);
      if (earlierTries) {
        await earlierTries;
        firstTries.end(allDemands, earlierTries);
      }
    }

    const maxWaitMs = Math.max(0, wait.maxWaitMs - (clock.now() - startedAt));
    this.count(call, 1);
    const result = await queue.wait(allDemands, { maxWaitMs, group, signal, onWait, order, notBefore, wasStalled });
    this.count(call, -1);

    if (result.type === 'aborted') throw signal?.aborted ? signal.reason : new Error('The wait was cancelled.');
    if (result.type === 'refused') return this.refuse(result.refusal, call.departures);
    return this.admit(call, result.charges, clock.now() - startedAt);
  }

  private maySkipQueue({ demands, allDemands, wait, notBefore, startedAt }: WaitingCall): boolean {
    // Only the queue can end a wait before the store has answered. Slots and windows need the try more than that.
    if (wait.signal && demands.some(({ rule }) => rule.hasRate)) return false;
    const hasTurnToCome = notBefore > startedAt;
    const isUnlikelyToFit = demands.some(goesOneByOne);
    return !hasTurnToCome && !isUnlikelyToFit && this.firstTries.isAlone(allDemands);
  }

  private count({ demands, departures }: WaitingCall, change: 1 | -1): void {
    for (const { rule } of [...demands, ...departures.map(({ held }) => held.demand)]) {
      const count = (this.countsByName.get(rule.name) ?? 0) + change;
      if (count > 0) this.countsByName.set(rule.name, count);
      else this.countsByName.delete(rule.name);
    }
  }

  private admit<D extends Demand>(
    call: WaitingCall<D>,
    allCharges: readonly Charge[],
    waitedMs: number,
  ): Reservation<D> {
    // If a held request is refunded later, the bucket that has spaced it is refunded too.
    for (const { held, spacing } of call.departures) held.departure = chargeFor(spacing, allCharges);

    const charges = call.demands.map((demand) => chargeFor(demand, allCharges));
    for (const charge of charges) {
      charge.waitedMs = waitedMs;
      charge.reportTo(this.reporter);
    }
    return new Reservation(charges);
  }

  private refuse<D extends Demand>(refusal: WaitRefusal, departures: readonly Departure[]): Reservation<D> {
    // The caller does not know the demands of a departure, so the refusal names the leaky bucket's own.
    const departure = departures.find((each) => demandsOf(each).includes(refusal.demand));
    const demand = departure?.held.demand ?? refusal.demand;
    this.reporter.reportFailedWait(refusal.decision, demand, this.engine.backend.now());
    return new Reservation([], { ...refusal, demand: demand as D });
  }
}

function toCall<D extends Demand>(demands: readonly D[], wait: Wait, startedAt: number): WaitingCall<D> {
  const departures: Departure[] = [];
  const allDemands: Demand[] = [...demands];
  let notBefore = -Infinity;
  for (const charge of wait.held ?? []) {
    const departure = departureOf(charge, demands[0]?.priority ?? charge.demand.priority);
    departures.push(departure);
    allDemands.push(...demandsOf(departure));
    notBefore = Math.max(notBefore, charge.turnAt);
  }
  return { demands, departures, allDemands, wait, startedAt, notBefore };
}

function chargeFor<D extends Demand>(demand: D, charges: readonly Charge[]): Charge<D> {
  return charges.find((charge) => charge.demand === demand) as Charge<D>;
}
