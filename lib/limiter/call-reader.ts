import { parseWithPlan } from '../config/define-limit.js';
import { withOverride } from '../config/numbers.js';
import type { ParsedLimit } from '../config/parse-limit.js';
import { bareAddress } from '../core/address.js';
import { CallerId } from '../core/caller-id.js';
import { type Id, isSameId, mainIdOf } from '../core/id.js';
import { IpKey, KEY_KINDS, type RateLimitKey } from '../core/key.js';
import { type Demand, isCost, peek, type Peek } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import type { AnyLimit } from '../kinds/index.js';
import type { Limiter } from './limiter.js';

/** Begins the service's error messages. */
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
  readonly limitWithPlan: ParsedLimit | undefined;
}

/** A list of entries as demands. Entries for one limit and key are added up in one demand. */
export interface MergedEntries {
  readonly demands: ServiceDemand[];
  /** For each entry, the index of the demand that it is in. */
  readonly demandIndexes: number[];
}

/** Checks the limits, keys and costs that the service is given, and turns them into ids and demands. */
export class CallReader {
  private readonly parsed = new WeakMap<AnyLimit, ParsedLimit>();

  constructor(private readonly limiter: Limiter) {}

  /** Finds a limit by its name, or parses it and tells the registry that it is in use. */
  resolve(given: LimitOrName): ParsedLimit {
    if (typeof given === 'string') return this.limiter.registry.find(PLACE, given);
    const known = this.parsed.get(given);
    if (known) return known;

    const limit = parseWithPlan(PLACE, given);
    this.limiter.registry.noteUsed(limit);
    // A limit that is not frozen may have other numbers next time.
    if (Object.isFrozen(given)) this.parsed.set(given, limit);
    return limit;
  }

  /** For a limit that the guard counts only by address, the text of an address is that address. */
  idOf(limit: ParsedLimit, key: unknown): Id {
    const { rule } = limit;
    const countsOnlyAddresses = this.limiter.registry.countsOnlyAddresses(limit);
    if (countsOnlyAddresses && isRange(key)) {
      throw new TypeError(
        `Rate limit "${rule.name}": give one address, not a range. An IPv6 address covers its subnet.`,
      );
    }

    const address = countsOnlyAddresses ? addressIn(key) : undefined;
    const id = this.limiter.idOf(rule, address ?? key);
    if (id === undefined && key instanceof CallerId) {
      throw new TypeError(
        `Rate limit "${rule.name}": this id is not from this store. In memory, an id lasts as long as its process.`,
      );
    }
    if (id === undefined) throw new TypeError(`Rate limit "${rule.name}": the key must be ${KEY_KINDS}.`);
    return id;
  }

  /** Every caller that the key can mean. A declared limit with a `key` can count an address as well as its text. */
  callersOf(limit: ParsedLimit, key: unknown): Id[] {
    const asGiven = this.idOf(limit, key);
    const address = this.limiter.registry.has(limit.rule.name) ? addressIn(key) : undefined;
    if (!address) return [asGiven];
    const asAddress = this.idOf(limit, address);
    return isSameId(asAddress, asGiven) ? [asGiven] : [asGiven, asAddress];
  }

  /** Whether this process knows every count that the limit keeps for a key. Under `perHandler`, it needs the handlers. */
  knowsCounts(limit: ParsedLimit): boolean {
    return !limit.perHandler || this.limiter.registry.usesOf(limit) !== undefined;
  }

  checkKnowsCounts(limit: ParsedLimit): void {
    if (this.knowsCounts(limit)) return;
    throw new TypeError(
      `Rate limit "${limit.rule.name}" has "perHandler", but no handler in this process has it, so we cannot find ` +
        'its counts. Make this call in a process that has the controllers.',
    );
  }

  /** Every count that the limit keeps for the key. Under `perHandler`, each handler has one, and so has the service. */
  countsOf(limit: ParsedLimit, key: unknown): Id[] {
    this.checkKnowsCounts(limit);
    const uses = this.limiter.registry.usesOf(limit);
    const counters = [...new Set([limit.rule.tag, ...(uses?.counters.keys() ?? [])])];
    return this.callersOf(limit, key).flatMap((id) => counters.map((counter) => ({ ...id, limit: counter })));
  }

  /** As `countsOf`, for a change to what is stored. A process that does not know the handlers looks in the store. */
  async findCountsOf(limit: ParsedLimit, key: unknown): Promise<Id[]> {
    if (this.knowsCounts(limit)) return this.countsOf(limit, key);

    const { engine } = this.limiter;
    await engine.open();
    const counts: Id[] = [];
    for (const id of this.callersOf(limit, key)) {
      const counters = new Set([id.limit]);
      for await (const page of engine.backend.directory.scan(id.limit, id.caller)) {
        for (const found of page) counters.add(mainIdOf(found).limit);
      }
      for (const counter of counters) counts.push({ ...id, limit: counter });
    }
    return counts;
  }

  /** An id that was made from its text has no key, though the store may have it. */
  lacksShownKey(limit: ParsedLimit, key: RateLimitKey): boolean {
    return key instanceof CallerId && key.key === undefined && this.limiter.registry.showsKeys(limit);
  }

  /** If the store has the key that an id lacks, this gives an id with it. */
  async withShownKey(limit: ParsedLimit, key: RateLimitKey): Promise<RateLimitKey> {
    if (!this.lacksShownKey(limit, key)) return key;

    const { engine } = this.limiter;
    const ids = this.callersOf(limit, key);
    await engine.open();
    // In an outage, we go on without the key.
    const texts = await engine.backend.directory.keysOf(ids).catch(() => []);
    return new CallerId(key.toString(), texts.find(Boolean));
  }

  /** The declared rule. With `enabled: false`, it admits everything. */
  ruleOf({ kind, rule }: ParsedLimit): Rule {
    return this.limiter.settings.enabled ? rule : withOverride(kind, rule, { capacity: Infinity });
  }

  /** Whether a caller's numbers come from a plan that only the guard can work out. */
  hasRequestPlan(limit: ParsedLimit): boolean {
    return this.limiter.settings.enabled && !limit.planByKey && this.limiter.registry.hasPlan(limit);
  }

  toDemand(given: LimitOrName, key: RateLimitKey, givenCost?: number, priority: number = 0): ServiceDemand {
    const limit = this.resolve(given);
    const cost = givenCost === undefined ? defaultCostOf(limit) : givenCost;
    if (!isCost(cost)) {
      throw new TypeError(`Rate limit "${limit.rule.name}": the cost must be a finite number, 0 or more.`);
    }

    const limitWithPlan = this.limiter.settings.enabled && limit.planByKey ? limit : undefined;
    return { rule: this.ruleOf(limit), id: this.idOf(limit, key), key, cost, priority, limitWithPlan };
  }

  /** @param method The service's method, for an error message. */
  toDemands(method: string, entries: readonly Consumption[], priority?: number): MergedEntries {
    if (!Array.isArray(entries) || entries.length > MAX_ENTRIES) {
      throw new TypeError(`${PLACE}: ${method} takes an array of at most ${MAX_ENTRIES} entries.`);
    }
    return merge(entries.map(({ limit, key, cost }: Consumption) => this.toDemand(limit, key, cost, priority)));
  }
}

/** A `cost` callback needs a request, so the service cannot use it. */
function defaultCostOf({ cost }: ParsedLimit): number {
  return typeof cost === 'number' ? cost : 1;
}

/** Asks for the limit's default cost. */
export function peekAtUsualCost(limit: ParsedLimit, rule: Rule, id: Id): Peek {
  const cost = defaultCostOf(limit);
  // A capacity under 1 still has room for something, so a cost of 1 is left to the operation's own default.
  return peek(rule, id, cost === 1 ? undefined : cost);
}

function merge(entries: ServiceDemand[]): MergedEntries {
  if (entries.length === 1) return { demands: entries, demandIndexes: [0] };

  const demands: ServiceDemand[] = [];
  const demandIndexes: number[] = [];
  for (const entry of entries) {
    const index = demands.findIndex(({ id }) => isSameId(id, entry.id));
    if (index < 0) {
      demandIndexes.push(demands.length);
      demands.push(entry);
    } else {
      demandIndexes.push(index);
      demands[index] = { ...demands[index], cost: demands[index].cost + entry.cost };
    }
  }
  return { demands, demandIndexes };
}

function isRange(key: unknown): boolean {
  if (typeof key !== 'string' || !key.includes('/')) return false;
  const beforeSlash = key.slice(0, key.indexOf('/'));
  return bareAddress(beforeSlash) !== undefined;
}

function addressIn(key: unknown): IpKey | undefined {
  return bareAddress(key) === undefined ? undefined : new IpKey(key as string);
}
