import type { Format } from '../core/format.js';
import type { Rule, RuleOptions, RuleChanges } from '../core/rule.js';
import type { Settings } from '../core/settings.js';

/**
 * An override is stored as text. This says, for each option, as which type `overrides()` lists it.
 * An option must have the same type in every kind that has it.
 */
export type OptionTypes = Readonly<Record<string, 'number' | 'boolean' | 'text'>>;

/**
 * One kind of limit: how its options become a rule, and how to describe that rule. A new kind must have every member
 * but `normalize`. window/options.ts is the shortest one to copy. The examples here are those of the token bucket.
 */
export interface Kind<R extends Rule = Rule, Name extends string = string> {
  /** The `kind` of a defined limit: `'token'`. */
  readonly name: Name;
  /** What messages call the kind: `'token bucket'`. */
  readonly title: string;
  /** The name of its decorator in limits.ts, for messages: `'@TokenBucket'`. */
  readonly decorator: string;
  /** The name of its function in limits.ts, for messages: `'tokenBucket'`. */
  readonly factory: string;
  /** The options that it accepts, beside `capacity` and the `CommonOptions`. Any other option is an error. */
  readonly options: readonly string[];
  /** Those of its options that an override may change, beside `capacity`: `{ rate: 'number', per: 'text' }`. */
  readonly overridable: OptionTypes;
  /** The same as the `format` of its rules. The Redis script has the Lua of every kind in `KINDS`. */
  readonly format: Format;
  /**
   * Whether a request with a password pays this limit a deposit before the app's guards. Say true only if use is soon
   * forgotten, or a few wrong passwords would lock a caller out for long.
   */
  readonly limitsGuessing: boolean;

  /** Reads and checks the kind's own options, and makes the declared rule. `common` has been read already. */
  create(settings: Settings, common: RuleOptions): R;

  /**
   * Makes the rule for a plan or an override: `new MyRule({ ...rule, ...changes, myNumber })`. Each of the kind's own
   * numbers comes from `settings` if it is there, and else from `rule`. The new capacity is in `changes`.
   */
  vary(rule: R, settings: Settings, changes: RuleChanges): R;

  /** Checks that the result of a `plan` callback is complete, and gives its capacity. `vary` is called next. */
  capacityOfPlan(rule: R, plan: Settings): number;

  /**
   * The rule's own numbers as options: `{ rate: 5, per: '1s' }`. `limits()` shows them, and overrides are stored in this
   * form, so `vary` must be able to read them. If one is called `rate`, an override's `scale` multiplies it. A boolean
   * that is left out is false.
   */
  describe(rule: R): Record<string, unknown>;

  /**
   * The rule's own numbers as phrases: `['5 a second']`. Two limits with one name must agree on them. So equal numbers
   * must give equal text, however they were written.
   */
  summarize(rule: R): string[];

  /** All the rule's numbers in words, for the Swagger page: `'bursts of 10, then 5 every 1s'`. */
  explain(rule: R): string;

  /** Values that a defined limit shows in place of the options as they were typed: `rate: 5` for `rate: '5'`. */
  normalize?(rule: R, options: Settings): object;
}

/** Add these to `options` if the kind counts requests over time. Their types are in `CountingOptions`. */
export const COUNTING = ['count', 'blockFor'];
