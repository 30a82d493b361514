// Reads the options that every kind of limit has. The limit's `Kind` reads the others.
import { limitTag } from '../core/key.js';
import type { Rule, RuleOptions } from '../core/rule.js';
import { Settings } from '../core/settings.js';
import { type AnyLimit, kindNamed, KINDS, type KnownKind } from '../kinds/index.js';
import type { AnyRequest, CommonOptions, RateLimitCallback } from '../kinds/options.js';

/** A limit's options, checked and with their defaults. */
export interface ParsedLimit extends Pick<CommonOptions, 'key' | 'plan' | 'planByKey' | 'skipIf'> {
  /** Where it was declared, for messages. */
  readonly place: string;
  readonly kind: KnownKind;
  /** The options as they were given. */
  readonly options: object;
  /** False for a decorator that was given no name. */
  readonly named: boolean;
  readonly rule: Rule;
  readonly cost: number | RateLimitCallback<AnyRequest, number>;
  /** Whether a response with this status counts. Undefined if all do. */
  readonly counts: ((status: number) => boolean) | undefined;
  readonly beforeGuards: boolean;
  readonly afterGuards: boolean;
  readonly perHandler: boolean;
  /** Whether the guard waits for a slot instead of refusing. */
  readonly waitsForSlot: boolean;
  readonly maxHoldMs: number;
  /** Whether it has `whenLimited: 'drop'`. */
  readonly dropsEvents: boolean;
  /** Whether it has `charge: 'operation'`. */
  readonly perOperation: boolean;
}

export interface ParseOptions {
  /** For a decorator without a name: the name that users see, and the text that keeps its count apart from others. */
  readonly unnamed?: { readonly name: string; readonly identity: string };
  /** Whether the limit may carry a plan's numbers, and so a capacity of 0 or Infinity. */
  readonly mayHavePlan?: boolean;
}

const COMMON_OPTIONS = [
  'name',
  'key',
  'cost',
  'plan',
  'planByKey',
  'skipIf',
  'reserved',
  'maxQueue',
  'tolerance',
  'dryRun',
  'showKeys',
  'beforeGuards',
  'afterGuards',
  'perHandler',
  'whenLimited',
  'charge',
  'kind',
];
const MAX_BLOCK_STEPS = 20;
const COUNTS = {
  all: undefined,
  failures: (status: number): boolean => status >= 400,
  successes: (status: number): boolean => status < 400,
};

export function parseLimit(place: string, kind: KnownKind, options: unknown, how: ParseOptions = {}): ParsedLimit {
  const settings = new Settings(place, options);
  if (settings.get('kind', kind.name) !== kind.name) {
    settings.reject('kind', `Give a ${kind.title} here, or use the other kind.`);
  }
  settings.allowOnly(['capacity', ...kind.options, ...COMMON_OPTIONS]);

  const rule = kind.create(settings, readRuleOptions(settings, kind, how));
  if (settings.has('plan') && settings.has('planByKey')) settings.reject('planByKey', 'Give either this or "plan".');
  checkTolerance(settings, rule);

  return {
    place,
    kind,
    options: options as object,
    named: settings.has('name'),
    rule,
    cost: readCost(settings),
    key: settings.callback('key'),
    plan: settings.callback('plan'),
    planByKey: settings.callback('planByKey', '(key, { get }) => ...'),
    skipIf: settings.callback('skipIf'),
    counts: readCounts(settings),
    ...readOrder(settings),
    waitsForSlot: rule.holdsSlots && settings.has('maxWait') && rule.maxWaitMs > 0,
    maxHoldMs: settings.unboundedDuration('maxHold', '15m'),
    dropsEvents: settings.choice('whenLimited', ['wait', 'drop']) === 'drop',
    ...readScope(settings),
  };
}

/** Parses what should be the result of a function like `tokenBucket`, or a spread of one. */
export function parseDefinition(place: string, limit: AnyLimit, how?: ParseOptions): ParsedLimit {
  const kind = kindNamed(limit?.kind);
  if (kind) return parseLimit(place, kind, limit, how);

  const factories = KINDS.map(({ factory }) => factory).join(', ');
  throw new TypeError(`${place}: this is not a limit. Make one with ${factories}.`);
}

export function hasPlan({ plan, planByKey }: ParsedLimit): boolean {
  return plan !== undefined || planByKey !== undefined;
}

function readRuleOptions(settings: Settings, kind: KnownKind, how: ParseOptions): RuleOptions {
  const { name, identity } = readName(settings, how);
  const dryRun = settings.choice('dryRun', [false, true]);
  const capacity = how.mayHavePlan ? settings.unbounded('capacity') : settings.positive('capacity');

  // A plan's capacity may be below the declared reserve. `parseWithPlan` checks that case.
  const reserveBelow = how.mayHavePlan ? Infinity : capacity;
  const isReserve = (value: number): boolean => value >= 0 && value < reserveBelow;

  // A dry run, and each stored format, has keys of its own.
  const dryRunSpace = dryRun ? 'dry ' : '';

  return {
    name,
    tag: limitTag(`${dryRunSpace}${kind.format.keySpace}${identity}`),
    capacity,
    reserved: settings.number('reserved', 'a number of 0 or more, below capacity', isReserve, 0),
    maxQueue: settings.unbounded('maxQueue', Infinity),
    maxWaitMs: settings.unboundedDuration('maxWait', '30s'),
    tolerance: readTolerance(settings),
    ...readBlocks(settings),
    dryRun,
    showKeys: settings.choice('showKeys', [false, true]),
  };
}

/** Limits with the same identity share their counts. Redis keys are made from it, so its text must not change. */
function readName(settings: Settings, { unnamed }: ParseOptions): { name: string; identity: string } {
  if (unnamed && !settings.has('name')) return { name: unnamed.name, identity: `route ${unnamed.identity}` };

  const name = settings.text('name');
  return { name, identity: `name ${name}` };
}

function readCost(settings: Settings): ParsedLimit['cost'] {
  if (settings.isFunction('cost')) return settings.callback<ParsedLimit['cost']>('cost')!;
  return settings.number('cost', 'a number of 0 or more, or a function', (value) => value >= 0, 1);
}

function readCounts(settings: Settings): ParsedLimit['counts'] {
  if (settings.isFunction('count')) return settings.callback('count');

  const choice = settings.choice('count', ['all', 'failures', 'successes'], '(status) => status === 401');
  return COUNTS[choice];
}

function readTolerance(settings: Settings): number {
  const expected = 'a share of the capacity from 0 to 1, such as 0.1 for 10%';
  return settings.number('tolerance', expected, (value) => value >= 0 && value <= 1, 0);
}

/** Throws if the limit must stay exact. */
function checkTolerance(settings: Settings, rule: Rule): void {
  if (rule.tolerance === 0) return;
  const reject = (why: string): never => settings.reject('tolerance', `${why} Remove "tolerance".`);

  if (rule.holdsSlots) reject('Slots are always exact.');
  if (rule.delays) reject('This bucket holds requests, and only Redis can give each its turn.');
  if (readCounts(settings)) reject('A limit with "count" is always exact.');
}

function readOrder(settings: Settings): Pick<ParsedLimit, 'beforeGuards' | 'afterGuards'> {
  const beforeGuards = settings.choice('beforeGuards', [false, true]);
  const afterGuards = settings.choice('afterGuards', [false, true]);
  if (beforeGuards && afterGuards) {
    settings.reject('beforeGuards', 'So is "afterGuards", but a limit is checked once. For both, declare two limits.');
  }
  if (beforeGuards && settings.has('plan')) {
    const why = 'A "plan" runs after the guards, because it usually needs the user.';
    settings.reject('beforeGuards', `${why} Use "planByKey", or declare a second limit with no plan.`);
  }
  return { beforeGuards, afterGuards };
}

function readScope(settings: Settings): Pick<ParsedLimit, 'perHandler' | 'perOperation'> {
  const perHandler = settings.choice('perHandler', [false, true]);
  const perOperation = settings.choice('charge', ['field', 'operation']) === 'operation';
  if (perHandler && perOperation) {
    settings.reject(
      'perHandler',
      `With "charge: 'operation'", all the handlers of an operation share one charge. Use one of the two.`,
    );
  }
  return { perHandler, perOperation };
}

function readBlocks(settings: Settings): Pick<RuleOptions, 'blockMs' | 'blockSteps'> {
  const steps = settings.durations('blockFor', '0s');
  if (steps.length === 0 || steps.length > MAX_BLOCK_STEPS) {
    settings.reject('blockFor', `Give from 1 to ${MAX_BLOCK_STEPS} durations, such as ['1m', '10m', '1h'].`);
  }
  return { blockMs: steps[0], blockSteps: steps.length > 1 ? steps : undefined };
}
