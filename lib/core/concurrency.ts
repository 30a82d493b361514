import { leaseOf, type Settle } from './operation.js';
import { Rule } from './rule.js';
import type { Lease, Outcome, State } from './state.js';

/** A lease that is not renewed ends after this long, so a dead process's slots come free. */
export const LEASE_MS = 14_000;
/** A place in the queue is kept this long after its owner last asked. */
export const QUEUE_PLACE_MS = 1000;
/** Nobody knows when a slot will come free, so this is what refused callers are told. */
const RETRY_MS = 1000;
const NONE: readonly Lease[] = [];

/** A level that is the sum of the leases now held. */
export class ConcurrencyRule extends Rule {
  readonly algorithm = 'concurrency';

  read(outcome: Outcome, state: State): void {
    const { operation } = outcome;
    const own = leaseOf(operation);
    let { leases = NONE } = state;
    // A clock that steps back must not keep a dead process's slots for longer.
    const backMs = state.at - outcome.at;
    if (backMs > 0) leases = leases.map((lease) => ({ ...lease, expiresAt: lease.expiresAt - backMs }));
    const isLive = ({ expiresAt }: Lease): boolean => expiresAt > outcome.at;
    outcome.leases = leases.every(isLive) ? leases : leases.filter(isLive);
    // A take must leave room for the callers ahead of it in the queue, so that processes take turns.
    let yields = operation.type === 'take';
    for (const { id, slots, waiting } of outcome.leases) {
      if (id === own && operation.type === 'take') yields = false;
      else if (!waiting || yields) outcome.level += slots;
    }
  }

  write(outcome: Outcome): void {
    const { operation, at, leases = NONE } = outcome;
    const id = leaseOf(operation);
    const index = leases.findIndex((lease) => lease.id === id);
    const others = index < 0 ? leases : leases.toSpliced(index, 1);
    if (operation.type === 'reset') {
      outcome.leases = NONE;
    } else if (operation.type === 'settle') {
      outcome.leases = others;
    } else if (operation.type === 'renew' || (operation.type === 'take' && outcome.taken)) {
      outcome.leases = [...others, this.lease(id, operation.units, at + LEASE_MS, false)];
    } else if (operation.type === 'take' && operation.queues) {
      const place = this.lease(id, operation.units, at + QUEUE_PLACE_MS, true);
      outcome.leases = index < 0 ? [...leases, place] : leases.with(index, place);
    }
  }

  correction({ leases }: Outcome, settle: Settle): number {
    const own = leases?.find(({ id }) => id === settle.lease);
    return own && !own.waiting ? 0 - this.round(own.slots) : 0;
  }

  msUntil({ level }: State, units: number): number {
    return this.round(level) > units ? RETRY_MS : 0;
  }

  lifetimeMs({ at, leases = NONE }: State): number {
    let lastExpiry = at;
    for (const { expiresAt } of leases) lastExpiry = Math.max(lastExpiry, expiresAt);
    return lastExpiry - at;
  }

  remainderOf(tokens: number): number {
    return tokens;
  }

  windowMs(): undefined {
    return undefined;
  }

  dividedBy(_: number, capacity: number): Rule {
    return new ConcurrencyRule({ ...this, capacity });
  }

  private lease(id: number, units: number, expiresAt: number, waiting: boolean): Lease {
    return { id, slots: units / this.unitsPerToken, expiresAt, waiting };
  }
}
