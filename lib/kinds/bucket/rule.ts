import type { Action, PastCharge, SettleAction } from '../../core/action.js';
import { type Correction, Rule, type RuleOptions, type RuleChanges } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import { BUCKET_FORMAT, type BucketNumbers } from './format.js';
import { addEntry, addPayment, assumeWorst, EMPTY_LOG, refundable } from './refunds.js';
import type { BucketState, RefundLog } from './state.js';

export interface BucketOptions extends RuleOptions {
  readonly rate: number;
  readonly periodMs: number;
  /** How many tokens go without being held. Infinity for a token bucket. */
  readonly immediate: number;
}

/** Up to here, the error of a few operations on doubles is under half a unit, and rounding removes it. */
const EXACT_UNITS = 1e15;

/**
 * Tells V8 from the start that a state's fields hold fractions. If it first sees whole numbers, it may go on making each
 * state for those, and then convert it. That makes many keys a fifth slower.
 */
export const STATE_OF_FRACTIONS: BucketState = { level: 0.5, at: 0.5, blockedMs: 0.5, rate: 0.5 };

/** The token bucket and the leaky bucket: a level that drains at a constant rate. */
export class BucketRule extends Rule<BucketState> implements BucketOptions {
  readonly format = BUCKET_FORMAT;
  readonly rate: number;
  readonly periodMs: number;
  readonly immediate: number;
  readonly tokensPerMs: number;
  private readonly unitsPerMs: number;
  private readonly immediateUnits: number;

  constructor(options: BucketOptions) {
    super(options, unitsPerTokenFor(options));
    this.rate = options.rate;
    this.periodMs = options.periodMs;
    this.immediate = options.immediate;
    this.tokensPerMs = options.rate / options.periodMs;
    const unitsPerMs = (options.rate * this.unitsPerToken) / options.periodMs;
    const whole = Math.round(unitsPerMs);
    this.unitsPerMs = Math.abs(unitsPerMs - whole) < whole * 1e-15 ? whole : unitsPerMs;
    this.immediateUnits = this.capacity === Infinity ? Infinity : Math.round(this.immediate * this.unitsPerToken);
  }

  override get delays(): boolean {
    return this.enforced && this.immediate < this.capacity;
  }

  override get mayDelay(): boolean {
    return this.immediate < Infinity;
  }

  read(stored: BucketState | undefined, now: number, { type }: Action): BucketState {
    if (!stored) return { level: 0, at: now, blockedMs: 0, rate: this.tokensPerMs };
    const elapsedMs = Math.max(0, now - stored.at);
    let rate: number;
    if (type === 'take' || type === 'peek') {
      // We do not know when the caller's numbers changed, so we use the faster rate.
      rate = Math.max(stored.rate, this.tokensPerMs);
    } else {
      // A correction may come with the declared numbers while the caller is on a plan, so it keeps the stored rate.
      rate = stored.level > elapsedMs * stored.rate ? stored.rate : this.tokensPerMs;
    }
    return { level: Math.max(0, stored.level - elapsedMs * rate), at: now, blockedMs: blockLeft(stored, now), rate };
  }

  write(state: BucketState, _: Action, taken: boolean): void {
    if (taken) state.rate = this.tokensPerMs;
  }

  correct(state: BucketState, settle: SettleAction<BucketState>, log: RefundLog = EMPTY_LOG): Correction {
    const { units, charge } = settle;
    if (units >= 0) return { units };
    const [used, now] = [this.round(state.level), state.at];
    if (used === 0) return { units: 0 };
    const rate = Math.max(state.rate, charge.state.rate);
    const due = Math.min(-units, this.round(refundable(charge, log, rate, now)));
    const refund = Math.min(due, used);
    if (due < -units) log = addPayment(log, charge, (-units - due) / this.unitsPerToken / rate, now);
    if (refund > 0) log = addEntry(log, settle, refund / this.unitsPerToken, now);
    return { units: 0 - refund, log };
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
    const unitsPerMs = rate > this.tokensPerMs ? rate * this.unitsPerToken : this.unitsPerMs;
    // Half a unit above `units` is rounded down to it.
    return (level * this.unitsPerToken - units - 0.5) / unitsPerMs;
  }

  lifetimeMs({ level, rate }: BucketState): number {
    return level / rate;
  }

  remainderOf(tokens: number, since: number, now: number): number {
    return Math.max(0, tokens - Math.max(0, now - since) * this.tokensPerMs);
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

  override ceiling(units: number, usable: number, withinMs?: number): number {
    const inTime = this.unheldLevel(units, usable) + Math.floor((withinMs ?? this.maxWaitMs) * this.unitsPerMs);
    return withinMs === undefined ? Math.min(inTime, usable - units) : inTime;
  }

  override delayMs(usedUnits: number, units: number): number {
    const ahead = usedUnits - this.unheldLevel(units, Math.max(this.capacityUnits, units));
    return ahead > 0 ? this.drainMs(ahead) : 0;
  }

  override drainMs(units: number): number {
    return units / this.unitsPerMs;
  }

  /** The most units in use at which a cost of `units` goes without being held. */
  private unheldLevel(units: number, usable: number): number {
    return Math.min(this.immediateUnits - Math.min(units, this.unitsPerToken), usable - units);
  }
}

/** Chosen so that a millisecond drains a whole number of units. That is why 3 per second does not drift. */
function unitsPerTokenFor({ capacity, rate, periodMs }: BucketOptions): number {
  const denominator = Math.ceil(periodMs / (Number.isInteger(rate) ? gcd(rate, Math.ceil(periodMs)) : 1));
  return Math.max(1, Math.min(denominator, Math.floor(EXACT_UNITS / capacity)));
}

function gcd(a: number, b: number): number {
  return b === 0 ? a : gcd(b, a % b);
}
