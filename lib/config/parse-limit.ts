import { limitTag } from '../core/key.js';
import type { Rule } from '../core/rule.js';
import { KINDS } from './kinds.js';
import type { AnyLimit, AnyRequest, CommonOptions, LimitKind, RateLimitCallback } from './limit-options.js';
import { Settings } from './settings.js';

/** A limit's options, checked and with their defaults. */
export interface ParsedLimit extends Pick<CommonOptions, 'key' | 'plan' | 'skipIf'> {
  /** Where it was declared, for messages. */
  readonly place: string;
  readonly kind: LimitKind;
  /** As they were given. */
  readonly options: object;
  readonly named: boolean;
  readonly rule: Rule;
  readonly cost: number | RateLimitCallback<AnyRequest, number>;
  /** Whether a response with this status counts. Undefined if all do. */
  readonly counts: ((status: number) => boolean) | undefined;
  readonly afterGuards: boolean;
  /** Whether the guard waits for a slot instead of refusing. */
  readonly waitsForSlot: boolean;
  readonly dropsEvents: boolean;
  readonly perOperation: boolean;
}

export interface ParseOptions {
  /** What an unnamed decorator goes by. */
  readonly unnamed?: { readonly name: string; readonly identity: string };
  /** Whether the limit may carry a plan's numbers, and so a capacity of 0 or Infinity. */
  readonly mayHavePlan?: boolean;
}

const COMMON = ['name', 'key', 'cost', 'plan', 'skipIf', 'dryRun', 'afterGuards', 'whenLimited', 'charge', 'kind'];
const PERIOD_ALIAS =
  /^(pre|period|ttl|window|interval|duration)(_?(in_?)?(ms|millis|s|secs?|seconds|mins?|minutes))?$/i;
const COUNTS = {
  all: undefined,
  failures: (status: number): boolean => status >= 400,
  successes: (status: number): boolean => status < 400,
};

export function parseLimit(place: string, kind: LimitKind, options: unknown, how: ParseOptions = {}): ParsedLimit {
  const settings = new Settings(place, options);
  const { title, options: ownOptions, create } = KINDS[kind];
  if (settings.get('kind', kind) !== kind) settings.reject('kind', `Give a ${title} here, or use the other kind.`);
  settings.allowOnly(['capacity', ...ownOptions, ...COMMON]);

  const unnamed = settings.has('name') ? undefined : how.unnamed;
  const name = unnamed?.name ?? settings.text('name');
  const dryRun = settings.choice('dryRun', [false, true]);
  const rule = create(settings, {
    name,
    tag: tagOf(kind, unnamed ? `route ${unnamed.identity}` : `name ${name}`, dryRun),
    capacity: how.mayHavePlan ? settings.unbounded('capacity') : settings.positive('capacity'),
    maxWaitMs: settings.duration('maxWait', '30s'),
    blockMs: settings.duration('blockFor', '0s'),
    dryRun,
  });
  const isFunction = (option: string): boolean => typeof settings.get(option) === 'function';
  return {
    place,
    kind,
    options: options as object,
    named: !unnamed,
    rule,
    cost: isFunction('cost')
      ? settings.callback<ParsedLimit['cost']>('cost')!
      : settings.number('cost', 'a number of 0 or more, or a function', (value) => value >= 0, 1),
    key: settings.callback('key'),
    plan: settings.callback('plan'),
    skipIf: settings.callback('skipIf'),
    counts: isFunction('count')
      ? settings.callback('count')
      : COUNTS[settings.choice('count', ['all', 'failures', 'successes'])],
    afterGuards: settings.choice('afterGuards', [false, true]),
    waitsForSlot: kind === 'concurrency' && settings.has('maxWait') && rule.maxWaitMs > 0,
    dropsEvents: settings.choice('whenLimited', ['wait', 'drop']) === 'drop',
    perOperation: settings.choice('charge', ['field', 'operation']) === 'operation',
  };
}

/** Parses what should be the result of a function like `tokenBucket`, or a spread of one. */
export function parseDefinition(place: string, limit: AnyLimit, how?: ParseOptions): ParsedLimit {
  if (!Object.hasOwn(KINDS, limit?.kind)) {
    const factories = Object.values(KINDS).map(({ factory }) => factory);
    throw new TypeError(`${place}: this is not a limit. Make one with ${factories.join(', ')}.`);
  }
  return parseLimit(place, limit.kind, limit, how);
}

/** The rule under the numbers that a `plan` callback returned. */
export function withPlan({ kind, rule }: ParsedLimit, plan: unknown): Rule {
  if (plan === undefined || plan === null) return rule;
  const settings = new Settings(`The plan of rate limit "${rule.name}"`, plan);
  const capacity = settings.unbounded('capacity', rule.algorithm === 'quota' ? rule.capacity : undefined);
  if (rule.algorithm === 'bucket' && capacity > 0 && capacity < Infinity) {
    // A new capacity with the declared rate is more often a mistake than not.
    settings.positive('rate');
    // We ignore other fields, because a plan is often a database row. But these would be a period in disguise.
    const alias = Object.keys(plan).find((field) => PERIOD_ALIAS.test(field) && settings.get(field) !== null);
    if (alias && settings.get('per') == null) settings.reject(alias, 'If that is the period, call it "per".');
  }
  return KINDS[kind].vary(rule, settings, capacity);
}

/** The rule under an override's numbers. Those that it leaves out stay as they are. */
export function withOverride(kind: LimitKind, rule: Rule, numbers: unknown): Rule {
  const settings = new Settings(`The override of rate limit "${rule.name}"`, numbers);
  settings.allowOnly(['capacity', ...KINDS[kind].numbers]);
  return KINDS[kind].vary(rule, settings, settings.unbounded('capacity', rule.capacity));
}

/** A dry run, and each stored format, has keys of its own. */
function tagOf(kind: LimitKind, identity: string, dryRun: boolean): string {
  const format = kind === 'token' || kind === 'leaky' ? '' : `${kind} `;
  return limitTag(`${dryRun ? 'dry ' : ''}${format}${identity}`);
}
