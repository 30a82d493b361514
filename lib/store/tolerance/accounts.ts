import type { Clock } from '../../core/clock.js';
import { type Id, IdMap } from '../../core/id.js';
import { Account, FRESH_MS } from './account.js';

/** Any more callers are decided by Redis. */
export const MAX_ACCOUNTS = 20_000;

/** The accounts of the callers who were here in the last few seconds. */
export class Accounts {
  private readonly byId = new IdMap<Account>();
  private cancelSweep: (() => void) | undefined;

  constructor(private readonly clock: Clock) {}

  get size(): number {
    return this.byId.size;
  }

  get(id: Id): Account | undefined {
    return this.byId.get(id);
  }

  /** The id's account, which may be new. Undefined if there is no room for another. */
  open(id: Id): Account | undefined {
    const existing = this.byId.get(id);
    if (existing || this.size >= MAX_ACCOUNTS) return existing;

    const account = new Account(id);
    this.byId.set(account.id, account);
    this.scheduleSweep();
    return account;
  }

  clear(): void {
    this.byId.clear();
    this.cancelSweep?.();
    this.cancelSweep = undefined;
  }

  private scheduleSweep(): void {
    this.cancelSweep ??= this.clock.schedule(FRESH_MS, () => this.sweep(), { background: true });
  }

  private sweep(): void {
    const now = this.clock.now();
    for (const account of this.byId.values()) {
      if (!account.isNeeded(now)) this.byId.delete(account.id);
    }

    this.cancelSweep = undefined;
    if (this.size > 0) this.scheduleSweep();
  }
}
