import { type Action, LEASE_MS, leaseOf, type SettleAction } from '../../core/action.js';
import { type Correction, Rule, type Share } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import { CONCURRENCY_FORMAT, type ConcurrencyState, type Lease, QUEUE_PLACE_MS } from './format.js';

/** Nobody knows when a slot will come free, so this is what refused callers are told. */
const RETRY_MS = 1000;

/** A level that is the sum of the leases now held. */
export class ConcurrencyRule extends Rule<ConcurrencyState> {
  readonly format = CONCURRENCY_FORMAT;

  override get holdsSlots(): boolean {
    return true;
  }

  read(stored: ConcurrencyState | undefined, now: number, action: Action): ConcurrencyState {
    let leases = stored?.leases ?? [];
    // A clock that steps back must not keep a dead process's slots for longer.
    const backMs = (stored?.at ?? now) - now;
    if (backMs > 0) leases = leases.map((lease) => ({ ...lease, expiresAt: lease.expiresAt - backMs }));
    leases = leases.filter(({ expiresAt }) => expiresAt > now);
    // A take must leave room for the callers ahead of it in the queue, so that processes take turns.
    let [level, yields] = [0, action.type === 'take'];
    for (const { id, slots, waiting } of leases) {
      if (action.type === 'take' && id === action.lease) yields = false;
      else if (!waiting || yields) level += slots;
    }
    return { level, at: now, blockedMs: blockLeft(stored, now), leases };
  }

  write(state: ConcurrencyState, action: Action, taken: boolean): void {
    const { at, leases } = state;
    const id = leaseOf(action);
    const index = leases.findIndex((lease) => lease.id === id);
    const others = index < 0 ? leases : leases.toSpliced(index, 1);
    if (action.type === 'reset') {
      state.leases = [];
    } else if (action.type === 'settle') {
      state.leases = others;
    } else if (action.type === 'renew' || (action.type === 'take' && taken)) {
      state.leases = [...others, this.lease(id, action.units, at + LEASE_MS, false)];
    } else if (action.type === 'take' && action.queues) {
      const place = this.lease(id, action.units, at + QUEUE_PLACE_MS, true);
      state.leases = index < 0 ? [...leases, place] : leases.with(index, place);
    }
  }

  correct({ leases }: ConcurrencyState, settle: SettleAction): Correction {
    const own = leases.find(({ id }) => id === settle.lease);
    return { units: own && !own.waiting ? 0 - this.round(own.slots) : 0 };
  }

  scriptNumbers(action: Action): number[] {
    return ['units' in action ? action.units / this.unitsPerToken : 0, Number(action.type === 'take' && action.queues)];
  }

  msUntil({ level }: ConcurrencyState, units: number): number {
    return this.round(level) > units ? RETRY_MS : 0;
  }

  lifetimeMs({ at, leases }: ConcurrencyState): number {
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

  dividedBy(_: number, share: Share): ConcurrencyRule {
    return new ConcurrencyRule({ ...this, ...share });
  }

  shareOf(state: ConcurrencyState, processes: number): ConcurrencyState {
    return { ...state, leases: state.leases.map((lease) => ({ ...lease, slots: lease.slots / processes })) };
  }

  private lease(id: number, units: number, expiresAt: number, waiting: boolean): Lease {
    return { id, slots: units / this.unitsPerToken, expiresAt, waiting };
  }
}
