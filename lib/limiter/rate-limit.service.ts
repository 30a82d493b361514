import type { IncomingMessage, ServerResponse } from 'node:http';
import { Inject, Injectable } from '@nestjs/common';
import { map, type Observable } from 'rxjs';
import type { ParsedLimit } from '../config/parse-limit.js';
import { combine, type CombinedDecision, type Decision, tightest, toDecision } from '../core/decision.js';
import { relatedId } from '../core/id.js';
import { IpKey, type RateLimitKey } from '../core/key.js';
import { adjust, peek } from '../core/operation.js';
import { type Duration, Settings } from '../core/settings.js';
import type { LimitNumbers } from '../kinds/index.js';
import type { AnyRequest, RateLimitContext } from '../kinds/options.js';
import type { Usage } from './charge.js';
import { consumeQuickly } from './consume.js';
import { copyOf, type RateLimitEvent, type RateLimitStatus } from './events.js';
import type { Engine } from './engine.js';
import { healthOf, type RateLimitHealth } from './health.js';
import type { DeclaredLimit } from './limit-registry.js';
import { Limiter } from './limiter.js';
import type { RateLimitOverride } from './overrides/record.js';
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
import type { CallerState, Inspection } from './support/caller-state.js';
import { CountChanges } from './support/count-changes.js';
import { Inspector } from './support/inspector.js';
import { OverrideChanges, type OverrideOptions } from './support/override-changes.js';
import type { LimitStats } from './support/stats.js';
import { needingRedis } from './support/unavailable.js';
import {
  type Consumption,
  type LimitOrName,
  peekAtUsualCost,
  PLACE,
  type ServiceDemand,
  CallReader,
} from './call-reader.js';

export type RateLimitMiddleware = (req: IncomingMessage, res: ServerResponse, next: (error?: unknown) => void) => void;

/** What the service borrows from the guard, which is a layer above it. */
export interface RequestTools extends Pick<RateLimitContext, 'get'> {
  addressOf(req: unknown): string | undefined;
  middleware(limits: readonly ParsedLimit[]): RateLimitMiddleware;
  exemptFromMiddleware(path: string): void;
}

export const REQUEST_TOOLS = Symbol.for('nestjs-buckets:request-tools');

/**
 * Limits anything by any key. Every method takes a limit, or the name of one that the app declares. An unknown or
 * ambiguous name is a `TypeError`. Of a limit with `plan`, `adjust`, `block` and `reset` do not need the numbers.
 * Of a limit's callbacks, it calls only `planByKey`. The others are for the guard.
 */
@Injectable()
export class RateLimitService {
  /** Every decision, change, outage and recovery. What a subscriber throws is logged, and goes no further. */
  readonly events: Observable<RateLimitEvent>;
  /** For each batch of decisions that Redis has answered, how many milliseconds that took. */
  readonly roundTrips: Observable<number>;
  private readonly reader: CallReader;
  private readonly plans: Plans;
  private readonly inspector: Inspector;
  private readonly countChanges: CountChanges;
  private readonly overrideChanges: OverrideChanges;
  private readonly engine: Engine;

  constructor(
    @Inject(Limiter) private readonly limiter: Limiter,
    @Inject(REQUEST_TOOLS) private readonly tools: RequestTools,
  ) {
    this.engine = limiter.engine;
    this.events = new SafeObservable(limiter.reporter.events.pipe(map(copyOf)));
    this.roundTrips = new SafeObservable(limiter.reporter.roundTrips);
    this.reader = new CallReader(limiter);
    this.plans = new Plans(limiter, { get: tools.get });
    this.inspector = new Inspector(limiter, this.reader, { get: tools.get });
    this.countChanges = new CountChanges(limiter, this.reader);
    this.overrideChanges = new OverrideChanges(limiter, this.reader);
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
      const demand = this.reader.toDemand(limit, key, cost);
      checkHoldsNoSlots('consume', demand);
      const quickAnswer = needsPlan(demand) ? undefined : consumeQuickly(this.limiter, demand);
      return quickAnswer ?? this.plans.reserve([demand]).then(firstDecision);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Charges every entry or none. Entries for one limit and key are added up. */
  async consumeAll(entries: readonly Consumption[]): Promise<CombinedDecision> {
    const { demands, demandIndexes } = this.reader.toDemands('consumeAll', entries);
    if (demands.length === 0) return combine([]);
    for (const demand of demands) checkHoldsNoSlots('consumeAll', demand);

    const { charges } = await this.plans.reserve(demands);
    return combine(demandIndexes.map((index) => charges[index].decision));
  }

  /** Waits for the next free turn. Rejects with `RateLimitException` if that is too far off. */
  async acquire(limit: LimitOrName, key: RateLimitKey, options: AcquireOptions = {}): Promise<Decision> {
    const settings = new Settings(`${PLACE}.acquire`, options).allowOnly(ACQUIRE_OPTIONS);
    const demand = this.reader.toDemand(limit, key, options.cost, readPriority(settings));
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
    const { demands, demandIndexes } = this.reader.toDemands('run', list, readPriority(settings));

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
    const ids = this.reader.countsOf(this.reader.resolve(limit), key);
    return ids.reduce((sum, id) => sum + this.limiter.queue.countWaiters(id), 0);
  }

  /**
   * Says whether `cost` would be admitted. It charges nothing, and starts no block. The default cost is that of `consume`.
   * Under `perHandler`, it answers for the handler that has least room.
   */
  async peek(limit: LimitOrName, key: RateLimitKey, cost?: number): Promise<Decision> {
    const parsed = this.reader.resolve(limit);
    // A copy such as `{ ...limit, ...plan }` says what the caller's numbers are.
    const hasDeclaredNumbers = typeof limit === 'string' || Object.isFrozen(limit);
    if (hasDeclaredNumbers && this.reader.hasRequestPlan(parsed)) {
      throw new TypeError(
        `Rate limit "${parsed.rule.name}" has a "plan", which needs a request, so peek cannot know this caller's numbers. ` +
          'Use "planByKey" in its place, give the numbers as { ...limit, ...plan }, or call inspect.',
      );
    }
    const declared = this.reader.toDemand(limit, key, cost);
    const demand = needsPlan(declared) ? await this.plans.apply(declared) : declared;
    if (!this.engine.isReady) await this.engine.open();

    const peeks = this.reader.countsOf(parsed, key).map((id) => {
      const rule = this.engine.overrides.apply(demand.rule, id);
      return cost === undefined ? peekAtUsualCost(parsed, rule, id) : peek(rule, id, cost);
    });
    const answers = await Promise.all(peeks.map((operation) => this.engine.apply([operation])));
    return tightest(answers.flat().map(toDecision))!;
  }

  /**
   * Charges `amount`, even into debt, or gives it back if negative. Answers as a `peek` of 1 would afterwards.
   * It rejects a limit with `perHandler`, which has no single count to change.
   */
  async adjust(limit: LimitOrName, key: RateLimitKey, amount: number): Promise<Decision> {
    if (!Number.isFinite(amount)) throw new TypeError(`${PLACE}: the amount to adjust by must be a finite number.`);
    const parsed = this.reader.resolve(limit);
    if (parsed.perHandler) {
      throw new TypeError(
        `Rate limit "${parsed.rule.name}" has "perHandler", so adjust cannot tell which handler's count to change. ` +
          'Use reset for all of them, or usage.settle for one request.',
      );
    }
    const declared = this.reader.toDemand(limit, key, 0);
    checkHoldsNoSlots('adjust', declared);

    const demand = needsPlan(declared) ? await this.plans.apply(declared) : declared;
    if (!this.engine.isReady) await this.engine.open();
    const rule = this.engine.overrides.apply(demand.rule, demand.id);
    const ids = [demand.id];
    // Held requests can use tokens that come back, so the bucket that spaces them gets the tokens too.
    if (amount < 0 && rule.hasRate) ids.push(relatedId(demand.id, 'departures'));
    const operations = ids.map((id) => adjust(rule, id, amount, { strict: true }));
    const [outcome] = await needingRedis(this.engine.correct(operations), rule);
    return toDecision(outcome);
  }

  /**
   * Refuses this key for a duration, or until a `Date` or an HTTP date, and stops the calls that wait for it.
   * A longer block in force stays.
   */
  async block(limit: LimitOrName, key: RateLimitKey, duration: Duration | Date): Promise<void> {
    const settings = new Settings(`${PLACE}.block`, { duration });
    const blockMs = settings.durationOrDate('duration', this.engine.backend.now());
    const parsed = this.reader.resolve(limit);
    await needingRedis(this.countChanges.block(parsed, key, blockMs), parsed.rule);
  }

  /** Ends this key's block, and keeps its use and its place in a `blockFor` list. Resolves to whether there was a block. */
  async unblock(limit: LimitOrName, key: RateLimitKey): Promise<boolean> {
    const parsed = this.reader.resolve(limit);
    return needingRedis(this.countChanges.unblock(parsed, key), parsed.rule);
  }

  /** Forgets this key's use and its blocks. Resolves to whether there was anything to forget. */
  async reset(limit: LimitOrName, key: RateLimitKey): Promise<boolean> {
    const parsed = this.reader.resolve(limit);
    return needingRedis(this.countChanges.reset(parsed, key), parsed.rule);
  }

  /** Resets every caller of the limit, one after another. Resolves to how many had anything to forget. */
  async resetAll(limit: LimitOrName): Promise<number> {
    const parsed = this.reader.resolve(limit);
    return needingRedis(this.countChanges.resetAll(parsed), parsed.rule);
  }

  /** What each limit has counted for this key, and whether it refuses it now. By default, every declared limit. */
  async inspect(key: RateLimitKey, limits?: readonly LimitOrName[]): Promise<Inspection[]> {
    if (limits !== undefined && !Array.isArray(limits)) {
      throw new TypeError(`${PLACE}: inspect takes the key first, and then, if you like, an array of limits.`);
    }
    const chosen = limits?.map((limit) => this.reader.resolve(limit)) ?? this.limiter.registry.all();
    await this.engine.openUpToDate();
    return this.inspector.inspect(chosen, key);
  }

  /** Every caller that has use or a block, in no order. One may come twice. It scans Redis in small steps. */
  async *callers(limit: LimitOrName): AsyncGenerator<CallerState, void> {
    yield* this.inspector.callers(this.reader.resolve(limit));
  }

  /** Starts counting for `stats`, as the module's option `stats: true` does. */
  startStats(): void {
    this.limiter.startStats();
  }

  /**
   * The requests that each limit has admitted and refused in the last hour, in all the processes that count them.
   * Other processes' counts lag by up to 5 s. A limit with no traffic is left out.
   */
  async stats(): Promise<LimitStats[]> {
    const { stats } = this.limiter.reporter;
    if (!stats) throw new TypeError(`${PLACE}: stats are off. Give RateLimitModule "stats: true", in every process.`);
    await this.engine.open();
    return needingRedis(stats.read());
  }

  /**
   * The key that the guard counts this request by when a limit has no `key`. As text, it is the address or subnet.
   * It also takes a limited gateway's client, or a gRPC call.
   */
  addressOf(req: AnyRequest): RateLimitKey {
    return new IpKey(this.limiter.callers.clientOf(this.tools.addressOf(req)));
  }

  /** Every limit that the app declares, unnamed ones included. */
  limits(): DeclaredLimit[] {
    return this.limiter.registry.list();
  }

  /**
   * Changes a limit's numbers in every process, for everyone or for one `key`, until cleared or `for` has passed.
   * It adds no Redis call to a decision. It rejects bad numbers and `key: undefined`, and beyond 10,000 overrides it
   * rejects with a `RangeError`.
   */
  async override(limit: LimitOrName, numbers: LimitNumbers, options: OverrideOptions = {}): Promise<void> {
    const parsed = this.reader.resolve(limit);
    await needingRedis(this.overrideChanges.set(parsed, numbers, options), parsed.rule);
  }

  /** Removes this one entry of `overrides()`. Resolves to false if it has gone, or if another has replaced it. */
  clearOverride(override: RateLimitOverride): Promise<boolean>;
  /** Removes the permanent override, and one with `for`. Resolves to whether there was any. */
  clearOverride(limit: LimitOrName, options?: Pick<OverrideOptions, 'key'>): Promise<boolean>;
  async clearOverride(given: RateLimitOverride | LimitOrName, options: OverrideOptions = {}): Promise<boolean> {
    if (isListedOverride(given)) return needingRedis(this.overrideChanges.clearOne(given));
    const parsed = this.reader.resolve(given);
    return needingRedis(this.overrideChanges.clearAll(parsed, options), parsed.rule);
  }

  /** The overrides in force in this process. In an idle process, this list and `status` can be 25 s old. */
  overrides(): RateLimitOverride[] {
    return this.engine.overrides.list();
  }

  /**
   * For `app.use`: checks these limits before routing and body parsing. If a client leaves early, its slots are held
   * until the app tries to answer, or for one minute.
   */
  middleware(...limits: LimitOrName[]): RateLimitMiddleware {
    if (limits.length === 0) throw new TypeError(`${PLACE}: middleware takes one limit or more.`);
    return this.tools.middleware(limits.map((limit) => this.reader.resolve(limit)));
  }

  /** Every `middleware` lets requests for these paths pass, whatever their query. `:name` is any one segment. */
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

function isListedOverride(given: RateLimitOverride | LimitOrName): given is RateLimitOverride {
  return typeof given === 'object' && given !== null && 'setAt' in given;
}
