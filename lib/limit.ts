import type { Abstract, ExecutionContext, Type } from '@nestjs/common';
import { limitTag, type RateLimitKey } from './bucket/key.js';
import { createRule, type Rule } from './bucket/rule.js';
import { type Duration, type Numeric, Settings } from './bucket/settings.js';

/** The request's type until you supply one, so that `req.user.id` compiles. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type AnyRequest = any;

/** The second argument of every callback. */
export interface RateLimitContext {
  /** Nest's context for this request. */
  readonly execution: ExecutionContext;
  /** Finds a provider in any module of the app. */
  get<T = AnyRequest>(provider: Type<T> | Abstract<T> | string | symbol): T;
}

/** `req` is the HTTP request (in GraphQL too), a gateway's client, or a microservice's payload. */
export type RateLimitCallback<Req, Result> = (req: Req, ctx: RateLimitContext) => Result | PromiseLike<Result>;

/** The numbers of a limit. */
export interface RateLimitPlan {
  /** The most that can be used at once: a token bucket's burst, a leaky bucket's queue. Above 0. */
  capacity: Numeric;
  /** How much comes back, continuously, in every `per`. Above 0. */
  rate: Numeric;
  /** The time that `rate` is counted over, with its unit: `'1s'` (the default), `'5 minutes'`, `'1d'`. */
  per?: Duration;
}

export interface TokenBucketOptions<Req = AnyRequest> extends RateLimitPlan {
  /** Routes and service calls with one name share one bucket per key. Clients see it in headers. */
  name?: string;
  /** Who is counted. With no answer it is asked again after the other guards. Default: the client's address. */
  key?: RateLimitCallback<Req, RateLimitKey | null | undefined>;
  /** What a request uses. Default 1. */
  cost?: Numeric | RateLimitCallback<Req, number>;
  /** This caller's numbers, or `undefined` for the declared ones. */
  plan?: RateLimitCallback<Req, RateLimitPlan | null | undefined>;
  /** Return true to leave this request out of this limit. */
  skipIf?: RateLimitCallback<Req, boolean | undefined>;
  /** Which responses count; a failure is status 400 and up. The others are given back. Default `'all'`. */
  count?: 'all' | 'failures' | 'successes';
  /** Once refused, stay refused this long. Further tries do not extend it. */
  blockFor?: Duration;
  /** Judge and report in `events`, but never refuse, hold or send headers. */
  dryRun?: boolean;
  /** Judge only after every other guard has run. */
  afterGuards?: boolean;
}

export interface LeakyBucketOptions<Req = AnyRequest> extends TokenBucketOptions<Req> {
  /** How many may go at once before the rest are paced. Default 1; `capacity` never holds. */
  immediate?: Numeric;
  /** A request that would be held longer is refused. Default `'30s'`. */
  maxWait?: Duration;
}

/** What `tokenBucket` and `leakyBucket` return. Spread it to vary an option: `{ ...limit, cost: 5 }`. */
export interface Limit<Req = AnyRequest> extends Readonly<LeakyBucketOptions<Req>> {
  readonly kind: BucketKind;
  readonly name: string;
  readonly capacity: number;
  readonly rate: number;
}

export type BucketKind = 'token' | 'leaky';

/** A limit that allows bursts of `capacity`, then `rate` every `per`. */
export function tokenBucket<Req = AnyRequest>(options: TokenBucketOptions<Req> & { name: string }): Limit<Req> {
  return define('token', options);
}

/** A limit that queues up to `capacity`, and lets them out evenly, `rate` every `per`. */
export function leakyBucket<Req = AnyRequest>(options: LeakyBucketOptions<Req> & { name: string }): Limit<Req> {
  return define('leaky', options);
}

function define<Req>(kind: BucketKind, options: LeakyBucketOptions<Req>): Limit<Req> {
  const { rule } = readLimit(`${kind}Bucket(${JSON.stringify(options?.name) ?? ''})`, kind, options);
  return Object.freeze({ per: '1s', ...options, kind, name: rule.name, capacity: rule.capacity, rate: rule.rate });
}

/** A limit's options, checked and with their defaults. */
export interface ReadLimit extends Pick<TokenBucketOptions, 'key' | 'plan' | 'skipIf'> {
  readonly place: string;
  readonly kind: BucketKind;
  readonly named: boolean;
  readonly rule: Rule;
  readonly cost: number | RateLimitCallback<AnyRequest, number>;
  readonly count: NonNullable<TokenBucketOptions['count']>;
  readonly afterGuards: boolean;
}

/** What an unnamed decorator goes by. */
export interface Anonymous {
  readonly name: string;
  readonly identity: string;
}

const SHARED = ['capacity', 'rate', 'per', 'name', 'key', 'cost', 'plan', 'skipIf', 'count', 'blockFor'];
const TOKEN_OPTIONS = [...SHARED, 'dryRun', 'afterGuards', 'kind'];
const LEAKY_OPTIONS = [...TOKEN_OPTIONS, 'immediate', 'maxWait'];

export function readLimit(place: string, kind: BucketKind, options: unknown, anonymous?: Anonymous): ReadLimit {
  const settings = new Settings(place, options);
  if (settings.get('kind', kind) !== kind)
    settings.reject('kind', `Give a ${kind} bucket here, or use the other kind.`);
  settings.allowOnly(kind === 'leaky' ? LEAKY_OPTIONS : TOKEN_OPTIONS);

  const unnamed = settings.get('name') === undefined ? anonymous : undefined;
  const name = unnamed?.name ?? settings.text('name');
  const capacity = settings.positive('capacity');
  const dryRun = settings.choice('dryRun', [false, true]);
  const identity = unnamed ? `route ${unnamed.identity}` : `name ${name}`;
  const withinCapacity = (value: number): boolean => value >= 1 && value <= Math.max(1, capacity);
  return {
    place,
    kind,
    named: !unnamed,
    rule: createRule({
      name,
      // A dry run must not use up, or stand in for, an enforced limit of the same name.
      tag: limitTag(dryRun ? `dry ${identity}` : identity),
      capacity,
      rate: settings.positive('rate'),
      periodMs: settings.positiveDuration('per', '1s'),
      immediate: kind === 'token' ? Infinity : settings.number('immediate', 'from 1 to capacity', withinCapacity, 1),
      maxWaitMs: settings.duration('maxWait', '30s'),
      blockMs: settings.duration('blockFor', '0s'),
      dryRun,
    }),
    cost:
      typeof settings.get('cost') === 'function'
        ? settings.callback<ReadLimit['cost']>('cost')!
        : settings.number('cost', 'a number of 0 or more, or a function', (value) => value >= 0, 1),
    key: settings.callback('key'),
    plan: settings.callback('plan'),
    skipIf: settings.callback('skipIf'),
    count: settings.choice('count', ['all', 'failures', 'successes']),
    afterGuards: settings.choice('afterGuards', [false, true]),
  };
}

const alreadyRead = new WeakMap<Limit, ReadLimit>();

/** Reads what should be the result of `tokenBucket` or `leakyBucket`, or a spread of one. */
export function readDefinedLimit(place: string, limit: Limit): ReadLimit {
  let read = alreadyRead.get(limit);
  if (read) return read;
  if (limit?.kind !== 'token' && limit?.kind !== 'leaky') {
    throw new TypeError(`${place}: this is not a limit. Make one with tokenBucket({ ... }) or leakyBucket({ ... }).`);
  }
  read = readLimit(place, limit.kind, limit);
  if (Object.isFrozen(limit)) alreadyRead.set(limit, read);
  return read;
}

/** The rule under the numbers that a `plan` callback returned. */
export function withPlan(rule: Rule, plan: unknown): Rule {
  if (plan === undefined || plan === null) return rule;
  const settings = new Settings(`The plan of rate limit "${rule.name}"`, plan);
  // Other fields are let be, as a plan is often a database row; but these would be a period in disguise.
  const alias = Object.keys(plan).find((field) => /^(pre$|period|ttl|window|interval|duration)/i.test(field));
  if (alias && settings.get('per') === undefined) settings.reject(alias, 'If that is the period, call it "per".');
  const periodMs = settings.get('per') === undefined ? rule.periodMs : settings.positiveDuration('per');
  return createRule({ ...rule, capacity: settings.positive('capacity'), rate: settings.positive('rate'), periodMs });
}
