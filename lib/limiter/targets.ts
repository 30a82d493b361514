import { parseWithPlan } from '../config/define-limit.js';
import { withOverride, withPlan } from '../config/numbers.js';
import type { ParsedLimit } from '../config/parse-limit.js';
import { bareAddress } from '../core/address.js';
import { type Id, isSameId } from '../core/id.js';
import { IpKey, KEY_KINDS, type RateLimitKey } from '../core/key.js';
import { type Demand, isCost } from '../core/operation.js';
import type { AnyLimit } from '../kinds/index.js';
import type { RateLimitContext } from '../kinds/options.js';
import type { Limiter } from './limiter.js';

export const PLACE = 'RateLimitService';
/** A list is one atomic step in Redis, which serves nobody else meanwhile. */
const MAX_ENTRIES = 256;

/** A limit, or the name of one that the app declares. */
export type LimitOrName = AnyLimit | string;

/** One entry of `consumeAll` or `run`. */
export interface Consumption {
  limit: LimitOrName;
  key: RateLimitKey;
  /** Default: the limit's `cost` if that is a number, else 1. */
  cost?: number;
}

export interface ServiceDemand extends Demand {
  /** Its limit, if that has a `planByKey` to call. */
  readonly planned: ParsedLimit | undefined;
}

/** Checks the limits, keys and costs that the service is given. */
export class Targets {
  private readonly parsed = new WeakMap<AnyLimit, ParsedLimit>();

  constructor(
    private readonly limiter: Limiter,
    private readonly ctx: Pick<RateLimitContext, 'get'>,
  ) {}

  limit(given: LimitOrName): ParsedLimit {
    if (typeof given === 'string') return this.limiter.registry.find(PLACE, given);
    let limit = this.parsed.get(given);
    if (!limit) {
      limit = parseWithPlan(PLACE, given);
      this.limiter.registry.noteUsed(limit);
      if (Object.isFrozen(given)) this.parsed.set(given, limit);
    }
    return limit;
  }

  /** For a limit that the guard counts only by address, the text of an address is that address. */
  id(limit: ParsedLimit, key: unknown): Id {
    const { rule } = limit;
    const countsOnlyAddresses = !limit.key && this.limiter.registry.usesOf(limit)?.hasKey === false;
    if (countsOnlyAddresses && isRange(key)) {
      throw new TypeError(
        `Rate limit "${rule.name}": give one address, not a range. An IPv6 address covers its subnet.`,
      );
    }
    const id = this.limiter.idOf(rule, countsOnlyAddresses ? (addressIn(key) ?? key) : key);
    if (id === undefined) throw new TypeError(`Rate limit "${rule.name}": the key must be ${KEY_KINDS}.`);
    return id;
  }

  /** Every caller that the key can mean. A declared limit with a `key` can count an address as well as its text. */
  callers(limit: ParsedLimit, key: unknown): Id[] {
    const own = this.id(limit, key);
    const address = this.limiter.registry.has(limit.rule.name) ? addressIn(key) : undefined;
    const other = address && this.id(limit, address);
    return other && !isSameId(other, own) ? [own, other] : [own];
  }

  /** Every count that the limit keeps for the key. Under `perHandler`, each handler has one, and so has the service. */
  counts(given: LimitOrName, key: unknown): Id[] {
    const limit = this.limit(given);
    const uses = this.limiter.registry.usesOf(limit);
    if (limit.perHandler && !uses) {
      throw new TypeError(
        `Rate limit "${limit.rule.name}" has "perHandler", but no handler in this process has it, so we cannot find ` +
          'its counts. Make this call in a process that has the controllers.',
      );
    }
    const counters = [...new Set([limit.rule.tag, ...(uses?.counters ?? [])])];
    return this.callers(limit, key).flatMap(({ caller }) => counters.map((counter) => ({ limit: counter, caller })));
  }

  demand(given: LimitOrName, key: RateLimitKey, givenCost: number | undefined, priority: number = 0): ServiceDemand {
    const limit = this.limit(given);
    const cost = givenCost !== undefined ? givenCost : typeof limit.cost === 'number' ? limit.cost : 1;
    if (!isCost(cost))
      throw new TypeError(`Rate limit "${limit.rule.name}": the cost must be a finite number, 0 or more.`);
    const { enabled } = this.limiter.settings;
    const rule = enabled ? limit.rule : withOverride(limit.kind, limit.rule, { capacity: Infinity });
    return {
      rule,
      id: this.id(limit, key),
      key,
      cost,
      priority,
      planned: enabled && limit.planByKey ? limit : undefined,
    };
  }

  /** The same demands under their callers' plans. Without any, they come at once, so that calls keep their order. */
  planned(demands: ServiceDemand[]): Demand[] | Promise<Demand[]> {
    if (!demands.some(({ planned }) => planned)) return demands;
    return Promise.all(
      demands.map(async (demand) => {
        const { planned, key } = demand;
        return planned ? { ...demand, rule: withPlan(planned, await planned.planByKey!(key, this.ctx)) } : demand;
      }),
    );
  }

  /** Adds up the entries for one limit and key. `indexes` says which demand each entry is in. */
  demands(
    method: string,
    entries: readonly Consumption[],
    priority?: number,
  ): { demands: ServiceDemand[]; indexes: number[] } {
    if (!Array.isArray(entries) || entries.length > MAX_ENTRIES) {
      throw new TypeError(`${PLACE}: ${method} takes an array of at most ${MAX_ENTRIES} entries.`);
    }
    const all = entries.map(({ limit, key, cost }: Consumption) => this.demand(limit, key, cost, priority));
    if (all.length === 1) return { demands: all, indexes: [0] };
    const demands: ServiceDemand[] = [];
    const indexes = all.map((demand) => {
      const index = demands.findIndex(({ id }) => isSameId(id, demand.id));
      if (index < 0) return demands.push(demand) - 1;
      demands[index] = { ...demands[index], cost: demands[index].cost + demand.cost };
      return index;
    });
    return { demands, indexes };
  }
}

function isRange(key: unknown): boolean {
  return typeof key === 'string' && key.includes('/') && bareAddress(key.split('/', 1)[0]) !== undefined;
}

function addressIn(key: unknown): IpKey | undefined {
  return bareAddress(key) === undefined ? undefined : new IpKey(key as string);
}
