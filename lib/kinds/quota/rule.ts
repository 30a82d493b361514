import type { Action, SettleAction } from '../../core/action.js';
import { type Correction, Rule, type RuleOptions, type RuleChanges } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import type { Calendar } from './calendar.js';
import { QUOTA_FORMAT, type QuotaNumbers, type QuotaState } from './format.js';

/** Redis's clock may be this far behind our estimate of it. */
const MARGIN_MS = 30_000;

export interface QuotaRuleOptions extends RuleOptions {
  readonly calendar: Calendar;
  readonly soft: boolean;
  /** Whether a plan or an override of 0 refuses everything, even if the quota is soft. */
  readonly isClosed: boolean;
}

/** A level that goes back to 0 all at once, when a calendar period ends. */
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

  override get isSoft(): boolean {
    return this.soft && !this.isClosed;
  }

  read(stored: QuotaState | undefined, now: number): QuotaState {
    const level = stored && this.endOf(stored) > now ? stored.level : 0;
    // A running period ends when it was going to, even if the caller's calendar has changed.
    const resetAt = level > 0 && this.isDecided(stored!) ? stored!.resetAt : now + this.calendar.longestMs + 1;
    return { level, at: now, blockedMs: blockLeft(stored, now), resetAt };
  }

  /** Only a take decides when a period ends, because a correction may come without the caller's plan. */
  write(state: QuotaState, _: Action, taken: boolean): void {
    if (taken) state.resetAt = this.endOf(state);
  }

  correct({ at }: QuotaState, { units, charge }: SettleAction<QuotaState>): Correction {
    return { units: this.endOf(charge.state) > at ? units : 0 };
  }

  scriptNumbers(_: Action, redisTime: number): QuotaNumbers {
    const [firstStart, firstEnd, secondEnd, thirdEnd] = this.calendar.boundsAt(redisTime - MARGIN_MS);
    return { firstStart, firstEnd, secondEnd, thirdEnd, longestMs: this.calendar.longestMs };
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

  /** An unlimited quota still counts. */
  override unitsToCharge(cost: number): number {
    return this.toUnits(cost);
  }

  msUntil(state: QuotaState, units: number): number {
    // Also with nothing used, so that clients can always show when the period ends.
    return units === 0 || this.round(state.level) > units ? this.endOf(state) - state.at : 0;
  }

  lifetimeMs({ level, at, resetAt }: QuotaState): number {
    return level > 0 ? resetAt - at : 0;
  }

  remainderOf(tokens: number, since: number, now: number): number {
    return this.calendar.endAfter(since) > now ? tokens : 0;
  }

  windowMs({ at }: QuotaState): number {
    return this.calendar.lengthAt(at);
  }

  dividedBy(_: number, changes: RuleChanges): QuotaRule {
    return new QuotaRule({ ...this, ...changes });
  }

  shareOf(state: QuotaState, processes: number): QuotaState {
    return { ...state, level: state.level / processes };
  }

  /** An end that is more than a period away was left open by a correction, or is from before `per` was made shorter. */
  private endOf(state: QuotaState): number {
    return this.isDecided(state) ? state.resetAt : this.calendar.endAfter(state.at);
  }

  private isDecided({ at, resetAt }: QuotaState): boolean {
    return resetAt - at <= this.calendar.longestMs;
  }
}
