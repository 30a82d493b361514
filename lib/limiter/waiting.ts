import { refuses } from '../core/apply.js';
import { IdMap } from '../core/id.js';
import type { Demand } from '../core/operation.js';
import { Charge } from './charge.js';
import type { Engine } from './engine.js';
import { demandsOf, type Departure, departureOf } from './held-requests.js';
import { waitingTake } from './queue/claim-keeper.js';
import type { WaitRefusal } from './queue/line.js';
import type { Queue, WaitOptions } from './queue/queue.js';
import { notAvailable } from './queue/refusals.js';
import type { Reporter } from './reporter.js';
import { type Refusal, Reservation } from './reservation.js';

export interface Wait extends WaitOptions {
  /** The turns that leaky buckets have given a request already. See held-requests.ts. */
  readonly held?: readonly Charge[];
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

  /** Rejects only with the reason of the signal. */
  reserve<D extends Demand>(demands: readonly D[], wait: Wait): Promise<Reservation<D>> {
    const { engine } = this;
    // The time to open or wake the store is no part of the wait.
    if (!engine.isReady) return engine.open().then(() => this.reserve(demands, wait));
    if (engine.isClosed && demands.length > 0) {
      const refusal = notAvailable(demands[0], 'the app has closed');
      return Promise.resolve(new Reservation([], refusal as Refusal<D>));
    }

    const startedAt = engine.clock.now();
    const maySkipQueue = !wait.held?.length && demands.every((demand) => this.needsNoTurn(demand));
    if (maySkipQueue) return this.tryWithoutQueue(demands, wait, startedAt);
    return this.waitInQueue(demands, wait, startedAt);
  }

  /** Only buckets space their calls. If nobody else waits for a limit of another kind, a call needs only to find room. */
  private needsNoTurn({ rule, id }: Demand): boolean {
    return !rule.hasRate && this.queue.countWaiters(id) === 0 && !this.tries.has(id);
  }

  /** The fast path. It asks the store once, and goes to the queue only if there is no room. */
  private tryWithoutQueue<D extends Demand>(
    demands: readonly D[],
    wait: Wait,
    startedAt: number,
  ): Promise<Reservation<D>> {
    const { engine } = this;
    const takes = demands.map((demand) => waitingTake(engine, demand));
    const laterCalls: Resume[] = [];
    for (const { id } of demands) this.tries.set(id, laterCalls);

    return engine.apply(takes).then((outcomes) => {
      for (const { id } of demands) this.tries.delete(id);
      // They go on in a later microtask, so this call still reaches the queue before them.
      for (const resume of laterCalls) resume();

      const charges = demands.map((demand, i) => new Charge(engine, demand, takes[i], outcomes[i]));
      const isAdmitted = !wait.signal?.aborted && !outcomes.some(refuses);
      if (isAdmitted) return this.admit(charges, 0);

      for (const charge of charges) void charge.refund();
      return this.waitInQueue(demands, wait, startedAt);
    });
  }

  private async waitInQueue<D extends Demand>(
    demands: readonly D[],
    wait: Wait,
    startedAt: number,
  ): Promise<Reservation<D>> {
    const { clock } = this.engine;
    const { held = [] } = wait;

    // An earlier call on the fast path may yet come to the queue, and must get there first.
    const laterCalls = demands.map(({ id }) => this.tries.get(id)).find(Boolean);
    if (laterCalls) await new Promise<void>((resume) => laterCalls.push(resume));

    const departures = held.map((charge) => departureOf(charge, demands[0]?.priority ?? charge.demand.priority));
    const allDemands = [...demands, ...departures.flatMap(demandsOf)];
    const notBefore = Math.max(-Infinity, ...held.map(({ turnAt }) => turnAt));
    const maxWaitMs = Math.max(0, wait.maxWaitMs - (clock.now() - startedAt));

    this.count(demands, held, 1);
    const result = await this.queue.wait(allDemands, { ...wait, maxWaitMs, notBefore });
    this.count(demands, held, -1);
    if (result.type === 'aborted') throw wait.signal!.reason;
    if (result.type === 'refused') return this.refuse(result.refusal, departures);

    // If a held request is refunded later, the bucket that has spaced it is refunded too.
    for (const departure of departures) departure.held.departure = chargeFor(departure.spacing, result.charges);
    const charges = demands.map((demand) => chargeFor(demand, result.charges));
    return this.admit(charges, clock.now() - startedAt);
  }

  private count(demands: readonly Demand[], held: readonly Charge[], change: 1 | -1): void {
    for (const { rule } of [...demands, ...held.map(({ demand }) => demand)]) {
      const count = (this.countsByName.get(rule.name) ?? 0) + change;
      if (count > 0) this.countsByName.set(rule.name, count);
      else this.countsByName.delete(rule.name);
    }
  }

  private admit<D extends Demand>(charges: Charge<D>[], waitedMs: number): Reservation<D> {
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

function chargeFor<D extends Demand>(demand: D, charges: readonly Charge[]): Charge<D> {
  return charges.find((charge) => charge.demand === demand) as Charge<D>;
}
