import type { Abstract, ExecutionContext, Type } from '@nestjs/common';
import type { RateLimitKey } from '../core/key.js';
import type { Duration, Numeric } from './settings.js';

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

/** The options of every kind of limit. */
export interface CommonOptions<Req = AnyRequest, Plan = unknown> {
  /** Routes and service calls with one name share one count per key. Clients see it in headers. */
  name?: string;
  /** Who is counted. Default: the client's address. */
  key?: RateLimitCallback<Req, RateLimitKey | null | undefined>;
  /** What a request uses. Default 1. */
  cost?: Numeric | RateLimitCallback<Req, number>;
  /** This caller's numbers, or `undefined` for the declared ones. */
  plan?: RateLimitCallback<Req, Plan | null | undefined>;
  /** Return true to leave this request out of this limit. */
  skipIf?: RateLimitCallback<Req, boolean | undefined>;
  /** Check and report in `events`, but never refuse, hold or send headers. */
  dryRun?: boolean;
  /** Always check after the app's guards. Needed only for callbacks that read async context. */
  afterGuards?: boolean;
  /** What happens to a microservice event that is over the limit. Default `'wait'`. */
  whenLimited?: 'wait' | 'drop';
  /** In GraphQL: charge each root field (`'field'`, the default), or the whole operation once. */
  charge?: 'field' | 'operation';
}

/** The options of the limits that count requests over time. */
export interface CountingOptions<Req = AnyRequest, Plan = unknown> extends CommonOptions<Req, Plan> {
  /** Which responses count. A failure has status 400 or more. The others are refunded. Default `'all'`. */
  count?: 'all' | 'failures' | 'successes' | ((status: number) => boolean);
  /** Once refused, stay refused this long. Further tries do not extend it. */
  blockFor?: Duration;
}

/** The numbers of a bucket. */
export interface RateLimitPlan {
  /** The most that can be used at once: a token bucket's burst, or a leaky bucket's queue. */
  capacity: Numeric;
  /** How much comes back, continuously, in every `per`. */
  rate: Numeric;
  /** The time that `rate` is counted over, with its unit: `'1s'` (the default), `'5 minutes'`, `'1d'`. */
  per?: Duration;
}

/** With a capacity of 0 or Infinity, a plan needs no rate. */
type BucketPlan = { capacity: Numeric; rate: Numeric; per?: Duration | null } | { capacity: number; rate?: null };

export interface TokenBucketOptions<Req = AnyRequest> extends RateLimitPlan, CountingOptions<Req, BucketPlan> {}

export interface LeakyBucketOptions<Req = AnyRequest> extends TokenBucketOptions<Req> {
  /** How many may go at once before the rest are paced. Default 1. With `capacity`, nothing is held. */
  immediate?: Numeric;
  /** A request that would be held longer is refused. Default `'30s'`. */
  maxWait?: Duration;
}

/** What a quota's `plan` may change. */
export interface QuotaPlan {
  capacity?: Numeric;
  /** An IANA name such as `'Europe/Berlin'`. Default `'UTC'`. */
  timeZone?: string | null;
  /** A moment at which some period starts, such as a billing date. A `Date`, or ISO 8601 text. */
  anchor?: Date | string | null;
}

export interface QuotaOptions<Req = AnyRequest> extends QuotaPlan, CountingOptions<Req, QuotaPlan> {
  /** The most that is admitted in one period. */
  capacity: Numeric;
  /** `'minute'`, `'hour'`, `'day'`, `'week'` (from Monday), `'month'` or `'year'`. */
  per: string;
}

export interface ConcurrencyLimitOptions<Req = AnyRequest> extends CommonOptions<Req, { capacity: Numeric }> {
  /** The most that run at once, in all processes together. */
  capacity: Numeric;
  /** How long a request waits for a slot. Without it the guard refuses at once, and `run` waits 30 s. */
  maxWait?: Duration;
}

export type LimitKind = 'token' | 'leaky' | 'quota' | 'concurrency';

interface Defined<Kind extends LimitKind> {
  readonly kind: Kind;
  readonly name: string;
  readonly capacity: number;
}

/** What `tokenBucket` and `leakyBucket` return. Spread it to vary an option: `{ ...limit, cost: 5 }`. */
export type Limit<Req = AnyRequest> = Readonly<Omit<LeakyBucketOptions<Req>, 'capacity' | 'rate'>> &
  Defined<'token' | 'leaky'> & { readonly rate: number };

/** What `quota` returns. */
export type QuotaDefinition<Req = AnyRequest> = Readonly<Omit<QuotaOptions<Req>, 'capacity'>> & Defined<'quota'>;

/** What `concurrencyLimit` returns. */
export type ConcurrencyDefinition<Req = AnyRequest> = Readonly<Omit<ConcurrencyLimitOptions<Req>, 'capacity'>> &
  Defined<'concurrency'>;

/** A limit of any kind. */
export type AnyLimit<Req = AnyRequest> = Limit<Req> | QuotaDefinition<Req> | ConcurrencyDefinition<Req>;

/** The numbers of a limit of any kind. An override may give only some of them. */
export type LimitNumbers = Partial<RateLimitPlan> & QuotaPlan;
