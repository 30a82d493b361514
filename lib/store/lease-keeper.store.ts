import { LEASE_MS, leaseOf } from '../core/action.js';
import { apply } from '../core/apply.js';
import type { Clock } from '../core/clock.js';
import { type Operation, type Outcome, type Settle, type Take, undo } from '../core/operation.js';
import { applyAsync, type Done, type Store } from './store.js';

/** Two renewals can fail before a lease ends. */
const RENEW_EVERY_MS = 4000;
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
  private readonly own = new Map<number, OwnLease>();
  private readonly unreleased = new Map<number, { release: Settle; until: number }>();
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {}

  apply(operations: readonly Operation[], done: Done): void {
    if (!operations.some(hasLease)) return this.inner.apply(operations, done);
    for (const operation of operations) {
      if (!hasLease(operation)) continue;
      if (operation.type === 'take') this.own.set(operation.lease, { take: operation, isHeld: false });
      else if (this.own.get(operation.lease)?.isHeld) this.own.delete(operation.lease);
    }
    this.inner.apply(operations, (result) => {
      operations.forEach((operation, i) => {
        if (hasLease(operation)) this.track(operation, Array.isArray(result) ? result[i] : undefined);
      });
      done(result);
    });
  }

  /** Also called when Redis is back, so that it learns of the leases taken and released meanwhile. */
  renewAll(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    for (const [lease, { release, until }] of [...this.unreleased]) {
      // A waiter asks again under the same lease, and an old release must not hit that.
      if (this.own.get(lease)) continue;
      if (until <= this.clock.now()) this.unreleased.delete(lease);
      else this.inner.apply([release], (result) => isFromRedis(result) && this.unreleased.delete(lease));
    }
    for (const { take, isHeld } of [...this.own.values()]) {
      const { rule, id, cost, units, lease } = take;
      if (isHeld) this.inner.apply([{ type: 'renew', rule, id, cost, units, lease }], () => {});
    }
    this.scheduleRenewal();
  }

  async releaseAll(): Promise<void> {
    this.cancelTimer?.();
    const releases = [
      ...[...this.own.values()].map(({ take }) => releaseOf(take)),
      ...[...this.unreleased.values()].map(({ release }) => release),
    ];
    await Promise.all(releases.map((release) => applyAsync(this, [release])));
  }

  private track(operation: Take | Settle, outcome: Outcome | undefined): void {
    const own = operation.type === 'take' && this.own.get(operation.lease);
    if (own && outcome?.taken && outcome.added > 0) own.isHeld = true;
    else if (own) this.own.delete(operation.lease);
    if (outcome?.taken) {
      if (this.unreleased.size > 0) this.unreleased.delete(operation.lease);
    } else if (outcome?.degraded && this.unreleased.size < MAX_UNRELEASED) {
      // Redis has missed this release. Or it may have granted the take that we refused.
      const release = operation.type === 'settle' ? operation : releaseOf(operation);
      this.unreleased.set(operation.lease, { release, until: this.clock.now() + LEASE_MS });
    }
    this.scheduleRenewal();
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

function isFromRedis(result: Parameters<Done>[0]): boolean {
  return Array.isArray(result) && !result[0].degraded;
}
