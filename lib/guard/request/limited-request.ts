import type { ServerResponse } from 'node:http';
import { Http2ServerResponse } from 'node:http2';
import type { ExecutionContext } from '@nestjs/common';
import { unavailable } from '../../core/decision.js';
import { IpKey } from '../../core/key.js';
import type { RateLimitContext } from '../../kinds/options.js';
import { type Charge, isCounted } from '../../limiter/charge.js';
import type { Limiter } from '../../limiter/limiter.js';
import { logErrors } from '../../limiter/logger.js';
import { RateLimitException, unlisted } from '../../limiter/rate-limit.exception.js';
import { type Refusal, Reservation } from '../../limiter/reservation.js';
import type { Args } from '../nest.js';
import { listAppRefusal } from './response/app-refusals.js';
import { askFinally, type Caller, type EarlyAnswer, type LimitDemand, postponed } from './callbacks/callbacks.js';
import { askEarly, withoutTrial } from './callbacks/early-answer.js';
import { onRejection } from './hooks/guard-results.js';
import { writeLimitHeaders, writeRetryAfter } from './response/headers.js';
import { Holds, type Release } from './slots/holds.js';
import { type RouteLimit, waitsFor } from './route/route-limit.js';
import type { Route } from './route/route.js';
import type { Runtime } from './runtime.js';
import { waitForTurn } from './steps/wait-for-turn.js';
import { warnOfChangedAnswer, warnOfMissedRejection } from './callbacks/warnings.js';
import { withoutStack } from './response/without-stack.js';

type GuardRefusal = Refusal<LimitDemand>;
/** Whether the request goes on, which it does not if nobody is left to answer. Or else, why it is refused. */
type Verdict = boolean | GuardRefusal;

/** One request's way past its limits: checked before the app's guards, checked again after them, then held. */
export class LimitedRequest implements Caller {
  readonly reservation = new Reservation<LimitDemand>([]);
  readonly args: Args;
  readonly req: unknown;
  readonly ctx: RateLimitContext;
  priority: number;
  /** Ends the response's hold on the slots, if it has one. */
  releaseResponse: Release | undefined;
  /** Ends the hold that keeps the slots until the handler starts, also if the client leaves before that. */
  releaseGuards: Release | undefined;
  private releaseInput: (() => void) | undefined;
  private answers: EarlyAnswer[] = [];
  /** The latest request to have this one as a parent. Its headers list the limits of both. */
  private child: LimitedRequest | undefined;
  private ownHolds: Holds | undefined;
  private knownAddress: IpKey | undefined;

  /**
   * @param limits Those of the route that this request charges by itself.
   * @param parents What has charged the others: the middleware, or the whole GraphQL operation.
   */
  constructor(
    readonly runtime: Runtime,
    readonly route: Route,
    readonly context: ExecutionContext,
    private readonly limits: readonly RouteLimit[] = route.limits,
    readonly parents: readonly LimitedRequest[] = [],
  ) {
    this.args = context.getArgs();
    this.req = route.transport.request(this.args);
    this.priority = typeof route.priority === 'number' ? route.priority : 0;
    this.ctx = runtime.contextFor(context, route.transport);
    for (const parent of parents) parent.child = this;
  }

  get limiter(): Limiter {
    return this.runtime.limiter;
  }

  /** Its parents' charges, and its own. */
  get charges(): Charge<LimitDemand>[] {
    return this.parents.reduceRight(
      (all, { reservation }) => reservation.charges.concat(all),
      this.reservation.charges,
    );
  }

  /** Whether some limit has yet to be charged, after the guards. */
  get isPostponed(): boolean {
    return this.answers.some(({ type }) => type === 'later');
  }

  get holds(): Holds {
    return (this.ownHolds ??= new Holds(this.reservation, this.limiter.engine.clock));
  }

  address(): IpKey {
    if (this.knownAddress) return this.knownAddress;
    const origin = this.route.transport.origin(this.args);
    return (this.knownAddress = new IpKey(origin && this.runtime.addresses.of(origin)));
  }

  hasAddress(): boolean {
    return this.route.transport.origin(this.args) !== undefined;
  }

  /** Before the app's guards. */
  checkBeforeGuards(): boolean | Promise<boolean> {
    const { transport, watchesStatus, holdsSlots, checksAfterGuards, needsGuards, mayDelay } = this.route;
    if (watchesStatus) this.watchStatus();
    if (holdsSlots && transport.ending) this.holdForResponse();
    if (!checksAfterGuards || !(needsGuards || mayDelay))
      return this.answer(this.reserveRest(this.limits.map(postponed)));
    const hasPassword = this.route.takesDeposits && transport.hasPassword(this.args);
    const known = this.limits.map((limit) => withoutTrial(limit, this, hasPassword));
    if (this.parents.length > 0 || known.includes(undefined)) return this.answer(this.reserveEarly(known, hasPassword));
    // Every limit waits for the guards. Nest goes on sooner without a promise.
    this.answers = known as EarlyAnswer[];
    return true;
  }

  /** After the app's guards. */
  checkAfterGuards(): boolean | Promise<boolean> {
    if (!this.route.needsGuards && !this.route.mayDelay) return this.isStillDelivered() || this.dismiss();
    return this.answer(this.route.transport.events ? this.reserveOrRetry() : this.reserveRest(this.answers.splice(0)));
  }

  /** The request has this status, or will never have one. */
  reportStatus(status?: number): void {
    this.reservation.count(status);
    if (status === 401) this.answers.filter(missesRejections).forEach(({ limit }) => warnOfMissedRejection(limit));
    if (!this.reservation.charges.some(({ isRefunded }) => isRefunded)) return;
    const response = (this.child ?? this).writeHeaders();
    if (response) listAppRefusal(response, this.limiter);
  }

  /** Keeps its slots taken, and those of its parents. */
  holdAll(): Release {
    if (this.parents.length === 0) return this.holds.add();
    const releases = [this, ...this.parents].map(({ holds }) => holds.add());
    return () => Promise.all(releases.map((release) => release()));
  }

  /** The client has left while it waited. Nest will answer 403, which must not count as the client's failure. */
  leave(): false {
    for (const request of [this, ...this.parents]) request.reportStatus();
    void this.releaseGuards?.();
    void this.holdAll()();
    return false;
  }

  writeHeaders(): ServerResponse | undefined {
    const response = this.route.transport.response(this.args);
    if (!response) return undefined;
    writeLimitHeaders(response, this.limiter.settings.headers, this.charges);
    // A connection kept alive would hold up the server's closing. HTTP/2 has no such header.
    if (this.limiter.queue.closed && !(response instanceof Http2ServerResponse))
      response.setHeader('Connection', 'close');
    return response;
  }

  private holdForResponse(): void {
    const { args, holds } = this;
    const { transport } = this.route;
    this.releaseResponse = holds.add();
    if (transport.hasGuards) this.releaseGuards = holds.add();
    const releaseGuards = (): void => void this.releaseGuards?.();
    if (transport.hasGuards && !transport.status) onRejection(args, releaseGuards);
    transport.ending!.onEnd(args, (isAnswered) => {
      void this.releaseResponse!();
      // If the handler has not started, the app's answer tells us that it never will.
      if (isAnswered) releaseGuards();
      else if (this.releaseGuards)
        transport.status?.onOutcome(args, (status) => status !== undefined && releaseGuards());
      holds.abandon();
    });
  }

  private watchStatus(): void {
    const { transport, watchesGuards } = this.route;
    const reportStatus = (status: number): void => this.reportStatus(status);
    if (watchesGuards) onRejection(this.args, reportStatus);
    else transport.status?.onSend?.(this.args, reportStatus);
  }

  /** Reserves the limits that need nothing from the guards. */
  private async reserveEarly(known: (EarlyAnswer | undefined)[], hasPassword: boolean): Promise<Verdict> {
    const demands: LimitDemand[] = [];
    for (const [i, limit] of this.limits.entries()) {
      const answer = known[i] ?? (await askEarly(limit, this, hasPassword));
      this.answers.push(answer);
      if ('demand' in answer && answer.demand) demands.push(answer.demand);
      if (answer.type === 'later' && answer.deposit) demands.push(answer.deposit);
    }
    const refusal = demands.length > 0 && this.keep(await this.limiter.reserve(demands));
    if (refusal) return refusal;
    // A deposit is kept or refunded by the status.
    if (!this.route.watchesStatus && demands.some(({ counts }) => counts)) this.watchStatus();
    // Now too, because a guard may reject the request.
    this.writeHeaders();
    return true;
  }

  /** For an event, which is not refused while there is a way to keep it. Its callbacks run again each time. */
  private async reserveOrRetry(): Promise<Verdict> {
    const { transport } = this.route;
    for (let answers = this.answers.splice(0); ; answers = answers.map(({ limit }) => postponed(limit))) {
      const verdict = await this.reserveRest(answers);
      if (typeof verdict === 'boolean' || this.mayDrop(verdict)) return verdict;
      const pause = transport.events!.beforeRetry(this.args, verdict.decision);
      if (!pause) return verdict;
      await Promise.all([this.reservation.withdrawAll(), pause]);
      if (transport.hasLeft(this.args)) return this.leave();
    }
  }

  /** An event that only could not wait, as at shutdown, was within its limit. */
  private mayDrop({ demand, decision: { reason, degraded } }: GuardRefusal): boolean {
    const isOverLimit = reason !== 'unavailable' || (degraded && this.limiter.settings.onOutage === 'deny');
    return demand.limit.dropsEvents && isOverLimit;
  }

  /** Reserves the other limits, and waits if they allow it. */
  private async reserveRest(answers: readonly EarlyAnswer[]): Promise<Verdict> {
    const { transport, priority } = this.route;
    // The guards have let the request pass. The refunds reach the store before the charges that follow.
    for (const early of answers)
      if (early.type === 'later' && early.deposit) void this.reservation.withdraw(early.deposit);
    if (typeof priority === 'function') this.priority = await priority(this.req, this.ctx);
    const demands: LimitDemand[] = [];
    const waiting: LimitDemand[] = [];
    for (const early of answers) {
      if (early.type === 'final') continue;
      const before = early.type === 'charge' ? early.demand : undefined;
      const demand = await askFinally(early, this);
      if (demand === before) continue;
      if (early.type !== 'later') warnOfChangedAnswer(early.limit);
      if (before) await this.reservation.withdraw(before);
      if (demand) (waitsFor(early.limit, transport) ? waiting : demands).push(demand);
    }
    let refusal = demands.length > 0 && this.keep(await this.limiter.reserve(demands));
    const held = this.reservation.charges.filter(({ isHeld }) => isHeld);
    if (!refusal && waiting.length + held.length > 0) {
      const waited = await waitForTurn(this, waiting, held, () => this.endInputHold());
      if (!waited) return this.leave();
      refusal = this.keep(waited);
    }
    if (refusal) return refusal;
    this.writeHeaders();
    return this.isStillDelivered();
  }

  /** A call is still meant though its client has hung up. But if its broker has taken it back, it will come again. */
  private isStillDelivered(): boolean {
    const { transport } = this.route;
    return transport.broker && transport.hasLeft(this.args) ? this.leave() : true;
  }

  private endInputHold(): void {
    this.releaseInput?.();
    this.releaseInput = undefined;
  }

  private keep(step: Reservation<LimitDemand>): GuardRefusal | undefined {
    this.reservation.add(step);
    return step.refusal;
  }

  /** What a guard gives Nest. */
  private answer(verdict: Promise<Verdict>): Promise<boolean> {
    this.releaseInput = this.route.transport.input?.hold(this.args);
    const checked = this.releaseInput ? verdict.finally(() => this.endInputHold()) : verdict;
    return checked.then(
      (result) => (typeof result === 'boolean' ? result || this.dismiss() : this.fail(exceptionFor(result), result)),
      (error) => this.fail(error),
    );
  }

  /** For a call that has left. If its broker will deliver it again, it must cost nothing, and be no error. */
  private dismiss(): false {
    const { transport, limits } = this.route;
    if (!transport.broker) return false;
    void this.reservation.cancel();
    throw transport.broker.giveBack(this.args, new RateLimitException(unavailable(limits[0].rule)));
  }

  /** Gives back what the request was charged, and throws. An event that cannot be refused is let through instead. */
  private async fail(error: unknown, refusal?: GuardRefusal): Promise<true> {
    const { args, req, ctx, route, limiter } = this;
    const refunds = this.reservation.cancel();
    // The handler will not run, so it will not release the parents' slots.
    if (route.holdsSlots) void this.holdAll()();
    // The headers should show the refunds. At shutdown, there is no time for that.
    if (!limiter.queue.closed) await refunds;

    const failure = { args, handler: route.handler, error, mayDrop: refusal !== undefined && this.mayDrop(refusal) };
    const { events, broker, quirks } = route.transport;
    if (events?.handlesAnyway(failure)) return true;
    if (!events) broker?.settle(args);
    writeRetryAfter(this.writeHeaders(), error);
    const { onRefused } = limiter.settings;
    if (refusal && onRefused) {
      void logErrors('"onRefused"', () => onRefused({ req, key: refusal.demand.key, decision: refusal.decision }, ctx));
    }
    throw events?.errorFor(failure) ?? quirks?.errorFor?.(failure) ?? error;
  }
}

/** Whether the limit would count an address's 401s, but has been left for after the guards that answer them. */
function missesRejections(answer: EarlyAnswer): boolean {
  const { limit } = answer;
  if (answer.type !== 'later' || answer.deposit || limit.key || limit.afterGuards) return false;
  return limit.counts !== undefined && isCounted(limit, 401);
}

function exceptionFor({ decision }: GuardRefusal): RateLimitException {
  // The trace would show only our own code.
  return withoutStack(() => unlisted(new RateLimitException(decision)));
}
