import { refuses } from '../core/apply.js';
import { unavailable } from '../core/decision.js';
import { IdMap, relatedId } from '../core/id.js';
import type { Demand } from '../core/operation.js';
import { Charge } from './charge.js';
import type { Engine } from './engine.js';
import { waitingTake } from './queue/claimant.js';
import type { Queue, WaitOptions } from './queue/queue.js';
import type { Reporter } from './reporter.js';
import { Reservation } from './reservation.js';

export interface Wait extends WaitOptions {
  /** The turns that leaky buckets have given a request already. */
  readonly held?: readonly Charge[];
}

/** Turns a call that may wait into what the queue needs, and the queue's answer into a reservation. */
export class Waiting {
  /** For each id that a call is trying to get without the queue: the calls that have come for it since. */
  private readonly trying = new IdMap<(() => void)[]>();

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly reporter: Reporter,
  ) {}

  reserve<D extends Demand>(demands: readonly D[], wait: Wait): Promise<Reservation<D>> {
    // The time of the boot is no part of the wait.
    if (!this.engine.isReady) return this.engine.open().then(() => this.reserve(demands, wait));
    if (this.engine.isClosed && demands.length > 0) return Promise.resolve(afterClosing(demands[0]));
    const needsNoQueue = !wait.held?.length && demands.every((demand) => this.isUncontested(demand));
    return needsNoQueue ? this.tryAtOnce(demands, wait) : this.inQueue(demands, wait, this.engine.clock.now());
  }

  private isUncontested({ rule, id }: Demand): boolean {
    return !rule.hasRate && this.queue.waiting(id) === 0 && !this.trying.has(id);
  }

  /** A fast path. Slots and quotas have no turns, so a call that finds room needs no line. */
  private tryAtOnce<D extends Demand>(demands: readonly D[], wait: Wait): Promise<Reservation<D>> {
    const { engine } = this;
    const startedAt = engine.clock.now();
    const takes = demands.map((demand) => waitingTake(engine, demand));
    const followers: (() => void)[] = [];
    for (const { id } of demands) this.trying.set(id, followers);
    return engine.apply(takes).then((outcomes) => {
      for (const { id } of demands) this.trying.delete(id);
      for (const goOn of followers) goOn();
      const charges = demands.map((demand, i) => new Charge(engine, demand, takes[i], outcomes[i]));
      if (!wait.signal?.aborted && !outcomes.some(refuses)) return this.admit(charges, 0);
      for (const charge of charges) void charge.refund();
      return this.inQueue(demands, wait, startedAt);
    });
  }

  private async inQueue<D extends Demand>(
    demands: readonly D[],
    wait: Wait,
    startedAt: number,
  ): Promise<Reservation<D>> {
    const { clock } = this.engine;
    const { held = [] } = wait;
    // An earlier call may yet come to the queue, and must get there first.
    const followers = demands.map(({ id }) => this.trying.get(id)).find(Boolean);
    if (followers) await new Promise<void>((resolve) => followers.push(resolve));

    const maxWaitMs = Math.max(0, wait.maxWaitMs - (clock.now() - startedAt));
    const notBefore = Math.max(...held.map(({ turnAt }) => turnAt));
    const departures = held.map((charge) => departureOf(charge, demands[0]?.priority ?? charge.demand.priority));
    const all = [...demands, ...departures.flatMap(({ spacing, unblocked }) => [spacing, unblocked])];
    const result = await this.queue.wait(all, { ...wait, maxWaitMs, notBefore });
    if (Array.isArray(result)) {
      const chargeFor = (demand: Demand): Charge => result[all.indexOf(demand)];
      for (const { charge, spacing } of departures) charge.departure = chargeFor(spacing);
      return this.admit(demands.map(chargeFor) as Charge<D>[], clock.now() - startedAt);
    }
    const departure = departures.find(({ spacing, unblocked }) => [spacing, unblocked].includes(result.demand));
    const demand = departure?.charge.demand ?? result.demand;
    this.reporter.reportFailedWait(result.decision, demand, this.engine.backend.now());
    return new Reservation([], { ...result, demand: demand as D });
  }

  private admit<D extends Demand>(charges: Charge<D>[], waitedMs: number): Reservation<D> {
    for (const charge of charges) {
      charge.waitedMs = waitedMs;
      if (this.reporter.hasSubscribers) charge.reportTo(this.reporter);
    }
    return new Reservation(charges);
  }
}

function afterClosing<D extends Demand>(demand: D): Reservation<D> {
  return new Reservation([], { demand, decision: unavailable(demand.rule), why: 'the app has closed' });
}

/**
 * What a held request needs as it leaves. Its turn was fixed when it came, so it knows nothing of a later stall or
 * block. A second bucket with the same numbers spaces the requests as they really leave.
 */
function departureOf(charge: Charge, priority: number): { charge: Charge; spacing: Demand; unblocked: Demand } {
  const { rule, id, cost } = charge.take;
  const { key } = charge.demand;
  return {
    charge,
    spacing: { rule, id: relatedId(id, 'departures'), key, cost, priority },
    unblocked: { rule, id, key, cost: 0, priority, onlyIfUnblocked: true },
  };
}
