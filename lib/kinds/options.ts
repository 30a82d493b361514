// The public types of the options that all kinds of limit share.
import type { Abstract, ExecutionContext, Type } from '@nestjs/common';
import type { RateLimitKey } from '../core/key.js';
import type { Duration, Numeric } from '../core/settings.js';

/** The request's type until you supply one, so that `req.user.id` compiles. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type AnyRequest = any;

/** A provider's class, or its token. */
export type Provider<T> = Type<T> | Abstract<T> | string | symbol;

/** The second argument of every callback. */
export interface RateLimitContext {
  /** Nest's context for this request. */
  readonly execution: ExecutionContext;
  /** Finds a singleton provider in any module of the app. */
  get<T = AnyRequest>(provider: Provider<T>): T;
  /** Gives this request's instance of a request-scoped provider. Its constructor may run before there is a `req.user`. */
  resolve<T = AnyRequest>(provider: Provider<T>): Promise<T>;
}

/** `req` is the HTTP request (in GraphQL too), a gateway's client, or a microservice's payload. */
export type RateLimitCallback<Req, Result> = (req: Req, ctx: RateLimitContext) => Result | PromiseLike<Result>;

/** A number, or a callback that gives one for a request. The higher goes first. */
export type PriorityOption<Req = AnyRequest> = Numeric | RateLimitCallback<Req, Numeric | boolean | null | undefined>;

/** The options of every kind of limit. */
export interface CommonOptions<Req = AnyRequest, Plan = unknown> {
  /** Routes and service calls with one name share one count per key. Clients see it in headers. */
  name?: string;
  /** Who is counted. Default: the client's address. No string from here shares a count with an address. */
  key?: RateLimitCallback<Req, RateLimitKey | null | undefined>;
  /** What a request uses. Default 1. */
  cost?: Numeric | RateLimitCallback<Req, number>;
  /** This caller's numbers, or `undefined` for the declared ones. */
  plan?: RateLimitCallback<Req, Plan | null | undefined>;
  /** A `plan` that needs only the key. The service calls it too, so `peek` and `consume` know the caller's numbers. */
  planByKey?: (
    key: AnyRequest,
    ctx: Pick<RateLimitContext, 'get'>,
  ) => Plan | null | undefined | PromiseLike<Plan | null | undefined>;
  /** Return true to leave this request out of this limit. `key` is then not called, so it cannot throw. */
  skipIf?: RateLimitCallback<Req, boolean | undefined>;
  /** The last so many of the capacity are only for a priority above 0. The others' `remaining` leaves them out. */
  reserved?: Numeric;
  /** The most calls that may wait for one key in one process. One more is refused at once. */
  maxQueue?: Numeric;
  /** Check and report in `events`, but never refuse, hold, send headers or fail a request. It has counts of its own. */
  dryRun?: boolean;
  /**
   * Store each caller's key as text, so that `callers` and `overrides` can show it. Never use it for secret keys.
   * A key is stored at its caller's next request, if it has at most 256 characters.
   */
  showKeys?: boolean;
  /** Always check before the app's guards, so that it protects them too. Callbacks run once, and see no user. */
  beforeGuards?: boolean;
  /** Always check after the app's guards. Callbacks run once, and a request that the guards reject costs nothing. */
  afterGuards?: boolean;
  /** Give each handler a count of its own. What the service charges counts like one more handler. */
  perHandler?: boolean;
  /**
   * What happens to a microservice event that is over the limit. Default `'wait'`. If several handlers have one pattern,
   * `'drop'` skips only its own handler, and the app's filters do not see that refusal.
   */
  whenLimited?: 'wait' | 'drop';
  /**
   * In GraphQL: charge each root field (`'field'`, the default), or the whole operation once. An operation stays
   * charged if another limit refuses one of its fields, and under `count` if any field counts.
   */
  charge?: 'field' | 'operation';
}

/** The options of the limits that count requests over time. */
export interface CountingOptions<Req = AnyRequest, Plan = unknown> extends CommonOptions<Req, Plan> {
  /**
   * Which responses count. A failure has status 400 or more. Default `'all'`. The others are refunded, and their headers
   * show that. If the client has left, the handler's status still decides.
   */
  count?: 'all' | 'failures' | 'successes' | ((status: number) => boolean);
  /**
   * Once refused, stay refused this long. Further tries do not extend it. With a list of up to 20 steps, each block
   * takes the next. The list may be text: `'1m, 10m, 1h'`.
   */
  blockFor?: Duration | readonly Duration[];
  /**
   * With 0.1, up to 10% of the caller's `capacity` too much may be admitted, also out of `reserved`, and requests rarely
   * wait for Redis. Default 0: exact. Without `redis`, it has no effect.
   *
   * Redis still decides near the limit, a caller's first request in 3 s, the last 100 ms of a quota's period, a window
   * that short, the first 4 s of a process that joins others, and the callers beyond 20,000 recent ones in a process.
   *
   * A process sees its own charges, blocks, resets and overrides at once. Others see its charges after about 5 ms, so a
   * `reset` from there can miss the last of them. `app.close()` loses none while Redis is up. What was admitted just
   * before an outage is charged afterwards, whatever `onOutage` says.
   */
  tolerance?: Numeric;
}

/** What a function like `tokenBucket` adds to its options. */
export interface Defined<Kind extends string> {
  readonly kind: Kind;
  readonly name: string;
  readonly capacity: number;
}
