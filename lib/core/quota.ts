import type { Calendar } from './calendar.js';
import type { Settle } from './operation.js';
import { Rule, type RuleOptions } from './rule.js';
import type { Outcome, State } from './state.js';

export interface QuotaRuleOptions extends RuleOptions {
  readonly calendar: Calendar;
}

/** A level that goes back to 0 all at once, when a calendar period ends. */
export class QuotaRule extends Rule implements QuotaRuleOptions {
  readonly algorithm = 'quota';
  readonly calendar: Calendar;

  constructor(options: QuotaRuleOptions) {
    super(options);
    this.calendar = options.calendar;
  }

  read(outcome: Outcome, { level, resetAt }: State): void {
    // A running period ends when it was going to, even if the caller's calendar has changed.
    const running = level > 0 && resetAt > outcome.at;
    outcome.level = running ? level : 0;
    outcome.resetAt = running ? resetAt : this.calendar.endAfter(outcome.at);
  }

  write(): void {}

  correction(outcome: Outcome, { units, charge }: Settle): number {
    return charge.resetAt > outcome.at ? units : 0;
  }

  msUntil(state: State, units: number): number {
    // Also with nothing used, so that clients can always show when the period ends.
    return units === 0 || this.round(state.level) > units ? state.resetAt - state.at : 0;
  }

  lifetimeMs({ level, at, resetAt }: State): number {
    return level > 0 ? resetAt - at : 0;
  }

  remainderOf(tokens: number, since: number, now: number): number {
    return this.calendar.endAfter(since) > now ? tokens : 0;
  }

  windowMs({ at }: State): number {
    return this.calendar.lengthAt(at);
  }

  dividedBy(_: number, capacity: number): Rule {
    return new QuotaRule({ ...this, capacity });
  }
}
