import type { Format } from '../core/format.js';
import type { Rule, RuleOptions, RuleChanges } from '../core/rule.js';
import type { Settings } from '../core/settings.js';

/** One kind of limit: how its options become a rule, and how to describe that rule. */
export interface Kind<R extends Rule = Rule, Name extends string = string> {
  readonly name: Name;
  /** For messages. */
  readonly title: string;
  readonly decorator: string;
  readonly factory: string;
  /** Beside the options that every kind has. */
  readonly options: readonly string[];
  /** What a plan or an override may change, beside `capacity`. */
  readonly numbers: readonly string[];
  readonly format: Format;
  /** Whether it counts password guesses. That needs a limit that soon forgets, or it would lock callers out for long. */
  readonly limitsGuessing: boolean;
  create(settings: Settings, common: RuleOptions): R;
  /** The rule with the numbers that `settings` has, and otherwise its own. */
  vary(rule: R, settings: Settings, changes: RuleChanges): R;
  /** Checks what a `plan` gave, and gives its capacity. */
  capacityOfPlan(rule: R, plan: Settings): number;
  /** Its numbers beside `capacity`, as a user would write them. */
  describe(rule: R): Record<string, unknown>;
  /** The same as text, which is equal for equal numbers, however they were written. */
  summarize(rule: R): string[];
  /** All its numbers in words, for the clients of an API. */
  explain(rule: R): string;
  /** What a defined limit shows in place of the options as they were typed. */
  normalize?(rule: R, options: Settings): object;
}

/** The options of the limits that count requests over time. */
export const COUNTING = ['count', 'blockFor'];
