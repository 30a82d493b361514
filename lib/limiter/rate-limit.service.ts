import type { IncomingMessage, ServerResponse } from 'node:http';
import { Inject, Injectable } from '@nestjs/common';
import { map, type Observable } from 'rxjs';
import type { ParsedLimit } from '../config/parse-limit.js';
import { clientOf } from '../core/address.js';
import { combine, type CombinedDecision, type Decision, tightest, toDecision, unavailable } from '../core/decision.js';
import { idText, relatedId } from '../core/id.js';
import { IpKey, KEY_KINDS, type RateLimitKey, sha256, textOf } from '../core/key.js';
import { adjust, type Operation, type Outcome, peek, type Target } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { type Duration, type MaxWait, type Numeric, Settings } from '../core/settings.js';
import type { LimitNumbers } from '../kinds/index.js';
import type { AnyRequest, RateLimitContext } from '../kinds/options.js';
import { Unreachable } from '../store/store.js';
import type { Usage } from './charge.js';
import { consumeQuickly } from './consume.js';
import { copyOf, type RateLimitEvent, type RateLimitStatus, SafeObservable } from './events.js';
import type { Engine } from './engine.js';
import type { DeclaredLimit } from './limit-registry.js';
import { Limiter } from './limiter.js';
import { type RateLimitOverride, toRecord } from './overrides/record.js';
import { reserveWithPlans } from './planned-wait.js';
import { RateLimitException } from './rate-limit.exception.js';
import { Reservation } from './reservation.js';
import { type Consumption, type LimitOrName, PLACE, type ServiceDemand, Targets } from './targets.js';
import type { Wait } from './waiting.js';

export interface RunOptions {
  /** Reject, uncharged, if the call would wait longer. Default: the shortest `maxWait` of the limits, or `'30s'`. */
  maxWait?: MaxWait;
  /** Ends the wait, and frees the turn. */
  signal?: AbortSignal;
  /** Among the calls that wait for a limit and key, in any process, the higher goes first. Default 0. */
  priority?: Numeric;
  /** At equal priority, groups get equal shares of the limit. Give each tenant its own. */
  group?: RateLimitKey;
}

export interface AcquireOptions extends RunOptions {
  /** Default: the limit's `cost` if that is a number, else 1. */
  cost?: number;
}

export type RateLimitMiddleware = (req: IncomingMessage, res: ServerResponse, next: (error?: unknown) => void) => void;

/** What the service borrows from the guard, which is a layer above it. */
export interface RequestTools extends Pick<RateLimitContext, 'get'> {
  addressOf(req: unknown): string | undefined;
  middleware(limits: readonly ParsedLimit[]): RateLimitMiddleware;
}

export const REQUEST_TOOLS = Symbol.for('nestjs-buckets:request-tools');

const RUN_OPTIONS = ['maxWait', 'signal', 'priority', 'group'];
const firstDecision = ({ charges }: Reservation): Decision => charges[0].decision;

/**
 * Limits anything by any key. Every method takes a limit, or the name of one that the app declares.
 * Of a limit's callbacks, it calls only `planByKey`. The others are for the guard.
 */
@Injectable()
export class RateLimitService {
  /** Every decision, outage and recovery. What a subscriber throws is logged, and goes no further. */
  readonly events: Observable<RateLimitEvent>;
  private readonly targets: Targets;
  private readonly engine: Engine;

  constructor(
    @Inject(Limiter) private readonly limiter: Limiter,
    @Inject(REQUEST_TOOLS) private readonly tools: RequestTools,
  ) {
    this.engine = limiter.engine;
    this.events = new SafeObservable(limiter.reporter.events.pipe(map(copyOf)));
    this.targets = new Targets(limiter, { get: tools.get });
  }

  get status(): RateLimitStatus {
    return this.engine.outage ? 'degraded' : 'up';
  }

  /** Charges `cost` if it fits. It never waits: a refusal is a value, and `delayMs` is for you to honour. */
  consume(limit: LimitOrName, key: RateLimitKey, cost?: number): Promise<Decision> {
    try {
      const demand = withoutSlots('consume', this.targets.demand(limit, key, cost));
      return (!demand.planned && consumeQuickly(this.limiter, demand)) || this.reserve([demand]).then(firstDecision);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Charges every entry or none. Entries for one limit and key are added up. */
  async consumeAll(entries: readonly Consumption[]): Promise<CombinedDecision> {
    const { demands, indexes } = this.targets.demands('consumeAll', entries);
    const checked = demands.map((demand) => withoutSlots('consumeAll', demand));
    const charges = checked.length > 0 ? (await this.reserve(checked)).charges : [];
    return combine(indexes.map((index) => charges[index].decision));
  }

  /** Waits for the next free turn. Rejects with `RateLimitException` if that is too far off. */
  async acquire(limit: LimitOrName, key: RateLimitKey, options: AcquireOptions = {}): Promise<Decision> {
    const settings = new Settings(`${PLACE}.acquire`, options).allowOnly(['cost', ...RUN_OPTIONS]);
    const demand = withoutSlots('acquire', this.targets.demand(limit, key, options.cost, priorityOf(settings)));
    return firstDecision(admitted(await this.wait([demand], settings)));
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
    const { demands, indexes } = this.targets.demands('run', list, priorityOf(settings));
    const reservation = admitted(await this.wait(demands, settings));
    try {
      return await work(indexes.map((index) => reservation.charges[index].toUsage()));
    } finally {
      await reservation.end();
    }
  }

  /** How many calls and requests wait for this limit and key in this process. */
  waiting(limit: LimitOrName, key: RateLimitKey): number {
    return this.targets.counts(limit, key).reduce((sum, id) => sum + this.limiter.queue.waiting(id), 0);
  }

  /**
   * Says whether `cost` would be admitted, and charges nothing. The default cost is that of `consume`.
   * Under `perHandler`, it answers for the handler that has least room.
   */
  async peek(limit: LimitOrName, key: RateLimitKey, cost?: number): Promise<Decision> {
    const planned = this.targets.planned([this.targets.demand(limit, key, cost)]);
    const [demand] = Array.isArray(planned) ? planned : await planned;
    // A capacity under 1 still has room for something.
    const asked = cost === undefined && demand.cost === 1 ? undefined : demand.cost;
    const peeks = this.targets.counts(limit, key).map((id) => peek(this.ruleFor({ ...demand, id }), id, asked));
    const answers = await Promise.all(peeks.map((each) => this.engine.apply([each])));
    return tightest(answers.flat().map(toDecision))!;
  }

  /**
   * Charges `amount`, even into debt, or gives it back if negative. Answers as a `peek` of 1 would afterwards.
   * It rejects a limit with `perHandler`, which has no single count to change.
   */
  async adjust(limit: LimitOrName, key: RateLimitKey, amount: number): Promise<Decision> {
    if (!Number.isFinite(amount)) throw new TypeError(`${PLACE}: the amount to adjust by must be a finite number.`);
    const parsed = this.targets.limit(limit);
    if (parsed.perHandler) {
      throw new TypeError(
        `Rate limit "${parsed.rule.name}" has "perHandler", so adjust cannot tell which handler's count to change. ` +
          'Use reset for all of them, or usage.settle for one request.',
      );
    }
    const planned = this.targets.planned([withoutSlots('adjust', this.targets.demand(limit, key, 0))]);
    const [demand] = Array.isArray(planned) ? planned : await planned;
    const [rule, { id }] = [this.ruleFor(demand), demand];
    // Held requests can use tokens that come back.
    const ids = amount < 0 && rule.hasRate ? [id, relatedId(id, 'departures')] : [id];
    const [outcome] = await this.correct(ids.map((each) => adjust(rule, each, amount, { strict: true })));
    return toDecision(outcome);
  }

  /** Refuses this key for a duration or until a date, and stops the calls that wait for it. A longer block in force stays. */
  async block(limit: LimitOrName, key: RateLimitKey, duration: Duration | Date): Promise<void> {
    const blockMs = new Settings(`${PLACE}.block`, { duration }).durationOrDate('duration', this.engine.backend.now());
    const counts = this.countsOf(limit, key);
    if (blockMs > 0) await Promise.all(counts.map((count) => this.correct([{ type: 'block', ...count, blockMs }])));
  }

  /** Forgets this key's use and its blocks. Resolves to whether there was anything to forget. */
  async reset(limit: LimitOrName, key: RateLimitKey): Promise<boolean> {
    const forgotten = await Promise.all(this.countsOf(limit, key).map((count) => this.resetCount(count)));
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
    const parsed = this.targets.limit(limit);
    const targets = this.overrideTargets(parsed, options);
    const records = targets.map(({ field, keyDigest }) => ({ field, record: toRecord(parsed, numbers, keyDigest) }));
    await this.engine.open();
    const changes = records.map(({ field, record }) => this.engine.overrides.set(field, record, durationMs));
    await this.inRedis(parsed.rule, Promise.all(changes));
  }

  /** Removes the permanent override, and one with `for`. Resolves to whether there was any. */
  async clearOverride(limit: LimitOrName, options: { key?: RateLimitKey } = {}): Promise<boolean> {
    new Settings(`${PLACE}.clearOverride`, options).allowOnly(['key']);
    const parsed = this.targets.limit(limit);
    const targets = this.overrideTargets(parsed, options);
    await this.engine.open();
    const changes = targets.map(({ field }) => this.engine.overrides.clear(field));
    return (await this.inRedis(parsed.rule, Promise.all(changes))).includes(true);
  }

  /** The overrides in force in this process. */
  overrides(): RateLimitOverride[] {
    return this.engine.overrides.list();
  }

  /** For `app.use`: checks these limits before routing and body parsing. */
  middleware(...limits: LimitOrName[]): RateLimitMiddleware {
    if (limits.length === 0) throw new TypeError(`${PLACE}: middleware takes one limit or more.`);
    return this.tools.middleware(limits.map((limit) => this.targets.limit(limit)));
  }

  private reserve(demands: ServiceDemand[], wait?: Wait): Promise<Reservation> {
    const planned = this.targets.planned(demands);
    if (Array.isArray(planned)) return this.limiter.reserve(planned, wait);
    if (!wait) return planned.then((each) => this.limiter.reserve(each));
    const declared = demands.find((demand) => demand.planned)!;
    return reserveWithPlans(this.limiter, planned, declared, wait);
  }

  private wait(demands: ServiceDemand[], settings: Settings | undefined): Promise<Reservation> | Reservation {
    const signal = settings?.get('signal') as AbortSignal | undefined;
    if (signal && typeof signal.throwIfAborted !== 'function') settings!.reject('signal', 'Give an AbortSignal.');
    const shortestMs = demands.reduce((least, { rule }) => Math.min(least, rule.maxWaitMs), Infinity);
    const maxWaitMs = settings?.has('maxWait') ? settings.unboundedDuration('maxWait') : shortestMs;
    const given = settings?.get('group') ?? undefined;
    const group = given === undefined ? '' : (textOf(given) ?? settings!.reject('group', `Give ${KEY_KINDS}.`));
    signal?.throwIfAborted();
    return demands.length > 0 ? this.reserve(demands, { maxWaitMs, group, signal }) : new Reservation([]);
  }

  private countsOf(limit: LimitOrName, key: RateLimitKey): Target[] {
    const { rule } = this.targets.demand(limit, key, 0);
    return this.targets.counts(limit, key).map((id) => ({ rule: this.ruleFor({ rule, id }), id }));
  }

  /** Resolves to whether there was anything to forget. */
  private async resetCount({ rule, id }: Target): Promise<boolean> {
    const related = [relatedId(id, 'counted'), relatedId(id, 'departures')];
    const [own] = await this.correct([
      { type: 'reset', rule, id, clearsHistory: true },
      ...related.map((each): Operation => ({ type: 'reset', rule, id: each })),
    ]);
    return own.changed || own.hadHistory === true;
  }

  private ruleFor({ rule, id }: Target): Rule {
    return this.engine.overrides.apply(rule, id);
  }

  private correct(operations: Operation[]): Promise<Outcome[]> {
    return this.inRedis(operations[0].rule, this.engine.correct(operations));
  }

  private async inRedis<T>(rule: Rule, work: Promise<T>): Promise<T> {
    return work.catch((error) =>
      Promise.reject(
        error instanceof Unreachable ? new RateLimitException(unavailable(rule, { degraded: true })) : error,
      ),
    );
  }

  /** A `key` that is there but undefined is an error. It must not become an override for everyone. */
  private overrideTargets(limit: ParsedLimit, options: { key?: unknown }): { field: string; keyDigest?: string }[] {
    if (!('key' in options)) return [{ field: limit.rule.tag }];
    const fields = this.targets.callers(limit, options.key).map(idText);
    return fields.map((field) => ({ field, keyDigest: sha256(field, 16) }));
  }
}

function priorityOf(settings: Settings | undefined): number {
  return settings?.has('priority') ? settings.number('priority', 'a number', Number.isFinite) : 0;
}

function admitted(reservation: Reservation): Reservation {
  const { refusal } = reservation;
  if (refusal) throw new RateLimitException(refusal.decision, refusal.why);
  return reservation;
}

function withoutSlots(method: string, demand: ServiceDemand): ServiceDemand {
  if (!demand.rule.holdsSlots) return demand;
  throw new TypeError(`Rate limit "${demand.rule.name}": ${method} has nothing to release a slot with. Use run.`);
}
