import type { ModuleSettings } from '../config/module-options.js';
import { refuses } from '../core/apply.js';
import { Callers } from '../core/callers.js';
import { retryAfterMs } from '../core/decision.js';
import type { Id } from '../core/id.js';
import type { Demand } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { Charge } from './charge.js';
import { holdBackBlock, holdsBackBlock, startBlocks } from './counted-blocks.js';
import { Engine } from './engine.js';
import { LimitRegistry } from './limit-registry.js';
import { Queue } from './queue/queue.js';
import { Reporter } from './reporter.js';
import { type Refusal, Reservation } from './reservation.js';
import { SlotRetries } from './slot-retries.js';
import { Stats } from './support/stats.js';
import { type Wait, Waiting } from './waiting.js';

/** What the service and the guard share: the declared limits, and the one way to reserve them. */
export class Limiter {
  readonly registry = new LimitRegistry();
  readonly callers: Callers;
  readonly reporter: Reporter;
  readonly engine: Engine;
  readonly queue: Queue;
  readonly waiting: Waiting;
  private readonly slotRetries: SlotRetries;

  constructor(readonly settings: ModuleSettings) {
    this.callers = new Callers(settings.ipv6Subnet, settings.redis !== undefined);
    this.reporter = new Reporter(settings.onOutage);
    this.engine = new Engine(settings, this.reporter, this.callers);
    this.queue = new Queue(this.engine);
    this.waiting = new Waiting(this.engine, this.queue, this.reporter);
    this.slotRetries = new SlotRetries(this.engine);
    this.registry.register('RateLimitModule', settings.definitions);
    this.registry.register('RateLimitModule', settings.limits);
    if (settings.stats) this.startStats();
  }

  startStats(): void {
    this.reporter.stats ??= new Stats(this.engine.backend, this.settings.onOutage);
  }

  /**
   * Undefined if `key` is not a valid key.
   * @param counter Under `perHandler`, the tag of one handler's count.
   */
  idOf({ tag, showKeys }: Rule, key: unknown, counter: string = tag): Id | undefined {
    const caller = this.callers.of(key);
    if (caller === undefined) return undefined;
    if (showKeys) return { limit: counter, caller, shownKey: this.callers.show(key, caller) };
    return { limit: counter, caller };
  }

  /**
   * Charges all the demands, which have different ids, or none. If there is no room, the reservation has a `refusal`.
   * With `wait`, it first waits for room, and rejects only if that wait is cancelled.
   */
  reserve<D extends Demand>(demands: readonly D[], wait?: Wait): Promise<Reservation<D>> {
    if (wait) return this.waiting.reserve(demands, wait);

    const { engine, reporter } = this;
    if (!engine.isReady) return engine.open().then(() => this.reserve(demands));

    const takes = demands.map((demand) => holdBackBlock(demand, engine.takeFor(demand)));
    // These steps are chained only where they are needed, because each promise slows the hot path.
    let answer = engine.apply(takes);
    if (this.settings.redis && takes.some(({ lease }) => lease > 0)) {
      answer = answer.then((outcomes) => this.slotRetries.retryIfNeeded(takes, outcomes));
    }
    if (demands.some(holdsBackBlock)) answer = answer.then((outcomes) => startBlocks(engine, takes, outcomes));

    return answer.then((outcomes) => {
      const charges = demands.map((demand, i) => new Charge(engine, demand, takes[i], outcomes[i]));
      for (const charge of charges) charge.reportTo(reporter);
      return new Reservation(charges, longestRefusal(charges));
    });
  }
}

function longestRefusal<D extends Demand>(charges: readonly Charge<D>[]): Refusal<D> | undefined {
  let longest: Charge<D> | undefined;
  for (const charge of charges) {
    if (!refuses(charge.outcome)) continue;
    if (!longest || retryAfterMs(charge.outcome) > retryAfterMs(longest.outcome)) longest = charge;
  }
  return longest && { demand: longest.demand, decision: longest.decision };
}
