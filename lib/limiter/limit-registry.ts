import { hasPlan, type ParsedLimit } from '../config/parse-limit.js';
import type { LimitKind } from '../kinds/index.js';
import { GuardOrder, type OrderOfLimit } from './guard-order.js';

/** An app may make up names as it runs, so we remember only so many of them. */
const MAX_USED_NAMES = 1000;
const SUGGESTED_NAMES = 5;

/** One entry of `RateLimitService.limits()`. It has an `order` if some handler or the middleware has the limit. */
export interface DeclaredLimit extends Partial<OrderOfLimit> {
  name: string;
  kind: LimitKind;
  capacity: number;
  rate?: number;
  per?: string;
  timeZone?: string;
  anchor?: string;
  soft?: boolean;
  /** Left out if the limit is exact everywhere. */
  tolerance?: number;
  /** The most that any place charges for a request, or Infinity if a callback decides. Left out if that is 1. */
  largestCost?: number;
  dryRun: boolean;
  showKeys: boolean;
  perHandler: boolean;
  /** Whether it has `plan` or `planByKey`, so that a caller's numbers may differ from these. */
  hasPlan: boolean;
  /** It is `'address'` if the guard uses it, and nowhere with a `key`. */
  countsBy: 'address' | 'key';
  /** Where it is declared: `'RateLimitModule'`, a class, or `Class.method`. */
  places: string[];
}

/** One limit, and all the places that declare it. */
interface Entry {
  readonly limit: ParsedLimit;
  readonly places: Set<string>;
  /** They have the same numbers, but may differ in all else. The first is `limit`. */
  readonly declarations: Set<ParsedLimit>;
}

/** How the guard and the middleware use one limit. */
export interface Uses {
  readonly order: GuardOrder;
  /** The tags that its counts have in ids. Under `perHandler`, each handler has its own, and its name is here. */
  readonly counters: Map<string, string | undefined>;
  /** Whether it has a `key` anywhere. If not, it counts only addresses. */
  hasKey: boolean;
}

/** The limits that the app declares. One name is one count, so it can have only one set of numbers. */
export class LimitRegistry {
  /** Several limits can have one name: a dry run beside the enforced limit, or limits that we have named. */
  private readonly byName = new Map<string, Entry[]>();
  private readonly usesByTag = new Map<string, Uses>();
  /** The limits that the service has been given, by name. The app need not have declared them. */
  private readonly used = new Map<string, ParsedLimit>();

  /** Adds the limits of one module option, class or method. */
  register(place: string, limits: readonly ParsedLimit[]): void {
    const tags = new Set<string>();
    for (const limit of limits) {
      const { name, tag } = limit.rule;
      if (tags.has(tag)) throw new TypeError(`${limit.place}: the "name" ${name} is here twice. Give each its own.`);
      tags.add(tag);
      this.add(place, limit);
    }
  }

  /** Notes that a handler or the middleware has the limit. */
  bind({ rule, key, perHandler }: ParsedLimit, counter: string, handlerName?: string): GuardOrder {
    const uses = this.usesByTag.get(rule.tag) ?? { order: new GuardOrder(), counters: new Map(), hasKey: false };
    uses.counters.set(counter, perHandler ? handlerName : undefined);
    uses.hasKey ||= key !== undefined;
    this.usesByTag.set(rule.tag, uses);
    return uses.order;
  }

  /** Undefined if only the service uses the limit. */
  usesOf({ rule }: ParsedLimit): Uses | undefined {
    return this.usesByTag.get(rule.tag);
  }

  countsOnlyAddresses(limit: ParsedLimit): boolean {
    return !limit.key && this.usesOf(limit)?.hasKey === false;
  }

  /** Whether any place gives it a `plan` or a `planByKey`. */
  hasPlan(limit: ParsedLimit): boolean {
    return this.declarationsOf(limit).some(hasPlan);
  }

  /** Whether any place gives it `showKeys`. */
  showsKeys(limit: ParsedLimit): boolean {
    return this.declarationsOf(limit).some(({ rule }) => rule.showKeys);
  }

  noteUsed(limit: ParsedLimit): void {
    this.used.set(limit.rule.name, limit);
    if (this.used.size <= MAX_USED_NAMES) return;
    const [oldestName] = this.used.keys();
    this.used.delete(oldestName);
  }

  /** The limit behind a decision with this name. */
  lastUsed(name: string): ParsedLimit | undefined {
    return this.used.get(name) ?? this.byName.get(name)?.[0].limit;
  }

  has(name: string): boolean {
    return this.byName.has(name);
  }

  /** The limit with this name. An enforced limit comes before a dry run. `place` begins an error's message. */
  find(place: string, name: string): ParsedLimit {
    const entries = this.byName.get(name) ?? this.byName.get(name.trim());
    if (!entries) throw new TypeError(`${place}: no limit is named "${name}". ${this.suggest(name)}`);
    if (entries.length === 1) return entries[0].limit;

    const enforced = entries.filter(({ limit }) => !limit.rule.dryRun);
    if (enforced.length === 1) return enforced[0].limit;
    const places = entries.map(({ limit }) => limit.place).join('; ');
    throw new TypeError(`${place}: several limits are named "${name}" (${places}). Give each a "name" of its own.`);
  }

  all(): ParsedLimit[] {
    return [...this.byName.values()].flat().map(({ limit }) => limit);
  }

  list(): DeclaredLimit[] {
    return [...this.byName.values()].flat().map((entry) => this.describe(entry));
  }

  private describe({ limit, places }: Entry): DeclaredLimit {
    const { kind, rule } = limit;
    const tolerance = Math.max(...this.declarationsOf(limit).map((each) => each.rule.tolerance));
    const largestCost = Math.max(...this.declarationsOf(limit).map(largestCostOf));
    return {
      name: rule.name,
      kind: kind.name,
      capacity: rule.capacity,
      ...kind.describe(rule),
      ...(tolerance > 0 && { tolerance }),
      ...(largestCost !== 1 && { largestCost }),
      dryRun: rule.dryRun,
      showKeys: this.showsKeys(limit),
      perHandler: this.declarationsOf(limit).some(({ perHandler }) => perHandler),
      hasPlan: this.hasPlan(limit),
      countsBy: this.countsOnlyAddresses(limit) ? 'address' : 'key',
      ...this.usesByTag.get(rule.tag)?.order.describe(),
      places: [...places],
    };
  }

  private declarationsOf(limit: ParsedLimit): ParsedLimit[] {
    const entry = this.byName.get(limit.rule.name)?.find((each) => each.limit.rule.tag === limit.rule.tag);
    return [limit, ...(entry?.declarations ?? [])];
  }

  private add(place: string, limit: ParsedLimit): void {
    const entries = this.byName.get(limit.rule.name) ?? [];
    const known = entries.find((entry) => isSameLimit(entry.limit, limit));
    if (known) {
      checkSameNumbers(limit, known.limit);
      known.places.add(place);
      known.declarations.add(limit);
    } else {
      this.byName.set(limit.rule.name, [
        ...entries,
        { limit, places: new Set([place]), declarations: new Set([limit]) },
      ]);
    }
  }

  private suggest(name: string): string {
    const names = [...this.byName.keys()];
    if (names.length === 0) return 'The app declares no limits. Add it to "definitions" in RateLimitModule.';
    names.sort((first, second) => likeness(second, name) - likeness(first, name));
    return `The nearest names are: ${names.slice(0, SUGGESTED_NAMES).join(', ')}.`;
  }
}

function largestCostOf({ cost }: ParsedLimit): number {
  return typeof cost === 'number' ? cost : Infinity;
}

/** For two limits with the same name. If the app has given both that name, it means one limit, whatever their tags. */
function isSameLimit(first: ParsedLimit, second: ParsedLimit): boolean {
  if (first.rule.tag === second.rule.tag) return true;
  return first.named && second.named && first.rule.dryRun === second.rule.dryRun;
}

function checkSameNumbers(limit: ParsedLimit, other: ParsedLimit): void {
  if (summaryOf(limit) === summaryOf(other)) return;
  throw new TypeError(
    `${limit.place}: the "name" ${limit.rule.name} is ${summaryOf(limit)} here, but ${summaryOf(other)} in ${other.place}. ` +
      'Give each its own name, or declare the limit once and use it in both places.',
  );
}

/** Equal for equal numbers, however they are written. */
function summaryOf({ kind, rule }: ParsedLimit): string {
  return [`a ${kind.title} of capacity ${rule.capacity}`, ...kind.summarize(rule)].join(' and ');
}

/** The share of pairs of letters that two names have in common. */
function likeness(first: string, second: string): number {
  const pairsOfFirst = letterPairs(first);
  const pairsOfSecond = letterPairs(second);
  const common = pairsOfFirst.filter((pair) => pairsOfSecond.includes(pair));
  return common.length / (pairsOfFirst.length + pairsOfSecond.length);
}

/** With a space at each end, so that the first and the last letter count as much as the others. */
function letterPairs(name: string): string[] {
  const letters = [...` ${name} `.toLowerCase()];
  return letters.slice(0, -1).map((letter, i) => letter + letters[i + 1]);
}
