import { type Action, LEASE_MS, leaseOf, type SettleAction } from '../../core/action.js';
import { type Correction, Rule, type RuleChanges } from '../../core/rule.js';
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

/** A level that is the sum of the leases now held. Each process has one, so a decision is as fast with any number of holders. */
export class ConcurrencyRule extends Rule<ConcurrencyState> {
  readonly format = CONCURRENCY_FORMAT;

  override get holdsSlots(): boolean {
    return true;
  }

  read(stored: ConcurrencyState | undefined, now: number): ConcurrencyState {
    let leases = stored?.leases ?? [];
    // A clock that steps back must not keep a dead process's slots for longer.
    const backMs = (stored?.at ?? now) - now;
    if (backMs > 0) leases = leases.map((lease) => ({ ...lease, expiresAt: lease.expiresAt - backMs }));
    leases = leases.filter(({ expiresAt }) => expiresAt > now);
    let level = 0;
    for (const { slots, waiting } of leases) if (!waiting) level += slots;
    return { level, at: now, blockedMs: blockLeft(stored, now), leases };
  }

  write(state: ConcurrencyState, action: Action, taken: boolean): void {
    const { at } = state;
    const { lease, slots, mostSlots } = this.scriptNumbers(action);
    const held = heldLease(state, lease);
    const own = { id: lease, slots: held?.slots ?? 0, expiresAt: held?.expiresAt ?? at, waiting: false };
    const leases = action.type === 'reset' ? [] : state.leases.filter(({ id }) => id !== lease);
    if (action.type === 'renew') {
      own.slots = Math.max(slots, Math.min(own.slots, mostSlots));
    } else if (taken || action.type === 'settle') {
      own.slots += slots;
    }
    if (taken || action.type === 'renew') own.expiresAt = at + LEASE_MS;
    own.slots = Math.floor(own.slots * PARTS_OF_SLOT + 0.5) / PARTS_OF_SLOT;
    if (own.slots > 0) leases.push(own);
    state.leases = leases;
  }

  /** Most keys have no lease most of the time, and then need no object. */
  override pack({ level, at, blockedMs, leases }: ConcurrencyState, cells: Float64Array, start: number): unknown {
    cells[start] = level;
    cells[start + 1] = at;
    cells[start + 2] = blockedMs;
    return leases.length > 0 ? leases : undefined;
  }

  override unpack(cells: Float64Array, start: number, leases: unknown = []): ConcurrencyState {
    return { level: cells[start], at: cells[start + 1], blockedMs: cells[start + 2], leases: leases as Lease[] };
  }

  correct(state: ConcurrencyState, { lease, units }: SettleAction): Correction {
    return { units: Math.max(units, 0 - this.round(heldLease(state, lease)?.slots ?? 0)) };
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

  dividedBy(_: number, changes: RuleChanges): ConcurrencyRule {
    return new ConcurrencyRule({ ...this, ...changes });
  }

  shareOf(state: ConcurrencyState, processes: number): ConcurrencyState {
    return { ...state, leases: state.leases.map((lease) => ({ ...lease, slots: lease.slots / processes })) };
  }
}

function heldLease({ leases }: ConcurrencyState, lease: number): Lease | undefined {
  return leases.find(({ id, waiting }) => id === lease && !waiting);
}
