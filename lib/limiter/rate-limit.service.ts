import type { IncomingMessage, ServerResponse } from 'node:http';
import { Inject, Injectable } from '@nestjs/common';
import { map, type Observable } from 'rxjs';
import type { ParsedLimit } from '../config/parse-limit.js';
import { clientOf } from '../core/address.js';
import { combine, type CombinedDecision, type Decision, tightest, toDecision, unavailable } from '../core/decision.js';
import { idText, relatedId } from '../core/id.js';
import { IpKey, type RateLimitKey, sha256 } from '../core/key.js';
import { adjust, type Operation, type Outcome, peek, type Target } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { type Duration, Settings } from '../core/settings.js';
import type { LimitNumbers } from '../kinds/index.js';
import type { AnyRequest, RateLimitContext } from '../kinds/options.js';
import { Unreachable } from '../store/store.js';
import type { Usage } from './charge.js';
import { consumeQuickly } from './consume.js';
import { copyOf, type RateLimitEvent, type RateLimitStatus } from './events.js';
import type { Engine } from './engine.js';
import { healthOf, type RateLimitHealth } from './health.js';
import type { DeclaredLimit } from './limit-registry.js';
import { Limiter } from './limiter.js';
import { type RateLimitOverride, toRecord } from './overrides/record.js';
import { needsPlan, Plans } from './plans.js';
import { RateLimitException } from './rate-limit.exception.js';
import { Reservation } from './reservation.js';
import {
  ACQUIRE_OPTIONS,
  type AcquireOptions,
  readPriority,
  readWait,
  RUN_OPTIONS,
  type RunOptions,
} from './run-options.js';
import { SafeObservable } from './safe-observable.js';
import { type Consumption, type LimitOrName, PLACE, type ServiceDemand, Targets } from './targets.js';

export type RateLimitMiddleware = (req: IncomingMessage, res: ServerResponse, next: (error?: unknown) => void) => void;

/** What the service borrows from the guard, which is a layer above it. */
export interface RequestTools extends Pick<RateLimitContext, 'get'> {
  addressOf(req: unknown): string | undefined;
  middleware(limits: readonly ParsedLimit[]): RateLimitMiddleware;
  exemptFromMiddleware(path: string): void;
}

export const REQUEST_TOOLS = Symbol.for('nestjs-buckets:request-tools');

const KEY_DIGEST_LENGTH = 16;

/**
 * Limits anything by any key. Every method takes a limit, or the name of one that the app declares.
 * Of a limit's callbacks, it calls only `planByKey`. The others are for the guard.
 */
@Injectable()
export class RateLimitService {
  /** Every decision, outage and recovery. What a subscriber throws is logged, and goes no further. */
  readonly events: Observable<RateLimitEvent>;
  private readonly targets: Targets;
  private readonly plans: Plans;
  private readonly engine: Engine;

  constructor(
    @Inject(Limiter) private readonly limiter: Limiter,
    @Inject(REQUEST_TOOLS) private readonly tools: RequestTools,
  ) {
    this.engine = limiter.engine;
    this.events = new SafeObservable(limiter.reporter.events.pipe(map(copyOf)));
    this.targets = new Targets(limiter);
    this.plans = new Plans(limiter, { get: tools.get });
  }

  get status(): RateLimitStatus {
    return this.engine.outage ? 'degraded' : 'up';
  }

  /** The state of this process. Unlike a subscription to `events`, it adds no work to a decision. */
  health(): RateLimitHealth {
    return healthOf(this.limiter, this.status);
  }

  /** Charges `cost` if it fits. It never waits: a refusal is a value, and `delayMs` is for you to honour. */
  consume(limit: LimitOrName, key: RateLimitKey, cost?: number): Promise<Decision> {
    // This is not an async function, because the extra promise would slow the hot path.
    try {
      const demand = this.targets.toDemand(limit, key, cost);
      checkHoldsNoSlots('consume', demand);
      const quickAnswer = needsPlan(demand) ? undefined : consumeQuickly(this.limiter, demand);
      return quickAnswer ?? this.plans.reserve([demand]).then(firstDecision);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Charges every entry or none. Entries for one limit and key are added up. */
  async consumeAll(entries: readonly Consumption[]): Promise<CombinedDecision> {
    const { demands, demandIndexes } = this.targets.toDemands('consumeAll', entries);
    if (demands.length === 0) return combine([]);
    for (const demand of demands) checkHoldsNoSlots('consumeAll', demand);

    const { charges } = await this.plans.reserve(demands);
    return combine(demandIndexes.map((index) => charges[index].decision));
  }

  /** Waits for the next free turn. Rejects with `RateLimitException` if that is too far off. */
  async acquire(limit: LimitOrName, key: RateLimitKey, options: AcquireOptions = {}): Promise<Decision> {
    const settings = new Settings(`${PLACE}.acquire`, options).allowOnly(ACQUIRE_OPTIONS);
    const demand = this.targets.toDemand(limit, key, options.cost, readPriority(settings));
    checkHoldsNoSlots('acquire', demand);

    const reservation = await this.wait([demand], settings);
    throwIfRefused(reservation);
    return firstDecision(reservation);
  }

  /** Waits until all the limits hold, then calls `work` with a usage for each entry. Slots are held until it ends. */
  async run<T>(
    entries: Consumption | readonly Consumption[],
    work: (usages: Usage[]) => T | PromiseLike<T>,
    options?: RunOptions,
  ): Promise<T> {
    if (typeof work !== 'function') throw new TypeError(`${PLACE}: run takes a function as its second argument.`);
    const settings = options && new Settings(`${PLACE}.run`, options).allowOnly(RUN_OPTIONS);
    const list = Array.isArray(entries) ? entries : [entries as Consumption];
    const { demands, demandIndexes } = this.targets.toDemands('run', list, readPriority(settings));

    const reservation = await this.wait(demands, settings);
    throwIfRefused(reservation);
    try {
      return await work(demandIndexes.map((index) => reservation.charges[index].toUsage()));
    } finally {
      await reservation.end();
    }
  }

  /** How many calls and requests wait for this limit and key in this process. */
  waiting(limit: LimitOrName, key: RateLimitKey): number {
    const ids = this.targets.countsOf(this.targets.resolve(limit), key);
    return ids.reduce((sum, id) => sum + this.limiter.queue.countWaiters(id), 0);
  }

  /**
   * Says whether `cost` would be admitted, and charges nothing. The default cost is that of `consume`.
   * Under `perHandler`, it answers for the handler that has least room.
   */
  async peek(limit: LimitOrName, key: RateLimitKey, cost?: number): Promise<Decision> {
    const declared = this.targets.toDemand(limit, key, cost);
    const demand = needsPlan(declared) ? await this.plans.apply(declared) : declared;
    // A capacity under 1 still has room for something, so then we leave the cost to the operation's own default.
    const asksForAnyRoom = cost === undefined && demand.cost === 1;
    const askedCost = asksForAnyRoom ? undefined : demand.cost;

    const counts = this.countsUnder(demand.rule, limit, key);
    const answers = await Promise.all(counts.map(({ rule, id }) => this.engine.apply([peek(rule, id, askedCost)])));
    return tightest(answers.flat().map(toDecision))!;
  }

  /**
   * Charges `amount`, even into debt, or gives it back if negative. Answers as a `peek` of 1 would afterwards.
   * It rejects a limit with `perHandler`, which has no single count to change.
   */
  async adjust(limit: LimitOrName, key: RateLimitKey, amount: number): Promise<Decision> {
    if (!Number.isFinite(amount)) throw new TypeError(`${PLACE}: the amount to adjust by must be a finite number.`);
    const parsed = this.targets.resolve(limit);
    if (parsed.perHandler) {
      throw new TypeError(
        `Rate limit "${parsed.rule.name}" has "perHandler", so adjust cannot tell which handler's count to change. ` +
          'Use reset for all of them, or usage.settle for one request.',
      );
    }
    const declared = this.targets.toDemand(limit, key, 0);
    checkHoldsNoSlots('adjust', declared);

    const demand = needsPlan(declared) ? await this.plans.apply(declared) : declared;
    const rule = this.engine.overrides.apply(demand.rule, demand.id);
    const ids = [demand.id];
    // Held requests can use tokens that come back, so the bucket that spaces them gets the tokens too.
    if (amount < 0 && rule.hasRate) ids.push(relatedId(demand.id, 'departures'));
    const [outcome] = await this.correct(ids.map((id) => adjust(rule, id, amount, { strict: true })));
    return toDecision(outcome);
  }

  /** Refuses this key for a duration or until a date, and stops the calls that wait for it. A longer block in force stays. */
  async block(limit: LimitOrName, key: RateLimitKey, duration: Duration | Date): Promise<void> {
    const settings = new Settings(`${PLACE}.block`, { duration });
    const blockMs = settings.durationOrDate('duration', this.engine.backend.now());
    const counts = this.countsWithoutPlan(limit, key);
    if (blockMs > 0) await Promise.all(counts.map((count) => this.correct([{ type: 'block', ...count, blockMs }])));
  }

  /** Forgets this key's use and its blocks. Resolves to whether there was anything to forget. */
  async reset(limit: LimitOrName, key: RateLimitKey): Promise<boolean> {
    const counts = this.countsWithoutPlan(limit, key);
    const forgotten = await Promise.all(counts.map((count) => this.resetCount(count)));
    return forgotten.includes(true);
  }

  /** The key that the guard counts this request by when a limit has no `key`. As text, it is the address or subnet. */
  addressOf(req: AnyRequest): RateLimitKey {
    return new IpKey(clientOf(this.tools.addressOf(req), this.limiter.settings.ipv6Subnet));
  }

  /** Every limit that the app declares, unnamed ones included. */
  limits(): DeclaredLimit[] {
    return this.limiter.registry.list();
  }

  /** Changes a limit's numbers in every process, for everyone or for one `key`, until cleared or `for` has passed. */
  async override(
    limit: LimitOrName,
    numbers: LimitNumbers,
    options: { key?: RateLimitKey; for?: Duration } = {},
  ): Promise<void> {
    const settings = new Settings(`${PLACE}.override`, options).allowOnly(['key', 'for']);
    const durationMs = settings.has('for') ? settings.positiveDuration('for') : Infinity;
    const parsed = this.targets.resolve(limit);
    const records = this.overrideTargets(parsed, options).map(({ target, keyDigest }) => ({
      target,
      record: toRecord(parsed, numbers, keyDigest),
    }));

    await this.engine.open();
    const changes = records.map(({ target, record }) => this.engine.overrides.set(target, record, durationMs));
    await refuseIfUnreachable(parsed.rule, Promise.all(changes));
  }

  /** Removes the permanent override, and one with `for`. Resolves to whether there was any. */
  async clearOverride(limit: LimitOrName, options: { key?: RateLimitKey } = {}): Promise<boolean> {
    new Settings(`${PLACE}.clearOverride`, options).allowOnly(['key']);
    const parsed = this.targets.resolve(limit);
    const targets = this.overrideTargets(parsed, options);

    await this.engine.open();
    const changes = targets.map(({ target }) => this.engine.overrides.clear(target));
    const cleared = await refuseIfUnreachable(parsed.rule, Promise.all(changes));
    return cleared.includes(true);
  }

  /** The overrides in force in this process. */
  overrides(): RateLimitOverride[] {
    return this.engine.overrides.list();
  }

  /** For `app.use`: checks these limits before routing and body parsing. */
  middleware(...limits: LimitOrName[]): RateLimitMiddleware {
    if (limits.length === 0) throw new TypeError(`${PLACE}: middleware takes one limit or more.`);
    return this.tools.middleware(limits.map((limit) => this.targets.resolve(limit)));
  }

  /** Every `middleware` lets requests for exactly these paths pass, whatever their query. */
  exemptFromMiddleware(...paths: string[]): void {
    if (!paths.every((path) => typeof path === 'string' && path.startsWith('/'))) {
      throw new TypeError(`${PLACE}: exemptFromMiddleware takes whole paths, such as '/api/health'.`);
    }
    for (const path of paths) this.tools.exemptFromMiddleware(path);
  }

  private wait(demands: ServiceDemand[], settings: Settings | undefined): Promise<Reservation> | Reservation {
    const wait = readWait(settings, demands);
    wait.signal?.throwIfAborted();
    return demands.length > 0 ? this.plans.reserve(demands, wait) : new Reservation([]);
  }

  /** Each count that the limit keeps for the key, with what the overrides make of `rule` there. */
  private countsUnder(rule: Rule, limit: LimitOrName, key: RateLimitKey): Target[] {
    const ids = this.targets.countsOf(this.targets.resolve(limit), key);
    return ids.map((id) => ({ rule: this.engine.overrides.apply(rule, id), id }));
  }

  private countsWithoutPlan(limit: LimitOrName, key: RateLimitKey): Target[] {
    const { rule } = this.targets.toDemand(limit, key, 0);
    return this.countsUnder(rule, limit, key);
  }

  /** Resolves to whether there was anything to forget. */
  private async resetCount({ rule, id }: Target): Promise<boolean> {
    const [outcome] = await this.correct([
      { type: 'reset', rule, id, clearsHistory: true },
      { type: 'reset', rule, id: relatedId(id, 'counted') },
      { type: 'reset', rule, id: relatedId(id, 'departures') },
    ]);
    return outcome.changed || outcome.hadHistory === true;
  }

  private correct(operations: Operation[]): Promise<Outcome[]> {
    return refuseIfUnreachable(operations[0].rule, this.engine.correct(operations));
  }

  /** A `key` that is there but undefined is an error. It must not become an override for everyone. */
  private overrideTargets(limit: ParsedLimit, options: { key?: unknown }): { target: string; keyDigest?: string }[] {
    if (!('key' in options)) return [{ target: limit.rule.tag }];
    const targets = this.targets.callersOf(limit, options.key).map(idText);
    return targets.map((target) => ({ target, keyDigest: sha256(target, KEY_DIGEST_LENGTH) }));
  }
}

function firstDecision({ charges }: Reservation): Decision {
  return charges[0].decision;
}

function throwIfRefused({ refusal }: Reservation): void {
  if (refusal) throw new RateLimitException(refusal.decision, refusal.why);
}

function checkHoldsNoSlots(method: string, { rule }: ServiceDemand): void {
  if (!rule.holdsSlots) return;
  throw new TypeError(`Rate limit "${rule.name}": ${method} has nothing to release a slot with. Use run.`);
}

/** For work that cannot be put off in an outage. The app then gets a refusal with status 503. */
async function refuseIfUnreachable<T>(rule: Rule, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    if (error instanceof Unreachable) throw new RateLimitException(unavailable(rule, { degraded: true }));
    throw error;
  }
}
