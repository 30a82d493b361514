import { LEASE_MS } from '../core/action.js';
import type { Clock } from '../core/clock.js';
import { type Id, IdMap } from '../core/id.js';
import { inSteps } from '../core/in-steps.js';
import { type Operation, type Outcome, randomLease, type Settle, type Take, type Target } from '../core/operation.js';
import { within } from '../core/within.js';
import { RenewalRounds } from './renewal-rounds.js';
import type { Store } from './store.js';

const CLOSE_WITHIN_MS = 10_000;

/** A take asks for slots, and a settle releases them. */
type SlotOperation = Take | Settle;

/** What this process holds for one id. */
class Holding {
  heldSlots = 0;
  /** The slots of the takes that have no answer yet. */
  askedSlots = 0;
  /** The takes that hold slots, and those that have no answer yet. */
  holders = 0;
  /** The takes and releases that have no answer yet. */
  unanswered = 0;
  /** The operations that Redis may have missed, since it last confirmed our count. */
  missed = 0;
  /** If Redis may have missed one: the time at which its count expires by itself. */
  staleUntil = 0;

  /** @param recoveries How often Redis had come back when we last sent it our count. */
  constructor(
    readonly target: Target,
    public recoveries: number,
  ) {}

  needsRenewal(now: number): boolean {
    const mayBeWrongInRedis = this.missed > 0 && this.staleUntil > now;
    return this.holders > 0 || mayBeWrongInRedis;
  }
}

/**
 * Counts the slots that this process holds, and renews its leases. Each renewal carries that count, which corrects
 * Redis if it has missed a take or a release. So after a reset, holders that still run take their slots again.
 */
export class LeaseKeeperStore implements Store {
  readonly lease = randomLease();
  private readonly holdings = new IdMap<Holding>();
  /** Of all the holdings together. */
  private holders = 0;
  private onAllReleased: (() => void) | undefined;
  private readonly rounds: RenewalRounds;
  /** How often Redis has come back. */
  private recoveries = 0;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {
    this.rounds = new RenewalRounds(clock, this.holdings, (id) => this.renewOrForget(id));
  }

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    if (!operations.some(this.changesOurLease)) return this.inner.apply(operations);

    const holdings = operations.map((operation) =>
      this.changesOurLease(operation) ? this.countSent(operation) : undefined,
    );
    return this.inner.apply(operations).then((outcomes) => {
      holdings.forEach((holding, i) => {
        if (holding) this.countAnswer(holding, operations[i] as SlotOperation, outcomes[i]);
      });
      if (this.holders === 0) this.onAllReleased?.();
      return outcomes;
    });
  }

  /** Call it when Redis is back, so that Redis learns of the slots taken and released meanwhile. */
  renewAll(): void {
    this.recoveries++;
    this.rounds.hurry();
  }

  /** Waits a while for the work that holds slots. If some work still runs after that, its slot is left to expire. */
  async close(): Promise<void> {
    if (this.holders > 0) {
      const idle = new Promise<void>((resolve) => {
        this.onAllReleased = resolve;
      });
      await within(CLOSE_WITHIN_MS, idle).catch(() => {});
    }
    this.rounds.stop();

    await inSteps(this.holdings.ids(), async (id) => {
      const holding = this.holdings.get(id);
      if (holding && holding.missed > 0) await this.renew(holding);
    });
  }

  private readonly changesOurLease = (operation: Operation): operation is SlotOperation => {
    if (operation.type !== 'take' && operation.type !== 'settle') return false;
    return operation.lease === this.lease && operation.units !== 0;
  };

  private countSent(operation: SlotOperation): Holding {
    const holding = this.holdings.get(operation.id) ?? this.addHolding(operation);
    // Redis must learn what it has missed before it decides, and the round may not have come to this id yet.
    if (holding.recoveries < this.recoveries) void this.renew(holding);

    holding.unanswered++;
    if (operation.type === 'take') {
      holding.askedSlots += slotsOf(operation);
      this.addHolder(holding);
    } else {
      holding.heldSlots += slotsOf(operation);
      this.removeHolder(holding);
    }
    return holding;
  }

  private countAnswer(holding: Holding, operation: SlotOperation, outcome: Outcome): void {
    holding.unanswered--;
    if (operation.type === 'take') {
      holding.askedSlots -= slotsOf(operation);
      if (outcome.taken) holding.heldSlots += slotsOf(operation);
      else this.removeHolder(holding);
    }

    if (outcome.degraded) holding.missed++;
    if (holding.missed > 0) holding.staleUntil = this.clock.now() + LEASE_MS;
    else if (holding.holders === 0 && holding.unanswered === 0) this.holdings.delete(operation.id);
  }

  private addHolding({ rule, id }: Target): Holding {
    const holding = new Holding({ rule, id }, this.recoveries);
    this.holdings.set(id, holding);
    this.rounds.start();
    return holding;
  }

  private addHolder(holding: Holding): void {
    this.holders++;
    holding.holders++;
  }

  private removeHolder(holding: Holding): void {
    this.holders--;
    holding.holders--;
    // Sums of fractions can leave a little over.
    if (holding.holders === 0) {
      holding.heldSlots = 0;
      holding.askedSlots = 0;
    }
  }

  private renewOrForget(id: Id): void {
    const holding = this.holdings.get(id);
    if (!holding) return;
    if (holding.needsRenewal(this.clock.now())) void this.renew(holding);
    else if (holding.unanswered === 0) this.holdings.delete(id);
  }

  private async renew(holding: Holding): Promise<void> {
    holding.recoveries = this.recoveries;
    const { target, heldSlots, askedSlots, missed: missedBefore } = holding;
    const renewal: Operation = {
      type: 'renew',
      ...target,
      lease: this.lease,
      leastSlots: heldSlots,
      mostSlots: heldSlots + askedSlots,
    };
    const [outcome] = await this.inner.apply([renewal]);

    const redisHasExactCount = !outcome.degraded && askedSlots === 0;
    const hasMissedMore = holding.missed !== missedBefore;
    if (redisHasExactCount && !hasMissedMore) holding.missed = 0;
  }
}

/** It is negative for a release. */
function slotsOf({ units, rule }: SlotOperation): number {
  return units / rule.unitsPerToken;
}
