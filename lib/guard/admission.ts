import { type ExecutionContext, HttpException } from '@nestjs/common';
import type { Outcome } from '../bucket/arithmetic.js';
import { type Charge, take } from '../bucket/charge.js';
import { delayMs, refuses, toDecision, unavailable } from '../bucket/decision.js';
import { IpKey } from '../bucket/key.js';
import type { RateLimitContext } from '../limit.js';
import type { Limiter } from '../limiter.js';
import { RateLimitException } from '../rate-limit.exception.js';
import type { ClientAddresses } from '../transport/client-address.js';
import { type HeaderStyle, writeLimitHeaders, writeRetryAfter } from '../transport/headers.js';
import type { Args, HttpResponse } from '../transport/transport.js';
import { TRANSPORTS, type TransportName } from '../transport/transports.js';
import { claim } from './claims.js';
import type { Route, RouteLimit, Routes } from './routes.js';
import { Ticket } from './ticket.js';

/** The parts of the app that the guard works with. */
export interface Checkpoint {
  readonly limiter: Limiter;
  readonly routes: Routes;
  readonly addresses: ClientAddresses;
  readonly headers: HeaderStyle;
  readonly get: RateLimitContext['get'];
}

const ADMISSION = Symbol.for('nestjs-buckets:admission');
type Carrier = { [ADMISSION]?: Admission };

/** One request's way past its limits: judged before the app's guards, then after them, then held. */
export class Admission {
  readonly tickets: Ticket[] = [];
  private readonly args: Args;
  private readonly postponed: RouteLimit[] = [];
  /** The charge whose turn comes last, if any must wait. */
  private held: { outcome: Outcome; due: number } | undefined;

  /** For guards: those of one call share its array of arguments, and no other call does. */
  static of(context: ExecutionContext): Admission | undefined {
    return (context.getArgs() as Carrier)[ADMISSION];
  }

  /** For parameter decorators, which get a copy of that array. */
  static inScope(context: ExecutionContext): Admission | undefined {
    return (TRANSPORTS[context.getType<TransportName>()].scope(context.getArgs()) as Carrier)[ADMISSION];
  }

  constructor(
    private readonly checkpoint: Checkpoint,
    readonly route: Route,
    private readonly context: ExecutionContext,
  ) {
    this.args = context.getArgs();
    (this.args as Carrier)[ADMISSION] = this;
    if (route.hasUsage) (route.transport.scope(this.args) as Carrier)[ADMISSION] = this;
  }

  judgeEarly(): Promise<boolean> {
    const { limits, hasCallbacks, judgesLate, countsSome, transport } = this.route;
    if (countsSome) transport.onStatus?.(this.args, (status) => this.conclude(status >= 400));
    if (hasCallbacks || judgesLate) return this.judge(limits, !judgesLate);
    const { ids } = this.checkpoint.limiter;
    const address = this.address();
    return this.charge(
      limits,
      limits.map(({ rule, cost }) => take(rule, ids.of(rule, address)!, cost as number)),
    );
  }

  judgeLate(): boolean | Promise<boolean> {
    return this.postponed.length === 0 || this.judge(this.postponed.splice(0), true);
  }

  /** Gives back the charges that do not count this kind of result. */
  conclude(failed: boolean): void {
    for (const ticket of this.tickets) {
      if (ticket.limit.count === (failed ? 'successes' : 'failures')) void ticket.giveBack();
    }
  }

  private async judge(limits: readonly RouteLimit[], last: boolean): Promise<boolean> {
    const caller = {
      req: this.route.transport.request(this.args),
      ctx: { execution: this.context, get: this.checkpoint.get },
      ids: this.checkpoint.limiter.ids,
      address: () => this.address(),
    };
    const charged: RouteLimit[] = [];
    const charges: Charge[] = [];
    try {
      for (const limit of limits) {
        const claimed = await claim(limit, caller, last);
        if (claimed === 'later') this.postponed.push(limit);
        if (typeof claimed === 'string') continue;
        charged.push(limit);
        charges.push(claimed);
      }
    } catch (error) {
      return this.refuse(error);
    }
    return charges.length > 0 ? this.charge(charged, charges) : this.proceed();
  }

  private async charge(limits: readonly RouteLimit[], charges: Charge[]): Promise<boolean> {
    const { limiter } = this.checkpoint;
    const outcomes = await limiter.apply(charges);
    outcomes.forEach((outcome, i) => {
      this.tickets.push(new Ticket(limits[i], charges[i], outcome, limiter));
      const due = outcome.at + (limits[i].rule.dryRun ? 0 : delayMs(outcome));
      if (due > outcome.at && due > (this.held?.due ?? -Infinity)) this.held = { outcome, due };
    });
    if (!outcomes.some(refuses)) return this.proceed();
    const refusals = outcomes.filter(refuses).map(toDecision);
    const longest = refusals.reduce((a, b) => (b.retryAfterMs > a.retryAfterMs ? b : a));
    return this.refuse(new RateLimitException(longest));
  }

  private proceed(): boolean | Promise<boolean> {
    const response = this.writeHeaders();
    // Holding comes last, so that a request that a later guard rejects never waits.
    if (this.postponed.length > 0) return true;
    // A socket's last message is still meant, though its sender has hung up since.
    if (!this.held) return !response || !this.hasLeft();
    const { outcome, due } = this.held;
    return this.checkpoint.limiter.room.wait({ due }).then((served) => {
      if (served) return !this.hasLeft();
      return this.refuse(new RateLimitException(unavailable(outcome.charge.rule, outcome.degraded)));
    });
  }

  private async refuse(error: unknown): Promise<never> {
    await Promise.all(this.tickets.map((ticket) => ticket.giveBack()));
    writeRetryAfter(this.writeHeaders(), error);
    throw error instanceof HttpException ? this.route.transport.refusal(error) : error;
  }

  private writeHeaders(): HttpResponse | undefined {
    const response = this.route.transport.response(this.args);
    if (!response) return undefined;
    writeLimitHeaders(response, this.checkpoint.headers, this.tickets);
    // A connection kept alive would hold up the server's closing.
    if (this.checkpoint.limiter.room.closed) response.header('Connection', 'close');
    return response;
  }

  private hasLeft(): boolean {
    return this.route.transport.origin(this.args)?.socket?.destroyed === true;
  }

  private address(): IpKey {
    const origin = this.route.transport.origin(this.args);
    return new IpKey(origin && this.checkpoint.addresses.of(origin));
  }
}
