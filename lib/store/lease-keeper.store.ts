import { LEASE_MS, leaseOf } from '../core/action.js';
import { apply } from '../core/apply.js';
import type { Clock } from '../core/clock.js';
import { type Operation, type Outcome, type Settle, type Take, undo } from '../core/operation.js';
import { within } from '../core/within.js';
import type { Store } from './store.js';

/** Two renewals can fail before a lease ends. */
const RENEW_EVERY_MS = 4000;
const CLOSE_WITHIN_MS = 10_000;
/** Beyond this many, a lease that Redis may still have is left to expire. */
const MAX_UNRELEASED = 10_000;

interface OwnLease {
  /** As it was asked for. In an outage, the outcome has only this process's share of the limit. */
  readonly take: Take;
  /** False while the take is on its way. */
  isHeld: boolean;
}

/** Renews the leases that pass through it until they are released, and repeats releases that Redis may have missed. */
export class LeaseKeeperStore implements Store {
  private own = new Map<number, OwnLease>();
  private forgotten = 0;
  private readonly unreleased = new Map<number, { release: Settle; until: number }>();
  private onIdle: (() => void) | undefined;
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {}

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    return operations.some(hasLease) ? this.applyLeases(operations) : this.inner.apply(operations);
  }

  /** Also called when Redis is back, so that it learns of the leases taken and released meanwhile. */
  renewAll(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    for (const [lease, { release, until }] of [...this.unreleased]) {
      // A waiter asks again under the same lease, and an old release must not hit that.
      if (this.own.get(lease)) continue;
      if (until <= this.clock.now()) this.unreleased.delete(lease);
      else void this.inner.apply([release]).then(([{ degraded }]) => degraded || this.unreleased.delete(lease));
    }
    for (const { take, isHeld } of [...this.own.values()]) {
      const { rule, id, cost, units, lease } = take;
      if (isHeld) void this.inner.apply([{ type: 'renew', rule, id, cost, units, lease }]);
    }
    this.scheduleRenewal();
  }

  /** Waits for the work that holds slots. A slot whose work still runs after that is left to expire. */
  async close(): Promise<void> {
    if (this.own.size > 0) {
      await within(CLOSE_WITHIN_MS, new Promise<void>((resolve) => (this.onIdle = resolve))).catch(() => {});
    }
    this.cancelTimer?.();
    await Promise.all([...this.unreleased.values()].map(({ release }) => this.inner.apply([release])));
  }

  private applyLeases(operations: readonly Operation[]): Promise<Outcome[]> {
    for (const operation of operations) {
      if (!hasLease(operation)) continue;
      if (operation.type === 'take') this.own.set(operation.lease, { take: operation, isHeld: false });
      else if (this.own.get(operation.lease)?.isHeld) this.forget(operation.lease);
    }
    return this.inner.apply(operations).then((outcomes) => {
      operations.forEach((operation, i) => hasLease(operation) && this.track(operation, outcomes[i]));
      if (this.own.size === 0) this.onIdle?.();
      return outcomes;
    });
  }

  private track(operation: Take | Settle, outcome: Outcome): void {
    const own = operation.type === 'take' && this.own.get(operation.lease);
    if (own && outcome.taken && outcome.added > 0) own.isHeld = true;
    else if (own) this.forget(operation.lease);
    if (outcome.taken) {
      this.unreleased.delete(operation.lease);
    } else if (outcome.degraded && this.unreleased.size < MAX_UNRELEASED) {
      // Redis has missed this release. Or it may have granted the take that we refused.
      const release = operation.type === 'settle' ? operation : releaseOf(operation);
      this.unreleased.set(operation.lease, { release, until: this.clock.now() + LEASE_MS });
    }
    this.scheduleRenewal();
  }

  /**
   * A V8 workaround: a Map that has lived long keeps all that passes through it alive until a full collection. So we
   * start a new one now and then.
   */
  private forget(lease: number): void {
    this.own.delete(lease);
    if (++this.forgotten < 10_000 + 10 * this.own.size) return;
    [this.own, this.forgotten] = [new Map(this.own), 0];
  }

  private scheduleRenewal(): void {
    if (this.own.size + this.unreleased.size === 0) return;
    this.cancelTimer ??= this.clock.schedule(RENEW_EVERY_MS, () => this.renewAll(), true);
  }
}

/** A release needs only the lease's id, so any outcome will do. */
function releaseOf(take: Take): Settle {
  return undo(take, apply(take, undefined, 0));
}

function hasLease(operation: Operation): operation is Take | Settle {
  return operation.type !== 'renew' && leaseOf(operation) > 0;
}
