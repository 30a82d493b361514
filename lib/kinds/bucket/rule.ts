import { type Action, isRequest, type PastCharge, type SettleAction } from '../../core/action.js';
import { Rule, type RuleChanges, type RuleOptions, type SettleResult } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import { BUCKET_FORMAT, type BucketNumbers } from './format.js';
import { addEntry, addPayment, assumeWorst, EMPTY_LOG, refundable } from './refunds.js';
import type { BucketState, RefundLog } from './state.js';

export interface BucketOptions extends RuleOptions {
  /** So many tokens drain in each `periodMs`. */
  readonly rate: number;
  readonly periodMs: number;
  /** How many tokens go without being held. Infinity for a token bucket. */
  readonly immediate: number;
}

/** Up to here, the error of a few operations on doubles is under half a unit, and rounding removes it. */
const EXACT_UNITS = 1e15;
/** The relative error of a few operations on doubles. */
const DOUBLE_ERROR = 1e-15;

/**
 * Nothing reads this. It tells V8 from the start that a state's fields hold fractions. If V8 first sees whole numbers,
 * it may go on making each state for those, and then convert the state. That makes many keys a fifth slower.
 */
export const STATE_OF_FRACTIONS: BucketState = { level: 0.5, at: 0.5, blockedMs: 0.5, rate: 0.5 };

/**
 * The token bucket and the leaky bucket: a level that drains at a constant rate. They differ only in `immediate`.
 * A leaky bucket holds a request until the use ahead of it has drained to `immediate - 1`:
 *
 *   hold = max(0, level before + min(cost, 1) - immediate) * per / rate
 *
 * With whole numbers, decisions equal those of exact fractions while `level * per / gcd(rate, per)` is below
 * EXACT_UNITS, with `per` in milliseconds. Ten million a day is within that for any rate.
 *
 * After a caller's numbers are lowered, their wait is never longer than one full refill at the slower rate.
 */
export class BucketRule extends Rule<BucketState> implements BucketOptions {
  readonly format = BUCKET_FORMAT;
  readonly rate: number;
  readonly periodMs: number;
  readonly immediate: number;
  readonly tokensPerMs: number;
  private readonly unitsPerMs: number;
  private readonly immediateUnits: number;

  constructor(options: BucketOptions) {
    super(options, leastUnitsPerToken(options));
    this.rate = options.rate;
    this.periodMs = options.periodMs;
    this.immediate = options.immediate;
    this.tokensPerMs = options.rate / options.periodMs;
    this.unitsPerMs = snapToWhole((options.rate * this.unitsPerToken) / options.periodMs);
    this.immediateUnits = this.isUnlimited ? Infinity : Math.round(this.immediate * this.unitsPerToken);
  }

  override get delays(): boolean {
    return this.enforced && this.immediate < this.capacity;
  }

  override get mayDelay(): boolean {
    return this.immediate < Infinity;
  }

  read(stored: BucketState | undefined, now: number, action: Action): BucketState {
    if (!stored) return { level: 0, at: now, blockedMs: 0, rate: this.tokensPerMs };

    const elapsedMs = Math.max(0, now - stored.at);
    const rate = this.rateSince(stored, elapsedMs, action);
    const level = Math.max(0, stored.level - elapsedMs * rate);
    return { level, at: now, blockedMs: blockLeft(stored, now), rate };
  }

  write(state: BucketState, _action: Action, taken: boolean): void {
    if (taken) state.rate = this.tokensPerMs;
  }

  /** A higher cost is added in full. refunds.ts explains how much of a refund we can give. */
  correct(state: BucketState, settle: SettleAction<BucketState>, logBefore: RefundLog = EMPTY_LOG): SettleResult {
    if (settle.units >= 0) return { units: settle.units };

    const usedUnits = this.round(state.level);
    if (usedUnits === 0) return { units: 0 };

    const { charge } = settle;
    const now = state.at;
    // If the rate has changed since the charge, the faster one gives the smaller refund, which is safe.
    const tokensPerMs = Math.max(state.rate, charge.state.rate);
    const wantedUnits = -settle.units;
    const dueUnits = Math.min(wantedUnits, this.round(refundable(charge, logBefore, tokensPerMs, now)));
    const refundUnits = Math.min(dueUnits, usedUnits);

    let log = logBefore;
    if (dueUnits < wantedUnits) {
      const withheldMs = (wantedUnits - dueUnits) / this.unitsPerToken / tokensPerMs;
      log = addPayment(log, charge, withheldMs, now);
    }
    if (refundUnits > 0) log = addEntry(log, settle, refundUnits / this.unitsPerToken, now);

    // With a minus sign alone, no refund would be -0.
    return { units: 0 - refundUnits, log };
  }

  override pack({ level, at, blockedMs, rate }: BucketState, cells: Float64Array, start: number): void {
    cells[start] = level;
    cells[start + 1] = at;
    cells[start + 2] = blockedMs;
    cells[start + 3] = rate;
  }

  override unpack(cells: Float64Array, start: number): BucketState {
    return { level: cells[start], at: cells[start + 1], blockedMs: cells[start + 2], rate: cells[start + 3] };
  }

  override needsLog({ units }: SettleAction): boolean {
    return units < 0;
  }

  override distrustLog(log: RefundLog = EMPTY_LOG, charge: PastCharge): RefundLog {
    return assumeWorst(log, charge);
  }

  scriptNumbers(action: Action): BucketNumbers {
    const rateAtCharge = action.type === 'settle' ? (action.charge.state as BucketState).rate : 0;
    return { declaredRate: this.tokensPerMs, rateAtCharge };
  }

  msUntil({ level, rate }: BucketState, units: number): number {
    // The state may drain faster than this rule: see `rateSince`.
    const unitsPerMs = rate > this.tokensPerMs ? rate * this.unitsPerToken : this.unitsPerMs;
    // Levels are rounded, so a level that is just under half a unit above `units` counts as `units`.
    return (level * this.unitsPerToken - units - 0.5) / unitsPerMs;
  }

  lifetimeMs({ level, rate }: BucketState): number {
    return level / rate;
  }

  remainderOf(tokens: number, since: number, now: number): number {
    const elapsedMs = Math.max(0, now - since);
    return Math.max(0, tokens - elapsedMs * this.tokensPerMs);
  }

  windowMs(): number {
    return this.drainMs(this.capacityUnits);
  }

  dividedBy(processes: number, changes: RuleChanges): BucketRule {
    const immediate = Math.max(this.immediate / processes, 1);
    return new BucketRule({ ...this, ...changes, immediate, periodMs: this.periodMs * processes });
  }

  shareOf(state: BucketState, processes: number): BucketState {
    return { ...state, level: state.level / processes, rate: state.rate / processes };
  }

  override ceiling(units: number, usableUnits: number, withinMs?: number): number {
    const drainsInTime = Math.floor((withinMs ?? this.maxWaitMs) * this.unitsPerMs);
    const ceilingByTime = this.unheldLevel(units, usableUnits) + drainsInTime;

    // A call from the queue goes only at its turn, so it needs no room before then.
    if (withinMs !== undefined) return ceilingByTime;
    return Math.min(ceilingByTime, usableUnits - units);
  }

  override delayMs(usedUnits: number, units: number): number {
    const usableUnits = Math.max(this.capacityUnits, units);
    const unitsToWaitFor = usedUnits - this.unheldLevel(units, usableUnits);
    return unitsToWaitFor > 0 ? this.drainMs(unitsToWaitFor) : 0;
  }

  override drainMs(units: number): number {
    return units / this.unitsPerMs;
  }

  /** The tokens a millisecond at which a state has drained since it was stored. The caller's rate may have changed. */
  private rateSince(stored: BucketState, elapsedMs: number, action: Action): number {
    // We do not know when the caller's numbers changed, so we use the faster rate.
    if (isRequest(action)) return Math.max(stored.rate, this.tokensPerMs);

    // A correction may come with the declared numbers while the caller is on a plan, so it keeps the stored rate.
    const hasUseLeft = stored.level > elapsedMs * stored.rate;
    return hasUseLeft ? stored.rate : this.tokensPerMs;
  }

  /**
   * The most units in use at which a cost of `units` goes without being held. Only its first token must be within
   * `immediate`. So with `immediate: 1`, a cost of 5 goes at once in an empty bucket, and the next request waits for it.
   */
  private unheldLevel(units: number, usableUnits: number): number {
    const firstTokenUnits = Math.min(units, this.unitsPerToken);
    return Math.min(this.immediateUnits - firstTokenUnits, usableUnits - units);
  }
}

/**
 * Chosen so that a millisecond drains a whole number of units. That is why a rate of 3 a second does not drift:
 * a token is 1,000 units, and each millisecond drains 3.
 */
function leastUnitsPerToken({ capacity, rate, periodMs }: BucketOptions): number {
  const commonFactor = Number.isInteger(rate) ? greatestCommonDivisor(rate, Math.ceil(periodMs)) : 1;
  const wanted = Math.ceil(periodMs / commonFactor);
  const mostThatAreExact = Math.floor(EXACT_UNITS / capacity);
  return Math.max(1, Math.min(wanted, mostThatAreExact));
}

function greatestCommonDivisor(one: number, other: number): number {
  return other === 0 ? one : greatestCommonDivisor(other, one % other);
}

/** The nearest whole number, if only a rounding error keeps the value from it. */
function snapToWhole(value: number): number {
  const whole = Math.round(value);
  return Math.abs(value - whole) < whole * DOUBLE_ERROR ? whole : value;
}
