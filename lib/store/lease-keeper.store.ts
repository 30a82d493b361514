import { LEASE_MS } from '../core/action.js';
import type { Clock } from '../core/clock.js';
import { IdMap } from '../core/id.js';
import { type Operation, type Outcome, randomLease, type Settle, type Take, type Target } from '../core/operation.js';
import { within } from '../core/within.js';
import type { Store } from './store.js';

/** Two renewals can fail before a lease ends. */
const RENEW_EVERY_MS = 4000;
const CLOSE_WITHIN_MS = 10_000;

/** What this process holds of one limit and key. */
interface Holding {
  readonly target: Target;
  slots: number;
  /** The slots of the takes on their way. */
  asked: number;
  /** The holders, and the takes on their way. */
  users: number;
  /** The takes and releases that have no answer yet. */
  calls: number;
  /** Counts the calls that Redis may have missed, since it last confirmed our count. */
  doubts: number;
  /** With a doubt: when Redis's count expires by itself. */
  doubtEndsAt: number;
}

/** Counts the slots that this process holds, and renews its leases with that count, which mends any call that was lost. */
export class LeaseKeeperStore implements Store {
  readonly lease = randomLease();
  private readonly holdings = new IdMap<Holding>();
  private users = 0;
  private onIdle: (() => void) | undefined;
  private cancelTimer: (() => void) | undefined;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {}

  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    if (!operations.some(this.isOurs)) return this.inner.apply(operations);
    const holdings = operations.map((operation) => this.isOurs(operation) && this.onSent(operation));
    return this.inner.apply(operations).then((outcomes) => {
      holdings.forEach((holding, i) => holding && this.onAnswer(holding, operations[i] as Take | Settle, outcomes[i]));
      if (this.users === 0) this.onIdle?.();
      return outcomes;
    });
  }

  /** Also called when Redis is back, so that it learns of the slots taken and released meanwhile. */
  renewAll(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    for (const holding of this.holdings.values()) {
      if (holding.users > 0 || (holding.doubts > 0 && holding.doubtEndsAt > this.clock.now())) void this.renew(holding);
      else if (holding.calls === 0) this.holdings.delete(holding.target.id);
    }
    if (this.holdings.size > 0) this.scheduleRenewal();
  }

  /** Waits for the work that holds slots. A slot whose work still runs after that is left to expire. */
  async close(): Promise<void> {
    if (this.users > 0) {
      await within(CLOSE_WITHIN_MS, new Promise<void>((resolve) => (this.onIdle = resolve))).catch(() => {});
    }
    this.cancelTimer?.();
    await Promise.all(this.holdings.values().map((holding) => holding.doubts > 0 && this.renew(holding)));
  }

  private readonly isOurs = (operation: Operation): operation is Take | Settle =>
    (operation.type === 'take' || operation.type === 'settle') &&
    operation.lease === this.lease &&
    operation.units !== 0;

  private onSent(operation: Take | Settle): Holding {
    const { rule, id, units } = operation;
    let holding = this.holdings.get(id);
    if (!holding) {
      holding = { target: { rule, id }, slots: 0, asked: 0, users: 0, calls: 0, doubts: 0, doubtEndsAt: 0 };
      this.holdings.set(id, holding);
      this.scheduleRenewal();
    }
    holding.calls++;
    holding[operation.type === 'take' ? 'asked' : 'slots'] += units / rule.unitsPerToken;
    this.count(holding, operation.type === 'take' ? 1 : -1);
    return holding;
  }

  private onAnswer(holding: Holding, { type, rule, id, units }: Take | Settle, { taken, degraded }: Outcome): void {
    if (type === 'take') {
      holding.asked -= units / rule.unitsPerToken;
      if (taken) holding.slots += units / rule.unitsPerToken;
      else this.count(holding, -1);
    }
    holding.calls--;
    if (degraded) holding.doubts++;
    if (holding.doubts > 0) holding.doubtEndsAt = this.clock.now() + LEASE_MS;
    else if (holding.users === 0 && holding.calls === 0) this.holdings.delete(id);
  }

  private count(holding: Holding, change: 1 | -1): void {
    this.users += change;
    holding.users += change;
    // Fractions can leave a little over.
    if (holding.users === 0) holding.slots = holding.asked = 0;
  }

  private async renew(holding: Holding): Promise<void> {
    const { target, slots, asked, doubts } = holding;
    const renewal = {
      type: 'renew',
      ...target,
      lease: this.lease,
      leastSlots: slots,
      mostSlots: slots + asked,
    } as const;
    const [{ degraded }] = await this.inner.apply([renewal]);
    if (!degraded && asked === 0 && holding.doubts === doubts) holding.doubts = 0;
  }

  private scheduleRenewal(): void {
    this.cancelTimer ??= this.clock.schedule(RENEW_EVERY_MS, () => this.renewAll(), { background: true });
  }
}
