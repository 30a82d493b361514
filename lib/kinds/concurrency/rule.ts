import { type Action, LEASE_MS, leaseOf, type SettleAction } from '../../core/action.js';
import { Rule, type RuleChanges, type SettleResult } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import {
  CONCURRENCY_FORMAT,
  type ConcurrencyNumbers,
  type ConcurrencyState,
  type Lease,
  PARTS_OF_SLOT,
} from './format.js';

/** Nobody knows when a slot will come free, so this is what refused callers are told. */
const RETRY_MS = 1000;
// What a list of leases takes in V8. Most of the list is room to grow.
const LIST_BYTES = 184;
const LEASE_BYTES = 112;

/**
 * The concurrency limit: a level that is the sum of the leases now held. Each process has one lease for all its slots,
 * so a decision is as fast with any number of running requests.
 */
export class ConcurrencyRule extends Rule<ConcurrencyState> {
  readonly format = CONCURRENCY_FORMAT;

  override get holdsSlots(): boolean {
    return true;
  }

  read(stored: ConcurrencyState | undefined, now: number): ConcurrencyState {
    const leases = stored ? liveLeases(stored, now) : [];

    let level = 0;
    for (const lease of leases) {
      if (!lease.waiting) level += lease.slots;
    }
    return { level, at: now, blockedMs: blockLeft(stored, now), leases };
  }

  /** Replaces the lease that the action is about. */
  write(state: ConcurrencyState, action: Action, taken: boolean): void {
    if (action.type === 'reset') {
      state.leases = [];
      return;
    }

    const id = leaseOf(action);
    const held = heldLease(state, id);
    const exactSlots = this.slotsAfter(action, taken, held?.slots ?? 0);
    const slots = Math.floor(exactSlots * PARTS_OF_SLOT + 0.5) / PARTS_OF_SLOT;

    const extendsLease = taken || action.type === 'renew';
    const expiryBefore = held?.expiresAt ?? state.at;
    const expiresAt = extendsLease ? state.at + LEASE_MS : expiryBefore;

    const leases = state.leases.filter((lease) => lease.id !== id);
    if (slots > 0) leases.push({ id, slots, expiresAt, waiting: false });
    state.leases = leases;
  }

  /** Most keys have no lease most of the time, and then need no object. */
  override pack({ level, at, blockedMs, leases }: ConcurrencyState, cells: Float64Array, start: number): unknown {
    cells[start] = level;
    cells[start + 1] = at;
    cells[start + 2] = blockedMs;
    return leases.length > 0 ? leases : undefined;
  }

  override bytesOf(leases: unknown): number {
    return LIST_BYTES + LEASE_BYTES * (leases as Lease[]).length;
  }

  override unpack(cells: Float64Array, start: number, leases: unknown = []): ConcurrencyState {
    return { level: cells[start], at: cells[start + 1], blockedMs: cells[start + 2], leases: leases as Lease[] };
  }

  /** A process can release only what its lease holds. The lease may have expired, or been reset. */
  correct(state: ConcurrencyState, { lease, units }: SettleAction): SettleResult {
    const heldUnits = this.round(heldLease(state, lease)?.slots ?? 0);
    return { units: Math.max(units, 0 - heldUnits) };
  }

  scriptNumbers(action: Action): ConcurrencyNumbers {
    if (action.type === 'renew') return { lease: action.lease, slots: action.leastSlots, mostSlots: action.mostSlots };
    const slots = 'units' in action ? action.units / this.unitsPerToken : 0;
    return { lease: leaseOf(action), slots, mostSlots: 0 };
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

  dividedBy(_processes: number, changes: RuleChanges): ConcurrencyRule {
    return new ConcurrencyRule({ ...this, ...changes });
  }

  shareOf(state: ConcurrencyState, processes: number): ConcurrencyState {
    const leases = state.leases.map((lease) => ({ ...lease, slots: lease.slots / processes }));
    return { ...state, leases };
  }

  private slotsAfter(action: Action, taken: boolean, heldSlots: number): number {
    switch (action.type) {
      case 'renew':
        return Math.max(action.leastSlots, Math.min(heldSlots, action.mostSlots));
      case 'take':
        return taken ? heldSlots + action.units / this.unitsPerToken : heldSlots;
      case 'settle':
        return heldSlots + action.units / this.unitsPerToken;
      default:
        return heldSlots;
    }
  }
}

/** The leases that have not expired by `now`. */
function liveLeases(stored: ConcurrencyState, now: number): Lease[] {
  let { leases } = stored;

  // A clock that steps back must not keep a dead process's slots for longer.
  const stepBackMs = stored.at - now;
  if (stepBackMs > 0) leases = leases.map((lease) => ({ ...lease, expiresAt: lease.expiresAt - stepBackMs }));

  return leases.filter((lease) => lease.expiresAt > now);
}

function heldLease({ leases }: ConcurrencyState, id: number): Lease | undefined {
  return leases.find((lease) => lease.id === id && !lease.waiting);
}
