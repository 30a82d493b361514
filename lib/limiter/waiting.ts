import { refuses } from '../core/apply.js';
import { IdMap } from '../core/id.js';
import { ceilingOf, type Demand } from '../core/operation.js';
import { Charge } from './charge.js';
import type { Engine } from './engine.js';
import { demandsOf, type Departure, departureOf } from './held-requests.js';
import { waitingTake } from './queue/claim-keeper.js';
import type { WaitRefusal } from './queue/line.js';
import type { Queue, WaitOptions } from './queue/queue.js';
import { notAvailable } from './queue/refusals.js';
import { hasMissedTurn } from './queue/stalls.js';
import type { Reporter } from './reporter.js';
import { type Refusal, Reservation } from './reservation.js';

export interface Wait extends Omit<WaitOptions, 'notBefore' | 'wasStalled'> {
  /** The turns that leaky buckets have given a request already. See held-requests.ts. */
  readonly held?: readonly Charge[];
}

/** A call that may have to wait. Its times are on the process's clock. */
interface Call<D extends Demand = Demand> {
  readonly demands: readonly D[];
  readonly departures: readonly Departure[];
  /** Its own demands, and those of its departures. */
  readonly allDemands: readonly Demand[];
  readonly wait: Wait;
  readonly startedAt: number;
  /** The latest of the turns that it has been given. */
  readonly notBefore: number;
}

/** The store's answer on the fast path. */
interface Tried {
  readonly charges: readonly Charge[];
  readonly hasRoom: boolean;
  /** Whether the answer came too late for its turn: see queue/stalls.ts. */
  readonly wasStalled: boolean;
}

/** Lets a call go on that has had to wait for an earlier call's try. */
type Resume = () => void;

/**
 * Where every wait begins and ends. It gives the call to the queue, unless the fast path finds room for it, and makes a
 * reservation of the answer. queue/queue.ts tells the steps in between.
 */
export class Waiting {
  /** How many calls are in the queue, by the limit's name. */
  readonly countsByName = new Map<string, number>();
  /** For each id that a call is trying on the fast path: the calls that have come for it since. */
  private readonly tries = new IdMap<Resume[]>();

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly reporter: Reporter,
  ) {}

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

  /** It is one function, so that all calls need as many microtasks to return, and so stay in order. */
  private async waitForRoom<D extends Demand>(call: Call<D>): Promise<Reservation<D>> {
    const { clock } = this.engine;
    const { allDemands, wait, notBefore, startedAt } = call;
    const { group, signal, onWait, order } = wait;

    let wasStalled = false;
    if (this.maySkipQueue(call)) {
      const tried = await this.tryWithoutQueue(call);
      this.endTry(call);
      wasStalled = tried.wasStalled;
      if (tried.hasRoom && !wasStalled && !signal?.aborted) return this.admit(call, tried.charges, 0);
      for (const charge of tried.charges) void charge.refund();
    }

    // An earlier call on the fast path may yet come to the queue, and must get there first.
    const laterCalls = allDemands.map(({ id }) => this.tries.get(id)).find(Boolean);
    if (laterCalls) await new Promise<void>((resume) => laterCalls.push(resume));

    const maxWaitMs = Math.max(0, wait.maxWaitMs - (clock.now() - startedAt));
    this.count(call, 1);
    const result = await this.queue.wait(allDemands, {
      maxWaitMs,
      group,
      signal,
      onWait,
      order,
      notBefore,
      wasStalled,
    });
    this.count(call, -1);

    if (result.type === 'aborted') throw signal?.aborted ? signal.reason : new Error('The wait was cancelled.');
    if (result.type === 'refused') return this.refuse(result.refusal, call.departures);
    return this.admit(call, result.charges, clock.now() - startedAt);
  }

  /** Whether the call will probably find room, and would pass nobody. A held request has had its turn already. */
  private maySkipQueue({ demands, allDemands, notBefore, startedAt }: Call): boolean {
    if (notBefore > startedAt || demands.some(goesOneByOne)) return false;
    return allDemands.every(({ id }) => this.queue.countWaiters(id) === 0 && !this.tries.has(id));
  }

  /** The fast path: it asks the store once, for a turn that is now. Call `endTry` afterwards. */
  private tryWithoutQueue({ allDemands, startedAt }: Call): Promise<Tried> {
    const { engine } = this;
    const { roundTrip } = this.queue;
    const takes = allDemands.map((demand) => waitingTake(engine, demand, 0));
    const laterCalls: Resume[] = [];
    for (const { id } of allDemands) this.tries.set(id, laterCalls);

    const answerDueAt = roundTrip.answerDueAt(startedAt);
    return engine.apply(takes).then((outcomes) => {
      const now = engine.clock.now();
      roundTrip.noteAnswer(startedAt, now);
      const charges = allDemands.map((demand, i) => new Charge(engine, demand, takes[i], outcomes[i]));
      const hasRoom = !outcomes.some(refuses);
      const wasStalled = hasRoom && takes.some((take) => hasMissedTurn(take, answerDueAt, now));
      return { charges, hasRoom, wasStalled };
    });
  }

  /** The later calls go on in a later microtask, so this call still reaches the queue before them. */
  private endTry({ allDemands }: Call): void {
    const laterCalls = this.tries.get(allDemands[0].id)!;
    for (const { id } of allDemands) this.tries.delete(id);
    for (const resume of laterCalls) resume();
  }

  private count({ demands, departures }: Call, change: 1 | -1): void {
    for (const { rule } of [...demands, ...departures.map(({ held }) => held.demand)]) {
      const count = (this.countsByName.get(rule.name) ?? 0) + change;
      if (count > 0) this.countsByName.set(rule.name, count);
      else this.countsByName.delete(rule.name);
    }
  }

  private admit<D extends Demand>(call: Call<D>, allCharges: readonly Charge[], waitedMs: number): Reservation<D> {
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

function toCall<D extends Demand>(demands: readonly D[], wait: Wait, startedAt: number): Call<D> {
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

/** Whether a bucket lets no two such calls go together. While it is in use, a try would only cost a round trip. */
function goesOneByOne({ rule, cost, priority }: Demand): boolean {
  return rule.hasRate && ceilingOf(rule, cost, priority, 0) < rule.unitsToCharge(cost);
}

function chargeFor<D extends Demand>(demand: D, charges: readonly Charge[]): Charge<D> {
  return charges.find((charge) => charge.demand === demand) as Charge<D>;
}
