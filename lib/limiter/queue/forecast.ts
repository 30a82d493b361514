import { UNAVAILABLE_RETRY_MS } from '../../core/decision.js';
import { ceilingOf, type Demand, NEVER, type Outcome, type Peek, type Take } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Charge } from '../charge.js';
import type { Engine } from '../engine.js';

const MOST_AT_ONCE = 1000;
/** The same block seems to end at slightly different times, because round trips differ. */
const SAME_BLOCK_MS = 50;

/** Says when one limit and key will have room, from the store's last answer. So waiters need not keep asking. */
export class Forecast {
  last: Outcome | undefined;
  /** The takes and checks on their way to the store. */
  asking = 0;
  private askingCost = 0;
  /** The refunds on their way to the store. A take that is sent now arrives after them. */
  private returningCost = 0;
  /** When `last` was asked for. A take that is sent as much later than this arrives as much later too. */
  private askedAt = 0;

  constructor(private readonly engine: Engine) {}

  get unblockedAt(): number {
    const blockedMs = this.last?.operation.rule.enforced ? this.last.state.blockedMs : 0;
    return blockedMs > 0 ? this.askedAt + blockedMs : -Infinity;
  }

  onSent(request: Take | Peek): void {
    this.asking++;
    if (request.type === 'take') this.askingCost += request.cost;
  }

  onAnswered(request: Take | Peek): void {
    this.asking--;
    if (request.type === 'take') this.askingCost -= request.cost;
    // Fractions can leave a little over.
    if (this.asking === 0) this.askingCost = 0;
  }

  /** Counts the tokens as free until the charge's next correction has been answered. */
  onRefundSent(charge: Charge, tokens: number): void {
    this.returningCost += tokens;
    charge.onCorrected = () => {
      charge.onCorrected = undefined;
      this.returningCost -= tokens;
    };
  }

  /** Returns whether some calls may now turn out unable to wait: it is the first answer, or it shows a new block. */
  note(outcome: Outcome, askedAt: number): boolean {
    const isFirst = this.last === undefined;
    const wasBlockedUntil = this.unblockedAt;
    this.last = outcome;
    this.askedAt = askedAt;
    return isFirst || this.unblockedAt > wasBlockedUntil + SAME_BLOCK_MS;
  }

  /** The rule that the store goes by. In an outage, that is this process's share. */
  ruleFor({ rule, id }: Demand): Rule {
    return this.last?.degraded ? this.last.operation.rule : this.engine.overrides.apply(rule, id);
  }

  /** Whether the cost is too large, now and after every temporary override has ended. */
  neverFits({ rule, id, cost, priority }: Demand): boolean {
    for (let each: Rule | undefined = this.engine.overrides.apply(rule, id); each; each = each.expiry?.next) {
      if (!each.enforced || ceilingOf(each, cost, priority) !== NEVER) return false;
    }
    return true;
  }

  /** No take is sent before this time, even if there is room. Infinity means until the next answer. */
  pausedUntil(demand: Demand): number {
    const { last, asking } = this;
    if (asking >= MOST_AT_ONCE) return Infinity;
    if (!last) return asking > 0 && demand.rule.enforced ? Infinity : -Infinity;
    if (last.reason === 'unavailable') return this.askedAt + UNAVAILABLE_RETRY_MS;
    // If the forecast is wrong, we must not ask in a loop. About slots, it cannot be wrong.
    const wasRefused = last.operation.type === 'take' && last.reason !== undefined && last.operation.rule.enforced;
    return wasRefused && !demand.rule.holdsSlots && !this.outranksLast(demand) ? this.askedAt + 1 : -Infinity;
  }

  /** The same as `turnAt`, but after the other processes have taken what they have claimed. */
  expectedAt(demand: Demand, costAhead: number, now: number, earlyMs: number = 0): number {
    const turnAt = this.turnAt(demand, costAhead, now, earlyMs);
    const claimed = this.claimedBefore(demand);
    if (claimed === 0) return turnAt;
    // They take it as soon as it fits, which may have been before now.
    return Math.max(turnAt, this.turnAt(demand, costAhead + claimed, this.askedAt, earlyMs));
  }

  /** The earliest time at which the demand fits behind `costAhead`. Infinity if it needs a slot to come free. */
  turnAt(demand: Demand, costAhead: number, now: number, earlyMs: number = 0): number {
    if (!this.last || admitsUncounted(this.last)) return -Infinity;
    return this.turnUnder(this.ruleFor(demand), demand, costAhead, now, earlyMs);
  }

  private turnUnder(rule: Rule, demand: Demand, costAhead: number, now: number, earlyMs: number): number {
    if (!rule.enforced) return -Infinity;
    const ceiling = ceilingOf(rule, demand.cost, demand.priority, demand.onlyIfUnblocked ? Infinity : earlyMs);
    const isPaused = ceiling === NEVER;
    const unitsAhead = rule.round(this.askingCost - this.returningCost + costAhead);
    const turnAt = isPaused ? Infinity : this.levelAt(rule, ceiling - unitsAhead, now);
    if (!rule.expiry || (rule.holdsSlots && !isPaused)) return turnAt;

    // If a temporary override ends first, the numbers that follow it decide.
    const expiresAt = this.askedAt + rule.expiry.at - this.last!.state.at;
    if (turnAt < expiresAt) return turnAt;
    const stillAhead = isPaused ? costAhead : 0;
    const laterTurnAt = this.turnUnder(rule.expiry.next, demand, stillAhead, Math.max(now, expiresAt), earlyMs);
    const isUnknown = laterTurnAt === Infinity && expiresAt > now;
    return isUnknown ? expiresAt : Math.max(expiresAt, laterTurnAt);
  }

  /** When the level will be down to `units`. Below 0, that much more must be admitted first, and run out as well. */
  private levelAt(rule: Rule, units: number, now: number): number {
    const { state } = this.last!;
    const { unblockedAt } = this;
    if (rule.round(state.level) <= units) return unblockedAt;
    if (rule.holdsSlots) return unblockedAt > now ? unblockedAt : Infinity;
    const downTo = (level: number): number => Math.max(unblockedAt, this.askedAt + rule.msUntil(state, level));
    if (units >= 0) return downTo(units);
    if (rule.hasRate) return Math.max(downTo(0), now) + rule.drainMs(-units);

    // Each period admits one capacity.
    const periodMs = rule.windowMs(state)!;
    const periods = Math.ceil(-units / rule.capacityUnits);
    const rest = units + periods * rule.capacityUnits;
    if (rule.round(state.level) > rest) return Math.max(downTo(rest), now) + periods * periodMs;
    const endOfPeriod = downTo(0) > now ? downTo(0) : now + periodMs;
    return endOfPeriod + (periods - 1) * periodMs;
  }

  /**
   * The tokens that were there at the last answer, but had to be left for other processes. If there were none anyway,
   * we ignore the claims and ask when there are. By then their owners may have given up.
   */
  private claimedBefore(demand: Demand): number {
    if (!this.last?.rivals || this.outranksLast(demand)) return 0;
    const { operation, rivals, used, added } = this.last;
    const hadRoom = used - added <= (operation as Take | Peek).ceiling;
    return hadRoom ? rivals.claimedUnits / operation.rule.unitsPerToken : 0;
  }

  private outranksLast({ priority }: Demand): boolean {
    const { claim } = this.last!.operation as Take | Peek;
    return claim !== undefined && priority > claim.priority;
  }
}

/** Under `onOutage: 'allow'`, a take is admitted but not counted. */
function admitsUncounted({ operation, added, taken, reason }: Outcome): boolean {
  return operation.type === 'take' && added > 0 && !taken && reason === undefined;
}
