import type { ParsedLimit } from '../config/parse-limit.js';
import type { LimitKind } from '../kinds/index.js';
import { GuardOrder, type OrderOfLimit } from './guard-order.js';

const MAX_USED = 1000;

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
  dryRun: boolean;
  /** Where it is declared: `'RateLimitModule'`, a class, or `Class.method`. */
  places: string[];
}

interface Entry {
  readonly limit: ParsedLimit;
  readonly places: Set<string>;
}

/** How the guard and the middleware use one limit. */
export interface Uses {
  readonly order: GuardOrder;
  /** Stands for each of its counts in ids. Under `perHandler`, there are several. */
  readonly counters: Set<string>;
  /** Whether it has a `key` anywhere. If not, it counts only addresses. */
  hasKey: boolean;
}

/** The limits that the app declares. One name is one count, so it can have only one set of numbers. */
export class LimitRegistry {
  private readonly byName = new Map<string, Entry[]>();
  private readonly usesByTag = new Map<string, Uses>();
  /** The limits that the service has been given, by name. The app need not have declared them. */
  private readonly used = new Map<string, ParsedLimit>();

  /** Adds the limits of one module option, class or method. */
  register(place: string, limits: readonly ParsedLimit[]): void {
    limits.forEach((limit, i) => {
      const { name, tag, dryRun } = limit.rule;
      if (limits.findIndex(({ rule }) => rule.tag === tag) < i) {
        throw new TypeError(`${limit.place}: the "name" ${name} is here twice. Give each its own.`);
      }
      const entries = this.byName.get(name) ?? [];
      const isSame = ({ limit: other }: Entry): boolean =>
        other.rule.tag === tag || (other.named && limit.named && other.rule.dryRun === dryRun);
      const entry = entries.find(isSame);
      if (entry) checkSameNumbers(limit, entry.limit);
      if (entry) entry.places.add(place);
      else this.byName.set(name, [...entries, { limit, places: new Set([place]) }]);
    });
  }

  /** Notes that a handler or the middleware has the limit. */
  bind({ rule, key }: ParsedLimit, counter: string): GuardOrder {
    const uses = this.usesByTag.get(rule.tag) ?? { order: new GuardOrder(), counters: new Set(), hasKey: false };
    uses.counters.add(counter);
    uses.hasKey ||= key !== undefined;
    this.usesByTag.set(rule.tag, uses);
    return uses.order;
  }

  /** Undefined if only the service uses the limit. */
  usesOf({ rule }: ParsedLimit): Uses | undefined {
    return this.usesByTag.get(rule.tag);
  }

  noteUsed(limit: ParsedLimit): void {
    // An app may make up names as it runs.
    if (this.used.size >= MAX_USED) this.used.delete(this.used.keys().next().value!);
    this.used.set(limit.rule.name, limit);
  }

  /** The limit behind a decision with this name. */
  lastUsed(name: string): ParsedLimit | undefined {
    return this.used.get(name) ?? this.byName.get(name)?.[0].limit;
  }

  has(name: string): boolean {
    return this.byName.has(name);
  }

  /** The first declaration with this name. An enforced limit comes before a dry run. */
  find(place: string, name: string): ParsedLimit {
    const entries = this.byName.get(name) ?? this.byName.get(name.trim());
    if (!entries) throw new TypeError(`${place}: no limit is named "${name}". ${this.suggest(name)}`);
    if (entries.length === 1) return entries[0].limit;
    const enforced = entries.filter(({ limit }) => !limit.rule.dryRun);
    if (enforced.length === 1) return enforced[0].limit;
    const places = entries.map(({ limit }) => limit.place).join('; ');
    throw new TypeError(`${place}: several limits are named "${name}" (${places}). Give each a "name" of its own.`);
  }

  list(): DeclaredLimit[] {
    return [...this.byName.values()].flat().map(({ limit: { kind, rule }, places }) => ({
      name: rule.name,
      kind: kind.name,
      capacity: rule.capacity,
      ...kind.describe(rule),
      dryRun: rule.dryRun,
      ...this.usesByTag.get(rule.tag)?.order.describe(),
      places: [...places],
    }));
  }

  private suggest(name: string): string {
    const nearest = [...this.byName.keys()].sort((a, b) => likeness(b, name) - likeness(a, name)).slice(0, 5);
    if (nearest.length === 0) return 'The app declares no limits. Add it to "definitions" in RateLimitModule.';
    return `The nearest names are: ${nearest.join(', ')}.`;
  }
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
function likeness(a: string, b: string): number {
  const pairsOf = (text: string): string[] =>
    [...` ${text}`.toLowerCase()].map((letter, i, all) => letter + (all[i + 1] ?? ' '));
  const [first, second] = [pairsOf(a), pairsOf(b)];
  return first.filter((pair) => second.includes(pair)).length / (first.length + second.length);
}
