import type { ServerResponse } from 'node:http';
import { Http2ServerResponse } from 'node:http2';
import type { ExecutionContext } from '@nestjs/common';
import { IpKey } from '../../core/key.js';
import type { AnyRequest, RateLimitContext } from '../../kinds/options.js';
import type { Charge } from '../../limiter/charge.js';
import type { Limiter } from '../../limiter/limiter.js';
import { Reservation } from '../../limiter/reservation.js';
import type { Args } from '../nest.js';
import { type EarlyAnswer, type LimitDemand, postponed } from './callbacks/answers.js';
import { writeLimitHeaders } from './response/headers.js';
import type { RouteLimit } from './route/route-limit.js';
import type { Route } from './route/route.js';
import type { Runtime } from './runtime.js';
import { Holds, type Release } from './slots/holds.js';

const NONE: readonly never[] = [];

/** All that we know of one request. The files in steps/ work on it, and `LimitedRequest` puts them in order. */
export abstract class RequestState {
  /** What this request has been charged, without the charges of its parents. */
  readonly reservation = new Reservation<LimitDemand>([]);
  readonly args: Args;
  /** The first argument of the callbacks. */
  readonly req: AnyRequest;
  /** If a callback gives the priority, it is 0 until that has run. */
  priority: number;
  /** What each limit said before the app's guards. It is empty again once the last check has begun. */
  answers: readonly EarlyAnswer[] = NONE;
  /** The latest request to have this one as a parent. Its headers list the limits of both. */
  child: RequestState | undefined;

  private endInputPause: (() => void) | undefined;
  // Many requests need none of these four, so each is made at its first use.
  private knownCtx: RateLimitContext | undefined;
  private knownHolds: Holds | undefined;
  private knownAddress: IpKey | undefined;
  private knownHasPassword: boolean | undefined;

  /**
   * @param limits Those of the route that this request charges by itself.
   * @param parents What has charged the others: the middleware, or the whole GraphQL operation.
   */
  constructor(
    readonly runtime: Runtime,
    readonly route: Route,
    readonly context: ExecutionContext,
    readonly limits: readonly RouteLimit[] = route.limits,
    readonly parents: readonly RequestState[] = NONE,
  ) {
    this.args = context.getArgs();
    this.req = route.transport.request(this.args);
    this.priority = typeof route.priority === 'number' ? route.priority : 0;
    for (const parent of parents) parent.child = this;
  }

  /** Call it with the request's status, or without one if it will never have one. */
  abstract reportStatus(status?: number): void;

  get limiter(): Limiter {
    return this.runtime.limiter;
  }

  /** The second argument of the callbacks. */
  get ctx(): RateLimitContext {
    this.knownCtx ??= this.runtime.contextFor(this.context, this.route.transport);
    return this.knownCtx;
  }

  get holds(): Holds {
    this.knownHolds ??= new Holds(this.reservation, this.limiter.engine.clock);
    return this.knownHolds;
  }

  /** Who is counted when no `key` says otherwise. */
  get address(): IpKey {
    if (this.knownAddress) return this.knownAddress;
    const origin = this.route.transport.origin(this.args);
    this.knownAddress = new IpKey(origin && this.runtime.addresses.of(origin));
    return this.knownAddress;
  }

  get hasAddress(): boolean {
    return this.route.transport.origin(this.args) !== undefined;
  }

  get hasPassword(): boolean {
    this.knownHasPassword ??= this.route.transport.hasPassword(this.args);
    return this.knownHasPassword;
  }

  /** The charges of its parents, and then its own. */
  get charges(): Charge<LimitDemand>[] {
    if (this.parents.length === 0) return this.reservation.charges;
    return [...this.parents, this].flatMap(({ reservation }) => reservation.charges);
  }

  /** Whether some limit has yet to be charged, after the guards. */
  get isPostponed(): boolean {
    return this.answers.some(({ type }) => type === 'postponed');
  }

  /** Leaves every limit for the last check, without trying its callbacks. */
  postponeLimits(): void {
    const hasAllLimits = this.limits === this.route.limits;
    this.answers = hasAllLimits ? this.route.allPostponed : this.limits.map(postponed);
  }

  /** Hands the early answers over to the last check. */
  takeAnswers(): readonly EarlyAnswer[] {
    const { answers } = this;
    this.answers = NONE;
    return answers;
  }

  /** See `Input.pause`. */
  pauseInput(): void {
    this.endInputPause = this.route.transport.input?.pause(this.args);
  }

  resumeInput(): void {
    this.endInputPause?.();
    this.endInputPause = undefined;
  }

  /** Keeps its slots taken, and those of its parents. */
  holdSlots(): Release {
    if (this.parents.length === 0) return this.holds.add();
    const releases = [this, ...this.parents].map(({ holds }) => holds.add());
    return () => Promise.all(releases.map((release) => release()));
  }

  /** Frees its slots, and those of its parents, unless something else still holds them. */
  freeUnheldSlots(): void {
    const release = this.holdSlots();
    void release();
  }

  /** Returns the response, if there is one that can still take headers. */
  writeHeaders(): ServerResponse | undefined {
    const response = this.route.transport.response(this.args);
    if (!response) return undefined;
    writeLimitHeaders(response, this.limiter.settings.headers, this.charges);

    // A connection kept alive would hold up the server's closing. HTTP/2 has no such header.
    if (this.limiter.queue.closed && !(response instanceof Http2ServerResponse)) {
      response.setHeader('Connection', 'close');
    }
    return response;
  }
}
