import { apply } from '../core/apply.js';
import type { Clock } from '../core/clock.js';
import { LEASE_MS } from '../core/concurrency.js';
import { type Operation, type Settle, type Take, undo } from '../core/operation.js';
import type { Outcome } from '../core/state.js';
import { applyAsync, type Done, type Store } from './store.js';

/** Two renewals can fail before a lease ends. */
const RENEW_EVERY_MS = 4000;
/** Beyond this many, a lease that Redis may still have is left to expire. */
const MAX_UNRELEASED = 10_000;

/** Renews the leases that pass through it until they are released, and repeats releases that Redis may have missed. */
export class LeaseKeeperStore implements Store {
  /** With the take as it was asked for. In an outage, the outcome has only this process's share of the limit. */
  private readonly held = new Map<number, Take>();
  private readonly unreleased = new Map<number, { release: Settle; until: number }>();
  /** Takes on their way. A waiter asks again under the same lease, and an old release must not hit that. */
  private readonly asked = new Map<number, Take>();
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {}

  apply(operations: readonly Operation[], done: Done): void {
    if (!operations.some(hasLease)) return this.inner.apply(operations, done);
    for (const operation of operations) {
      if (!hasLease(operation)) continue;
      if (operation.type === 'take') this.asked.set(operation.lease, operation);
      else this.held.delete(operation.lease);
    }
    this.inner.apply(operations, (result) => {
      operations.forEach((operation, i) => {
        if (!hasLease(operation)) return;
        if (operation.type === 'take') this.asked.delete(operation.lease);
        if (Array.isArray(result)) this.track(operation, result[i]);
      });
      done(result);
    });
  }

  /** Also called when Redis is back, so that it learns of the leases taken and released meanwhile. */
  renewAll(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    for (const [lease, { release, until }] of [...this.unreleased]) {
      if (this.asked.has(lease)) continue;
      if (until <= this.clock.now()) this.unreleased.delete(lease);
      else this.inner.apply([release], (result) => isFromRedis(result) && this.unreleased.delete(lease));
    }
    for (const { rule, id, cost, units, lease } of this.held.values()) {
      this.inner.apply([{ type: 'renew', rule, id, cost, units, lease }], () => {});
    }
    this.scheduleRenewal();
  }

  async releaseAll(): Promise<void> {
    this.cancelTimer?.();
    const releases = [
      ...[...this.held.values(), ...this.asked.values()].map(releaseOf),
      ...[...this.unreleased.values()].map(({ release }) => release),
    ];
    await Promise.all(releases.map((release) => applyAsync(this, [release])));
  }

  private track(operation: Take | Settle, outcome: Outcome): void {
    if (operation.type === 'take' && outcome.taken) {
      if (this.unreleased.size > 0) this.unreleased.delete(operation.lease);
      if (outcome.added > 0) this.held.set(operation.lease, operation);
    } else if (outcome.degraded && this.unreleased.size < MAX_UNRELEASED) {
      // Redis has missed this release. Or it may have granted the take that we refused.
      const release = operation.type === 'settle' ? operation : releaseOf(operation);
      this.unreleased.set(operation.lease, { release, until: this.clock.now() + LEASE_MS });
    }
    this.scheduleRenewal();
  }

  private scheduleRenewal(): void {
    if (this.held.size + this.unreleased.size === 0) return;
    this.cancelTimer ??= this.clock.schedule(RENEW_EVERY_MS, () => this.renewAll(), true);
  }
}

/** A release needs only the lease's id, so any outcome will do. */
function releaseOf(take: Take): Settle {
  return undo(take, apply(take, undefined, 0));
}

function hasLease(operation: Operation): operation is Take | Settle {
  return (operation.type === 'take' || operation.type === 'settle') && operation.lease > 0;
}

function isFromRedis(result: Parameters<Done>[0]): boolean {
  return Array.isArray(result) && !result[0].degraded;
}
