// A limit's `planByKey` gives each caller of the service numbers of their own. It may be slow, or never answer.
import { withPlan } from '../config/numbers.js';
import { CallerId } from '../core/caller-id.js';
import { type Clock, LONGEST_TIMER_MS } from '../core/clock.js';
import type { RateLimitKey } from '../core/key.js';
import type { Demand } from '../core/operation.js';
import type { RateLimitContext } from '../kinds/options.js';
import type { Limiter } from './limiter.js';
import { onAbort } from './queue/on-abort.js';
import { notAvailable } from './queue/refusals.js';
import { Reservation } from './reservation.js';
import type { ServiceDemand } from './call-reader.js';
import type { Wait } from './waiting.js';

/** A `maxWait` of 0 means not to wait for a turn. It cannot mean that a plan may take no time. */
const PLAN_WITHOUT_WAIT_MS = 1000;

/** Calls `planByKey` for the service's demands. */
export class Plans {
  constructor(
    private readonly limiter: Limiter,
    private readonly ctx: Pick<RateLimitContext, 'get'>,
  ) {}

  /** The same demand, under its caller's plan. */
  async apply(demand: ServiceDemand): Promise<Demand> {
    const limit = demand.limitWithPlan;
    if (!limit) return demand;
    const plan = await limit.planByKey!(plainKeyOf(demand), this.ctx);
    return { ...demand, rule: withPlan(limit, plan) };
  }

  /** As `Limiter.reserve`, under the callers' plans. */
  reserve(demands: readonly ServiceDemand[], wait?: Wait): Promise<Reservation> {
    // Without plans, nothing is awaited first, so that calls reach the store in the order in which they were made.
    if (!demands.some(needsPlan)) return this.limiter.reserve(demands, wait);
    if (wait) return this.waitAndReserve(demands, wait);
    return this.applyToAll(demands).then((planned) => this.limiter.reserve(planned));
  }

  private applyToAll(demands: readonly ServiceDemand[]): Promise<Demand[]> {
    return Promise.all(demands.map((demand) => this.apply(demand)));
  }

  /** Waits for the plans, and then for the turn. `maxWait`, the signal and the call's place in the order cover both. */
  private async waitAndReserve(demands: readonly ServiceDemand[], wait: Wait): Promise<Reservation> {
    const { engine, queue, reporter } = this.limiter;
    const planning = this.applyToAll(demands);
    const order = queue.nextOrder();
    const startedAt = engine.clock.now();

    const planned = await unlessTooLate(planning, wait, engine.clock);
    if (planned) {
      const maxWaitMs = Math.max(0, wait.maxWaitMs - (engine.clock.now() - startedAt));
      return this.limiter.reserve(planned, { ...wait, order, maxWaitMs });
    }

    const refusal = notAvailable(demands.find(needsPlan)!, '"planByKey" did not answer within "maxWait"');
    reporter.reportFailedWait(refusal.decision, refusal.demand, engine.backend.now());
    return new Reservation([], refusal);
  }
}

function plainKeyOf({ key, rule }: Demand): RateLimitKey {
  if (!(key instanceof CallerId)) return key;
  if (key.key !== undefined) return key.key;
  throw new TypeError(
    `Rate limit "${rule.name}": "planByKey" needs the key, and this id has none. Give the key itself.`,
  );
}

export function needsPlan(demand: ServiceDemand): boolean {
  return demand.limitWithPlan !== undefined;
}

/** Resolves to undefined if `maxWait` passes first, and rejects if the signal aborts first. */
function unlessTooLate<T>(work: Promise<T>, { maxWaitMs, signal }: Wait, clock: Clock): Promise<T | undefined> {
  let cancelTimer: (() => void) | undefined;
  let stopListening: (() => void) | undefined;
  const first = new Promise<T | undefined>((resolve, reject) => {
    work.then(resolve, reject);
    if (signal) stopListening = onAbort(signal, () => reject(signal.reason));
    if (maxWaitMs >= LONGEST_TIMER_MS) return;
    cancelTimer = clock.schedule(maxWaitMs || PLAN_WITHOUT_WAIT_MS, () => resolve(undefined));
  });
  return first.finally(() => {
    cancelTimer?.();
    stopListening?.();
  });
}
