import { UNAVAILABLE_RETRY_MS } from '../../core/decision.js';
import { ceilingOf, type Demand, NEVER, type Outcome, type Peek, type Take } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Charge } from '../charge.js';
import type { Engine } from '../engine.js';

const MAX_UNANSWERED = 1000;
/** The same block seems to end at slightly different times, because round trips differ. */
const SAME_BLOCK_MS = 50;
const PAUSE_AFTER_REFUSAL_MS = 1;

/**
 * Says when one limit and key will have room, from the store's last answer. So waiters need not keep asking.
 *
 * Its times are on the process's clock, and say when to *send* a take. -Infinity means at once. Infinity means that time
 * alone makes no room, as when a slot must come free.
 */
export class Forecast {
  lastAnswer: Outcome | undefined;
  /** When the request for `lastAnswer` was sent. A take that is sent 5 ms after this also arrives 5 ms after it. */
  private askedAt = 0;
  /** How many takes and polls are on their way to the store, and what those takes cost. */
  private unanswered = 0;
  private unansweredCost = 0;
  /** The refunds on their way to the store. A take that is sent now arrives after them. */
  private returningCost = 0;

  constructor(private readonly engine: Engine) {}

  get expectsAnswer(): boolean {
    return this.unanswered > 0;
  }

  /** Whether Redis is down, under `onOutage: 'deny'`. */
  get isStoreUnavailable(): boolean {
    return this.lastAnswer?.reason === 'unavailable';
  }

  get unblockedAt(): number {
    const blockedMs = this.lastAnswer?.operation.rule.enforced ? this.lastAnswer.state.blockedMs : 0;
    return blockedMs > 0 ? this.askedAt + blockedMs : -Infinity;
  }

  onSent(request: Take | Peek): void {
    this.unanswered++;
    if (request.type === 'take') this.unansweredCost += request.cost;
  }

  onAnswered(request: Take | Peek): void {
    this.unanswered--;
    if (request.type === 'take') this.unansweredCost -= request.cost;
    // To subtract fractions can leave a little over.
    if (this.unanswered === 0) this.unansweredCost = 0;
  }

  /** Counts the tokens as free until the charge's next correction has been answered. That answer then shows them. */
  onRefundSent(charge: Charge, tokens: number): void {
    this.returningCost += tokens;
    charge.onCorrected = () => {
      charge.onCorrected = undefined;
      this.returningCost -= tokens;
    };
  }

  /** Returns whether some waiters may now turn out to be too late: it is the first answer, or it shows a new block. */
  update(answer: Outcome, askedAt: number): boolean {
    const isFirst = this.lastAnswer === undefined;
    const wasBlockedUntil = this.unblockedAt;
    this.lastAnswer = answer;
    this.askedAt = askedAt;
    return isFirst || this.unblockedAt > wasBlockedUntil + SAME_BLOCK_MS;
  }

  /** The rule that the store goes by. In an outage, that is this process's share. */
  ruleFor({ rule, id }: Demand): Rule {
    return this.lastAnswer?.degraded ? this.lastAnswer.operation.rule : this.engine.overrides.apply(rule, id);
  }

  /** Whether the cost is too large, now and after every temporary override has ended. */
  neverFits({ rule: planned, id, cost, priority }: Demand): boolean {
    let rule: Rule | undefined = this.engine.overrides.apply(planned, id);
    while (rule) {
      if (!rule.enforced || ceilingOf(rule, cost, priority) !== NEVER) return false;
      rule = rule.expiry?.next;
    }
    return true;
  }

  /** No take is sent before this time, even if there is room. Infinity means until the next answer. */
  pausedUntil(demand: Demand): number {
    const { lastAnswer } = this;
    if (this.unanswered >= MAX_UNANSWERED) return Infinity;
    // We know nothing before the first answer, so only one request goes until then.
    if (!lastAnswer) return this.expectsAnswer && demand.rule.enforced ? Infinity : -Infinity;
    if (this.isStoreUnavailable) return this.askedAt + UNAVAILABLE_RETRY_MS;

    // If the forecast is wrong, we must not ask in a loop. About slots, it cannot be wrong.
    const mayBeRefusedAgain = isRefusedTake(lastAnswer) && !demand.rule.holdsSlots && !this.outranksLastClaim(demand);
    return mayBeRefusedAgain ? this.askedAt + PAUSE_AFTER_REFUSAL_MS : -Infinity;
  }

  /**
   * When the demand fits in the best case, in which no other process takes anything.
   * @param costAhead What this process will take first.
   * @param earlyMs How long before its turn the take may arrive.
   */
  earliestTurnAt(demand: Demand, costAhead: number, now: number, earlyMs: number = 0): number {
    if (!this.lastAnswer || admitsUncounted(this.lastAnswer)) return -Infinity;
    return this.turnUnder(this.ruleFor(demand), demand, costAhead, now, earlyMs);
  }

  /** The same as `earliestTurnAt`, but after the other processes have taken what they have claimed. */
  expectedTurnAt(demand: Demand, costAhead: number, now: number, earlyMs: number = 0): number {
    const earliestAt = this.earliestTurnAt(demand, costAhead, now, earlyMs);
    const claimed = this.claimedAheadOf(demand);
    if (claimed === 0) return earliestAt;
    // They take it as soon as it fits, which may have been before now. So we count from the time of the answer.
    return Math.max(earliestAt, this.earliestTurnAt(demand, costAhead + claimed, this.askedAt, earlyMs));
  }

  private turnUnder(rule: Rule, demand: Demand, costAhead: number, now: number, earlyMs: number): number {
    if (!rule.enforced) return -Infinity;
    const withinMs = demand.onlyIfUnblocked ? Infinity : earlyMs;
    const ceiling = ceilingOf(rule, demand.cost, demand.priority, withinMs);
    const canFit = ceiling !== NEVER;
    const unitsAhead = rule.round(this.unansweredCost - this.returningCost + costAhead);
    const turnAt = canFit ? this.timeOfLevel(rule, ceiling - unitsAhead, now) : Infinity;
    // A slot can come free at any moment, so the end of an override tells us nothing about that turn.
    if (!rule.expiry || (rule.holdsSlots && canFit)) return turnAt;

    // The rule is a temporary override. If it ends before the turn, the numbers that follow it decide.
    const expiresAt = this.askedAt + rule.expiry.at - this.lastAnswer!.state.at;
    if (turnAt < expiresAt) return turnAt;
    // In the best case, the calls ahead have left by then, unless the override lets nothing through.
    const stillAhead = canFit ? 0 : costAhead;
    const laterTurnAt = this.turnUnder(rule.expiry.next, demand, stillAhead, Math.max(now, expiresAt), earlyMs);
    const isUnknown = laterTurnAt === Infinity && expiresAt > now;
    return isUnknown ? expiresAt : Math.max(expiresAt, laterTurnAt);
  }

  /**
   * When the level will be down to `units`, and no block is in force. `units` is below 0 if the calls ahead need more
   * than an empty limit has. That much more must then be admitted first, and run out as well.
   */
  private timeOfLevel(rule: Rule, units: number, now: number): number {
    const { unblockedAt } = this;
    if (rule.round(this.lastAnswer!.state.level) <= units) return unblockedAt;
    if (rule.holdsSlots) return unblockedAt > now ? unblockedAt : Infinity;
    if (units >= 0) return this.drainedToAt(rule, units);
    if (rule.hasRate) return Math.max(this.drainedToAt(rule, 0), now) + rule.drainMs(-units);
    return this.timeAfterPeriods(rule, -units, now);
  }

  /** For a quota or a window, which admits one capacity in each period. */
  private timeAfterPeriods(rule: Rule, excessUnits: number, now: number): number {
    const { state } = this.lastAnswer!;
    const periodMs = rule.windowMs(state)!;
    const periods = Math.ceil(excessUnits / rule.capacityUnits);
    // Those whole periods have this much to spare, so the present level need only come down to it.
    const spareUnits = periods * rule.capacityUnits - excessUnits;
    if (rule.round(state.level) > spareUnits) {
      return Math.max(this.drainedToAt(rule, spareUnits), now) + periods * periodMs;
    }

    const emptyAt = this.drainedToAt(rule, 0);
    const endOfThisPeriod = emptyAt > now ? emptyAt : now + periodMs;
    return endOfThisPeriod + (periods - 1) * periodMs;
  }

  /** When the level of the last answer will have come down to `units` by itself, and no block is in force. */
  private drainedToAt(rule: Rule, units: number): number {
    return Math.max(this.unblockedAt, this.askedAt + rule.msUntil(this.lastAnswer!.state, units));
  }

  /**
   * The tokens that were there at the last answer, but had to be left for other processes. If there were none anyway,
   * we ignore the claims and ask when there are. By then their owners may have given up.
   */
  private claimedAheadOf(demand: Demand): number {
    if (!this.lastAnswer?.rivals || this.outranksLastClaim(demand)) return 0;
    const { operation, rivals, used, added } = this.lastAnswer;
    const hadRoom = used - added <= (operation as Take | Peek).ceiling;
    return hadRoom ? rivals.claimedUnits / operation.rule.unitsPerToken : 0;
  }

  /** If so, the claims that were ahead of our last request may not be ahead of this demand. */
  private outranksLastClaim({ priority }: Demand): boolean {
    const { claim } = this.lastAnswer!.operation as Take | Peek;
    return claim !== undefined && priority > claim.priority;
  }
}

function isRefusedTake({ operation, reason }: Outcome): boolean {
  return operation.type === 'take' && reason !== undefined && operation.rule.enforced;
}

/** Under `onOutage: 'allow'`, a take is admitted but not counted. */
function admitsUncounted({ operation, added, taken, reason }: Outcome): boolean {
  return operation.type === 'take' && added > 0 && !taken && reason === undefined;
}
