import type { Action, SettleAction } from '../../core/action.js';
import { Rule, type RuleChanges, type RuleOptions, type SettleResult } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import type { Calendar } from './calendar.js';
import { QUOTA_FORMAT, type QuotaNumbers, type QuotaState } from './format.js';

/** Redis's clock may be this far behind our estimate of it. */
const MARGIN_MS = 30_000;

/** The rule has each of these as a field too. So `{ ...rule, ...changes }` gives the options for a changed copy. */
export interface QuotaRuleOptions extends RuleOptions {
  readonly calendar: Calendar;
  readonly soft: boolean;
  /** Whether a plan or an override of 0 refuses everything, even if the quota is soft. */
  readonly isClosed: boolean;
}

/**
 * The quota: a level that goes back to 0 all at once, when a calendar period ends. `Rule` says what each method is for.
 *
 * A state's `resetAt` is the end of its period. Only a take may decide that end, because a correction may come without
 * the caller's plan, and so with the wrong calendar. Until then, `resetAt` is further off than any period can be.
 */
export class QuotaRule extends Rule<QuotaState> implements QuotaRuleOptions {
  readonly format = QUOTA_FORMAT;
  readonly calendar: Calendar;
  readonly soft: boolean;
  readonly isClosed: boolean;

  constructor(options: QuotaRuleOptions) {
    super(options);
    this.calendar = options.calendar;
    this.soft = options.soft;
    this.isClosed = options.isClosed;
  }

  // Every kind must write the methods from here to `shareOf`.

  read(stored: QuotaState | undefined, now: number): QuotaState {
    const blockedMs = blockLeft(stored, now);
    const undecidedEnd = now + this.calendar.longestMs + 1;

    const hasUse = stored !== undefined && stored.level > 0 && this.endOf(stored) > now;
    if (!hasUse) return { level: 0, at: now, blockedMs, resetAt: undecidedEnd };

    // A running period ends when it was going to, even if the caller's calendar has changed.
    const resetAt = this.isEndDecided(stored) ? stored.resetAt : undecidedEnd;
    return { level: stored.level, at: now, blockedMs, resetAt };
  }

  write(state: QuotaState, _action: Action, taken: boolean): void {
    if (taken) state.resetAt = this.endOf(state);
  }

  /** A charge from an earlier period no longer counts, so there is nothing to correct. */
  correct(state: QuotaState, { units, charge }: SettleAction<QuotaState>): SettleResult {
    const isSamePeriod = this.endOf(charge.state) > state.at;
    return { units: isSamePeriod ? units : 0 };
  }

  scriptNumbers(_action: Action, redisTime: number): QuotaNumbers {
    const [firstStart, firstEnd, secondEnd, thirdEnd] = this.calendar.boundsAt(redisTime - MARGIN_MS);
    return { firstStart, firstEnd, secondEnd, thirdEnd, longestMs: this.calendar.longestMs };
  }

  msUntil(state: QuotaState, units: number): number {
    // For 0 units we give the end even if nothing is used, so that clients can always show when the period ends.
    // The Lua of `correct` needs that too, to settle a charge that cost nothing at first.
    const waitsForEnd = units === 0 || this.round(state.level) > units;
    return waitsForEnd ? this.endOf(state) - state.at : 0;
  }

  lifetimeMs({ level, at, resetAt }: QuotaState): number {
    return level > 0 ? resetAt - at : 0;
  }

  remainderOf(tokens: number, since: number, now: number): number {
    const isSamePeriod = this.calendar.endAfter(since) > now;
    return isSamePeriod ? tokens : 0;
  }

  windowMs({ at }: QuotaState): number {
    return this.calendar.lengthAt(at);
  }

  dividedBy(_processes: number, changes: RuleChanges): QuotaRule {
    return new QuotaRule({ ...this, ...changes });
  }

  shareOf(state: QuotaState, processes: number): QuotaState {
    return { ...state, level: state.level / processes };
  }

  // A new kind can leave out everything below.

  override get isSoft(): boolean {
    return this.soft && !this.isClosed;
  }

  /** An unlimited quota still counts. */
  override unitsToCharge(cost: number): number {
    return this.toUnits(cost);
  }

  override pack({ level, at, blockedMs, resetAt }: QuotaState, cells: Float64Array, start: number): void {
    cells[start] = level;
    cells[start + 1] = at;
    cells[start + 2] = blockedMs;
    cells[start + 3] = resetAt;
  }

  override unpack(cells: Float64Array, start: number): QuotaState {
    return { level: cells[start], at: cells[start + 1], blockedMs: cells[start + 2], resetAt: cells[start + 3] };
  }

  /** When the state's period ends. */
  private endOf(state: QuotaState): number {
    return this.isEndDecided(state) ? state.resetAt : this.calendar.endAfter(state.at);
  }

  /** An end that is more than a period away was not set by a take, or is from before `per` was made shorter. */
  private isEndDecided({ at, resetAt }: QuotaState): boolean {
    return resetAt - at <= this.calendar.longestMs;
  }
}
