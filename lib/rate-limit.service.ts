import { Inject, Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { Outcome } from './bucket/arithmetic.js';
import { adjust, type Charge, isCost, peek, reset, take } from './bucket/charge.js';
import { combine, type CombinedDecision, type Decision, toDecision, unavailable } from './bucket/decision.js';
import { KEY_KINDS, type RateLimitKey } from './bucket/key.js';
import type { Rule } from './bucket/rule.js';
import { type Duration, Settings } from './bucket/settings.js';
import { type Limit, readDefinedLimit } from './limit.js';
import { Limiter } from './limiter.js';
import { type RateLimitEvent, type RateLimitStatus, ShieldedObservable } from './rate-limit.events.js';
import { RateLimitException } from './rate-limit.exception.js';
import { Unreachable } from './store/store.js';

/** One entry of `consumeAll`. */
export interface Consumption {
  limit: Limit;
  key: RateLimitKey;
  /** Default: the limit's `cost` if that is a number, else 1. */
  cost?: number;
}

export interface AcquireOptions {
  /** Default: the limit's `cost` if that is a number, else 1. */
  cost?: number;
  /** Reject, uncharged, if the turn is further off than this. Default: the limit's `maxWait`, or `'30s'`. */
  maxWait?: Duration;
  /** Ends the wait. The turn stays used, so that those behind it keep to the rate. */
  signal?: AbortSignal;
}

/** A list is one atomic step in Redis, which serves nobody else meanwhile, and a call has a byte to index keys. */
const MAX_ENTRIES = 256;
const PLACE = 'RateLimitService';

/** Under a `plan`, the declared rate is not this caller's, and must not take the place of the one that is. */
const correction = (limit: Limit): Partial<Charge> => ({ durable: true, keepsPace: limit.plan !== undefined });

const onlyDecision = (outcomes: Outcome[]): Decision => toDecision(outcomes[0]);

/** Limits anything by any key. A limit's callbacks are the guard's, and are not called here. */
@Injectable()
export class RateLimitService {
  /** Every decision, outage and recovery. What a subscriber throws is logged, and goes no further. */
  readonly events: Observable<RateLimitEvent>;

  constructor(@Inject(Limiter) private readonly limiter: Limiter) {
    this.events = new ShieldedObservable(limiter.events);
  }

  get status(): RateLimitStatus {
    return this.limiter.outage ? 'degraded' : 'up';
  }

  /** Charges `cost` if it fits. It never waits: a refusal is a value, and `delayMs` is yours to honour. */
  consume(limit: Limit, key: RateLimitKey, cost?: number): Promise<Decision> {
    try {
      return this.limiter.apply([this.chargeFor(limit, key, cost)], onlyDecision);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Charges every entry or none. Entries for one bucket are added up. */
  async consumeAll(entries: readonly Consumption[]): Promise<CombinedDecision> {
    if (!Array.isArray(entries) || entries.length > MAX_ENTRIES) {
      throw new TypeError(`${PLACE}: consumeAll takes an array of at most ${MAX_ENTRIES} entries.`);
    }
    const byId = new Map<string, Charge>();
    const ids = entries.map(({ limit, key, cost }: Consumption) => {
      const charge = this.chargeFor(limit, key, cost);
      const twin = byId.get(charge.id);
      byId.set(charge.id, twin ? take(twin.rule, twin.id, twin.cost + charge.cost) : charge);
      return charge.id;
    });
    const outcomes = ids.length > 0 ? await this.limiter.apply([...byId.values()]) : [];
    const decisions = new Map(outcomes.map((outcome) => [outcome.charge.id, toDecision(outcome)]));
    return combine(ids.map((id) => decisions.get(id)!));
  }

  /** Books the next free turn and resolves at it: first come, first served. Rejects with `RateLimitException`. */
  async acquire(limit: Limit, key: RateLimitKey, options: AcquireOptions = {}): Promise<Decision> {
    const settings = new Settings(`${PLACE}.acquire`, options).allowOnly(['cost', 'maxWait', 'signal']);
    const { rule, id, cost } = this.chargeFor(limit, key, options.cost);
    const maxWaitMs = options.maxWait === undefined ? rule.maxWaitMs : settings.duration('maxWait');
    options.signal?.throwIfAborted();

    const [outcome] = await this.limiter.apply([take(rule, id, cost, maxWaitMs)]);
    const decision = toDecision(outcome);
    if (!decision.allowed) throw new RateLimitException(decision);
    const due = outcome.at + decision.delayMs;
    const turn = { due, line: id, earliest: due - outcome.lagMs - 1 };
    if (await this.limiter.room.wait(turn, options.signal)) return decision;
    if (outcome.taken) await this.limiter.apply([adjust(rule, id, -cost)]);
    throw new RateLimitException(unavailable(rule, decision.degraded));
  }

  /** Says whether one more would be admitted, and charges nothing. */
  async peek(limit: Limit, key: RateLimitKey): Promise<Decision> {
    return this.operate(limit, key, peek);
  }

  /** Charges `amount`, even into debt, or gives it back if negative. Answers as `peek` would afterwards. */
  async adjust(limit: Limit, key: RateLimitKey, amount: number): Promise<Decision> {
    if (!Number.isFinite(amount)) throw new TypeError(`${PLACE}: the amount to adjust by must be a finite number.`);
    return this.operate(limit, key, (rule, id) => adjust(rule, id, amount, correction(limit)));
  }

  /** Refuses this key for `duration`. A longer block that is in force stays. */
  async block(limit: Limit, key: RateLimitKey, duration: Duration): Promise<void> {
    const blockMs = new Settings(`${PLACE}.block`, { duration }).positiveDuration('duration');
    await this.operate(limit, key, (rule, id) => adjust(rule, id, 0, { blockMs, ...correction(limit) }));
  }

  /** Forgets this key's use and lifts its block. */
  async reset(limit: Limit, key: RateLimitKey): Promise<void> {
    await this.operate(limit, key, reset);
  }

  private async operate(limit: Limit, key: unknown, operation: (rule: Rule, id: string) => Charge): Promise<Decision> {
    const { rule, id } = this.chargeFor(limit, key, 0);
    try {
      return await this.limiter.apply([operation(rule, id)], onlyDecision);
    } catch (error) {
      throw error instanceof Unreachable ? new RateLimitException(unavailable(rule, true)) : error;
    }
  }

  private chargeFor(limit: Limit, key: unknown, given: number | undefined): Charge {
    const { rule, cost: declared } = readDefinedLimit(PLACE, limit);
    const cost = given !== undefined ? given : typeof declared === 'number' ? declared : 1;
    if (!isCost(cost)) throw new TypeError(`Rate limit "${rule.name}": the cost must be a finite number, 0 or more.`);
    const id = this.limiter.ids.of(rule, key);
    if (id === undefined) throw new TypeError(`Rate limit "${rule.name}": the key must be ${KEY_KINDS}.`);
    return take(rule, id, cost);
  }
}
