import { UNAVAILABLE_RETRY_MS } from '../../core/decision.js';
import { ceilingOf, type Demand, NEVER, type Outcome, type Take } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Charge } from '../charge.js';
import type { Ledger } from '../ledger.js';

/** Another process may lift a block or give tokens back, so we ask again after this long. */
const RECHECK_MS = 5000;
const MOST_AT_ONCE = 1000;
/** No message tells us that another process has released a slot. We ask, less often as the wait gets longer. */
const SLOT_POLL_MS = { least: 10, most: 250, shareOfWait: 1 / 8 };

/** Says when one limit and key will have room, from the store's last answer. So waiters need not keep asking. */
export class Forecast {
  last: Outcome | undefined;
  /** The takes on their way to the store. */
  asking = 0;
  private askingCost = 0;
  /** The refunds on their way to the store. A take that is sent now arrives after them. */
  private returningUnits = 0;
  /** When `last` was asked for. A take that is sent as much later than this arrives as much later too. */
  private askedAt = 0;
  private notBefore = -Infinity;

  constructor(
    private readonly ledger: Ledger,
    private lastRoomAt: number,
  ) {}

  onSent({ cost }: Take): void {
    this.asking++;
    this.askingCost += cost;
  }

  onAnswer({ cost }: Take, outcome: Outcome, sentAt: number, now: number): void {
    this.askingCost = --this.asking === 0 ? 0 : this.askingCost - cost;
    this.note(outcome, sentAt);
    if (outcome.taken) this.lastRoomAt = now;
    // If the forecast is wrong, we must not ask in a loop.
    if (outcome.reason === 'unavailable' || (outcome.reason && !outcome.operation.rule.holdsSlots)) {
      this.notBefore = sentAt + (outcome.reason === 'unavailable' ? UNAVAILABLE_RETRY_MS : 1);
    }
  }

  /** Counts the units as free until the charge's next correction has been answered. */
  onRefundSent(charge: Charge, units: number): void {
    this.returningUnits += units;
    charge.onCorrected = () => {
      charge.onCorrected = undefined;
      this.returningUnits -= units;
    };
  }

  note(outcome: Outcome, askedAt: number): void {
    [this.last, this.askedAt, this.notBefore] = [outcome, askedAt, -Infinity];
  }

  isBlocked(now: number): boolean {
    return this.last!.operation.rule.enforced && this.unblockedAt > now;
  }

  /** The rule that the store goes by. In an outage, that is this process's share. */
  ruleFor({ rule, id }: Demand): Rule {
    return this.last?.degraded ? this.last.operation.rule : this.ledger.overrides.apply(rule, id);
  }

  /** When to send the take, so that it is at most `earlyMs` before its turn. Infinity means after the next answer. */
  sendAt(demand: Demand, earlyMs: number, now: number, isBooked: boolean): number {
    const rule = this.ruleFor(demand);
    if (this.asking >= MOST_AT_ONCE) return Infinity;
    if (!rule.enforced) return -Infinity;
    if (!this.last) return this.asking > 0 ? Infinity : -Infinity;
    const turnAt = this.turnAt(demand, 0, now, Math.max(0, earlyMs));
    const { operation, reason } = this.last;
    const outranksRefused = reason === 'exhausted' && operation.type === 'take' && demand.priority > operation.priority;
    if (turnAt <= now) return outranksRefused ? turnAt : this.notBefore;
    if (this.asking > 0 || isBooked) return rule.drainMs(1) > 0 ? turnAt : Infinity;
    const { least, most, shareOfWait } = SLOT_POLL_MS;
    const pollMs = Math.min(most, Math.max(least, (this.askedAt - this.lastRoomAt) * shareOfWait));
    return Math.min(turnAt, this.askedAt + (turnAt === Infinity ? pollMs : RECHECK_MS));
  }

  /** The earliest time at which the demand fits, behind `costAhead`. Infinity if it needs a slot to come free. */
  turnAt(demand: Demand, costAhead: number, now: number, earlyMs: number = 0): number {
    const { state, degraded, operation, added, taken } = this.last!;
    // Under `onOutage: 'allow'`, a take is admitted but not counted.
    if (operation.type === 'take' && added > 0 && !taken) return -Infinity;
    const rule = this.ruleFor(demand);
    const cost = degraded ? Math.min(demand.cost, rule.capacity) : demand.cost;
    const ceiling = ceilingOf(rule, cost, demand.priority, demand.onlyIfUnblocked ? Infinity : earlyMs);
    const room = ceiling + this.returningUnits - rule.round(this.askingCost + costAhead);
    const { unblockedAt } = this;
    if (rule.round(state.level) <= room || ceiling === NEVER) return ceiling === NEVER ? -Infinity : unblockedAt;
    if (rule.holdsSlots) return unblockedAt > now ? unblockedAt : Infinity;
    const roomAt = Math.max(unblockedAt, this.askedAt + rule.msUntil(state, Math.max(0, room)));
    return room < 0 ? Math.max(roomAt, now) + rule.drainMs(-room) : roomAt;
  }

  private get unblockedAt(): number {
    const { blockedMs } = this.last!.state;
    return blockedMs > 0 ? this.askedAt + blockedMs : -Infinity;
  }
}
