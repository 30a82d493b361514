import type { ExecutionContext } from '@nestjs/common';
import { refuses } from '../core/apply.js';
import { longestRefusal, toDecision } from '../core/decision.js';
import { IpKey } from '../core/key.js';
import type { Limiter } from '../limiter/limiter.js';
import { logOnce } from '../limiter/logger.js';
import { releaseSlots, Reservation } from '../limiter/reservation.js';
import { type LabelledLimit, type LimitStatus, writeLimitHeaders } from '../transport/headers.js';
import type { Args, HttpResponse } from '../transport/transport.js';
import {
  askEarly,
  askFinally,
  type Caller,
  demandFor,
  type EarlyAnswer,
  type LimitDemand,
  skipTrial,
  unlessDryRun,
} from './callbacks.js';
import { Charge, counts } from './charge.js';
import { blockIfCounted, noteCounted } from './counted-blocks.js';
import { onRejection } from './guard-results.js';
import { checkGuesses, countGuesses, possibleGuesses } from './guesses.js';
import { Holds } from './holds.js';
import { orFail, Refusal, type Verdict } from './refuse.js';
import { type Route, waitsFor } from './route.js';
import type { Runtime } from './runtime.js';
import { waitForTurn } from './wait-for-turn.js';

/** One request's way past its limits: checked before the app's guards, checked again after them, then held. */
export class LimitedRequest implements Caller {
  charges: Charge[] = [];
  readonly args: Args;
  /** Called when the handler has finished. */
  onFinish: (() => void) | undefined;
  private answers: EarlyAnswer[] = [];
  /** While the request is in the app's guards: what to charge if they reject it. */
  private guesses: LimitDemand[] = [];
  private holds: Holds | undefined;
  private isConcluded = false;
  private callbackContext: Caller['ctx'] | undefined;

  /**
   * @param limits Those of the route that this request charges by itself.
   * @param parents What has charged the others: the middleware, or the whole GraphQL operation.
   */
  constructor(
    readonly runtime: Runtime,
    readonly route: Route,
    readonly context: ExecutionContext,
    private readonly limits: readonly LabelledLimit[] = route.limits,
    readonly parents: readonly LimitedRequest[] = [],
  ) {
    this.args = context.getArgs();
  }

  get req(): unknown {
    return this.route.transport.request(this.args);
  }

  get ctx(): Caller['ctx'] {
    return (this.callbackContext ??= { execution: this.context, get: this.runtime.get });
  }

  get limiter(): Limiter {
    return this.runtime.limiter;
  }

  /** Its parents' charges, and its own. */
  get allCharges(): Charge[] {
    return this.parents.length === 0
      ? this.charges
      : [...this.parents.flatMap(({ charges }) => charges), ...this.charges];
  }

  /** Whether some limit has yet to be charged, after the guards. */
  get isPostponed(): boolean {
    return this.answers.some(({ type }) => type === 'later');
  }

  address(): IpKey {
    const origin = this.route.transport.origin(this.args);
    return new IpKey(origin && this.runtime.addresses.of(origin));
  }

  /** Before the app's guards. */
  checkEarly(): Promise<boolean> {
    return orFail(this, this.checkFirst());
  }

  /** After the app's guards. */
  checkLate(): Promise<boolean> {
    this.guesses = [];
    return orFail(this, this.checkFinally(this.answers.splice(0)));
  }

  /** Refunds the charges that do not count a response with this status. Without one, no `count` counts it. */
  conclude(status?: number): void {
    if (this.isConcluded) return;
    this.isConcluded = true;
    const { limiter } = this.runtime;
    for (const { limit, reservation } of this.charges) {
      if (!limit.counts) continue;
      if (status === undefined || !counts(limit, status)) void reservation.refund();
      noteCounted(limiter, reservation);
    }
    if (status !== undefined) countGuesses(limiter, this.guesses, status);
  }

  /** Keeps the slots taken until the function that it returns is called. */
  hold(): () => void {
    this.holds ??= new Holds(() => this.releaseSlots());
    return this.holds.add();
  }

  add(demand: LimitDemand, reservation: Reservation): void {
    this.charges.push(new Charge(demand, reservation));
    // The client may have left while the store was deciding.
    if (this.holds?.hasEnded) this.releaseSlots();
  }

  /** The last step. Returns false if there is nobody left to answer. */
  admit(): boolean {
    // A socket's last message is still meant, though its sender has hung up since. So this is only for HTTP.
    return !this.writeHeaders() || !this.route.transport.hasLeft(this.args) || this.leave();
  }

  /** The client has left before the handler. Nest will answer 403, which must not count as the client's failure. */
  leave(): false {
    for (const request of [this, ...this.parents]) request.conclude();
    return this.abandon();
  }

  /** The handler will not run, so it will not release the slots. */
  abandon(): false {
    if (this.route.holdsSlots) for (const request of [this, ...this.parents]) request.hold()();
    return false;
  }

  writeHeaders(also?: LimitStatus): HttpResponse | undefined {
    const { limiter } = this.runtime;
    const response = this.route.transport.response(this.args);
    if (!response) return undefined;
    writeLimitHeaders(response, limiter.settings.headers, also ? [...this.allCharges, also] : this.allCharges);
    // A connection kept alive would hold up the server's closing.
    if (limiter.room.closed) response.header('Connection', 'close');
    return response;
  }

  private async checkFirst(): Promise<Verdict> {
    const { transport, watchesStatus, holdsSlots, isPlain, checksLate } = this.route;
    if (watchesStatus) this.watchStatus();
    if (holdsSlots) transport.onEnd?.(this.args, this.hold());
    if (!isPlain && !checksLate) return this.checkFinally(this.limits.map((limit) => ({ type: 'later', limit })));
    const demands = isPlain ? this.plainDemands() : await this.askAllEarly();
    const guesses = possibleGuesses(this, this.answers);
    let refusal = guesses.length > 0 && (await checkGuesses(this.runtime.limiter, guesses));
    refusal ||= demands.length > 0 && (await this.charge(demands));
    if (refusal) return refusal;
    if (!checksLate) return this.mustWait([]) ? waitForTurn(this, []) : this.admit();
    this.guesses = guesses;
    if (guesses.length > 0 && !watchesStatus) this.watchStatus();
    // Now too, because a guard may reject the request.
    this.writeHeaders();
    return true;
  }

  private watchStatus(): void {
    const { transport, watchesGuards } = this.route;
    const conclude = (status: number): void => this.conclude(status);
    if (watchesGuards) onRejection(this.args, conclude);
    else transport.onStatus?.(this.args, conclude);
  }

  private plainDemands(): LimitDemand[] {
    const address = this.address();
    return this.limits.map((limit) => demandFor(limit, this, address, limit.cost));
  }

  private async askAllEarly(): Promise<LimitDemand[]> {
    const demands: LimitDemand[] = [];
    const mayGuess = this.route.transport.mayCarryPassword(this.args);
    for (const limit of this.limits) {
      const later = { type: 'later', limit } as const;
      let answer = limit.afterGuards ? later : !mayGuess && skipTrial(limit, this);
      answer ||= await unlessDryRun<EarlyAnswer>(limit, askEarly(limit, this, mayGuess), later);
      this.answers.push(answer);
      if (answer.type === 'charge') demands.push(answer.demand);
    }
    return demands;
  }

  private async checkFinally(answers: readonly EarlyAnswer[]): Promise<Verdict> {
    const demands: LimitDemand[] = [];
    const waiting: LimitDemand[] = [];
    for (const early of answers) {
      const { limit } = early;
      const before = early.type === 'charge' ? early.demand : undefined;
      const demand = await unlessDryRun(limit, askFinally(limit, this, early), before);
      if (demand === before) continue;
      if (early.type !== 'later') await this.withdraw(limit, before);
      if (demand) (waitsFor(limit, this.route.transport) ? waiting : demands).push(demand);
    }
    const refusal = demands.length > 0 && (await this.charge(demands));
    if (refusal) return refusal;
    return this.mustWait(waiting) ? waitForTurn(this, waiting) : this.admit();
  }

  /** The callbacks read something that we could not watch, and their early answer was wrong. */
  private async withdraw({ rule, place }: LabelledLimit, demand: LimitDemand | undefined): Promise<void> {
    const message =
      `${place}: its callbacks gave other answers after the guards than before them. We moved the charge, ` +
      'but until then callers share a count and can be refused by mistake. Set "afterGuards: true" on this limit.';
    logOnce('warn', rule, 'changed answer', message);
    const charge = this.charges.find((each) => each.demand === demand);
    this.charges = this.charges.filter((each) => each !== charge);
    await charge?.reservation.refund();
  }

  private async charge(demands: readonly LimitDemand[]): Promise<Refusal | undefined> {
    const { limiter } = this.runtime;
    const takes = demands.map((demand) => {
      const take = limiter.takeFor(demand);
      return demand.limit.counts ? { ...take, blockMs: 0 } : take;
    });
    let outcomes = await limiter.apply(takes);
    if (outcomes.some(({ reason }) => reason))
      outcomes = await Promise.all(outcomes.map((outcome, i) => blockIfCounted(limiter, takes[i], outcome)));
    limiter.reportAll(outcomes);
    outcomes.forEach((outcome, i) => this.add(demands[i], new Reservation(limiter, takes[i], outcome)));
    if (!outcomes.some(refuses)) return undefined;
    const longest = longestRefusal(outcomes.filter(refuses));
    return new Refusal(demands[outcomes.indexOf(longest)], toDecision(longest));
  }

  private mustWait(waiting: readonly LimitDemand[]): boolean {
    return waiting.length > 0 || this.charges.some(({ isHeld }) => isHeld);
  }

  private releaseSlots(): void {
    void releaseSlots(this.charges.map(({ reservation }) => reservation));
  }
}
