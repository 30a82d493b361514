import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { Subject } from 'rxjs';
import { type ParsedLimit, withOverride } from '../config/parse-limit.js';
import { type Id, IdMap, parseId } from '../core/id.js';
import type { Rule } from '../core/rule.js';
import { kindNamed, type LimitKind, type LimitNumbers } from '../kinds/index.js';
import type { Backend } from '../store/backend.js';
import type { StoredOverride } from '../store/redis/override-storage.js';
import { Unreachable } from '../store/store.js';
import { logOnce } from './logger.js';

export const MAX_OVERRIDES = 10_000;

/** One entry of `RateLimitService.overrides()`. */
export interface RateLimitOverride extends LimitNumbers {
  /** The limit's name. */
  name: string;
  /** For one key: a digest that stands for it. The key itself is never sent to Redis. */
  keyDigest?: string;
  expiresAt?: Date;
}

/** What is stored as JSON. Numbers are text there, because JSON has no Infinity. */
export interface OverrideRecord {
  readonly name: string;
  readonly kind: LimitKind;
  readonly keyDigest?: string;
  readonly numbers: Readonly<Record<string, string>>;
}

interface Entry extends StoredOverride {
  readonly record: OverrideRecord;
  /** The last rule that it was applied to, and the result. */
  base?: Rule;
  result?: Rule;
}

/**
 * Every override in force, copied from Redis, so that a decision needs no call for it. An override's field is the
 * limit's tag, or for one key, the id.
 */
export class Overrides {
  private readonly entries = new Map<string, Entry>();
  /** Those for one key again, because to build a field's text for each decision is slow. */
  private readonly byId = new IdMap<Entry>();
  private readonly varied = new WeakMap<Rule, Map<string, Rule>>();
  private version = '';
  /** Redis has lost its overrides, and we have yet to write ours back. */
  private needsRestore = false;
  /** While we load, the changes that this process makes. The load may have missed them. */
  private changesWhileLoading: Map<string, Entry | undefined> | undefined;
  loading: Promise<void> | undefined;
  readonly changes = new Subject<void>();

  constructor(
    private readonly backend: Pick<Backend, 'now' | 'overrides'>,
    private readonly enabled: boolean,
  ) {}

  /** The rule with the limit's override applied, and then the key's. A related id comes with that done. */
  apply(rule: Rule, id: Id): Rule {
    if (this.entries.size === 0 || !this.enabled || id.limit !== rule.tag) return rule;
    return this.applyEntry(this.applyEntry(rule, this.entries.get(rule.tag)), this.byId.get(id));
  }

  async set(field: string, record: OverrideRecord, durationMs: number): Promise<void> {
    const now = this.backend.now();
    const entry = { expiresAt: now + durationMs, json: JSON.stringify(record), record };
    const fits = this.backend.overrides
      ? await this.backend.overrides.set(field, entry, MAX_OVERRIDES, now)
      : this.hasRoomFor(field);
    if (!fits) throw new RangeError(`There are ${MAX_OVERRIDES} overrides already. Clear some, or use a "plan".`);
    this.change(field, entry);
  }

  async clear(field: string): Promise<void> {
    await this.backend.overrides?.delete(field);
    this.change(field, undefined);
  }

  list(): RateLimitOverride[] {
    const now = this.backend.now();
    return [...this.entries.values()]
      .filter(({ expiresAt }) => expiresAt > now)
      .map(({ record: { name, keyDigest, numbers }, expiresAt }) => {
        const typed = Object.entries(numbers).map(([option, text]) => [
          option,
          /^(capacity|rate)$/.test(option) ? Number(text) : text,
        ]);
        const expiry = expiresAt < Infinity && { expiresAt: new Date(expiresAt) };
        return { name, ...Object.fromEntries(typed), ...(keyDigest && { keyDigest }), ...expiry };
      });
  }

  /** Redis reports this version. If we cannot load it now, the next report makes us try again. */
  follow(version: string, dataWasLost: boolean): void {
    this.needsRestore ||= dataWasLost && this.entries.size > 0;
    if (this.loading || (version === this.version && !this.needsRestore)) return;
    this.loading = this.load(version)
      .catch((error: Error) => {
        const message = `The overrides could not be read from Redis, so this process ignores changes to them: ${error.message}`;
        if (!(error instanceof Unreachable)) logOnce('error', this, 'load', message);
      })
      .finally(() => (this.loading = this.changesWhileLoading = undefined));
  }

  private async load(version: string): Promise<void> {
    const storage = this.backend.overrides!;
    const changes = (this.changesWhileLoading = new Map());
    // The first report on a connection comes just before the connection is put to use.
    await nextTurnOfTheLoop();
    if (this.needsRestore) {
      const now = this.backend.now();
      await Promise.all([...this.entries].map(([field, entry]) => storage.set(field, entry, MAX_OVERRIDES, now)));
    }
    const loaded = this.parse(version === '' && !this.needsRestore ? new Map() : await storage.load());
    for (const [field, entry] of changes) {
      if (entry) loaded.set(field, entry);
      else loaded.delete(field);
    }
    this.entries.clear();
    this.byId.clear();
    for (const [field, entry] of loaded) this.put(field, entry);
    [this.version, this.needsRestore] = [version, false];
    this.changes.next();
  }

  private parse(stored: Map<string, StoredOverride>): Map<string, Entry> {
    const entries = new Map<string, Entry>();
    for (const [field, override] of stored) {
      try {
        const { name, kind, keyDigest, numbers = {} } = JSON.parse(override.json) as OverrideRecord;
        entries.set(field, { ...override, record: { name, kind, keyDigest, numbers } });
      } catch (error) {
        logOnce('error', this, 'damaged', `An override in Redis is ignored: ${(error as Error).message}`);
      }
    }
    return entries;
  }

  private change(field: string, entry: Entry | undefined): void {
    this.put(field, entry);
    this.changesWhileLoading?.set(field, entry);
    // Whatever Redis reports next, even that it is empty, is news.
    this.version = 'changed here';
    this.changes.next();
  }

  private put(field: string, entry: Entry | undefined): void {
    const id = parseId(field);
    if (entry) this.entries.set(field, entry);
    else this.entries.delete(field);
    if (id && entry) this.byId.set(id, entry);
    else if (id) this.byId.delete(id);
  }

  private hasRoomFor(field: string): boolean {
    if (this.entries.size < MAX_OVERRIDES || this.entries.has(field)) return true;
    const now = this.backend.now();
    for (const [other, { expiresAt }] of this.entries) if (expiresAt <= now) this.put(other, undefined);
    return this.entries.size < MAX_OVERRIDES;
  }

  private applyEntry(rule: Rule, entry: Entry | undefined): Rule {
    if (!entry || (entry.expiresAt < Infinity && entry.expiresAt <= this.backend.now())) return rule;
    if (entry.base !== rule) [entry.base, entry.result] = [rule, this.sharedRule(rule, entry)];
    return entry.result!;
  }

  /** Overrides with equal numbers get one rule, which a batch then sends only once. */
  private sharedRule(base: Rule, entry: Entry): Rule {
    let rules = this.varied.get(base);
    if (!rules || rules.size > MAX_OVERRIDES) this.varied.set(base, (rules = new Map()));
    const numbers = JSON.stringify(entry.record.numbers);
    if (!rules.has(numbers)) rules.set(numbers, vary(base, entry));
    return rules.get(numbers)!;
  }
}

/** Checks the numbers, and writes them in one clean form. */
export function toRecord(
  { kind, rule }: ParsedLimit,
  given: LimitNumbers,
  keyDigest: string | undefined,
): OverrideRecord {
  const varied = withOverride(kind, rule, given);
  const clean = Object.entries({ capacity: varied.capacity, ...kind.describe(varied) });
  const numbers = clean.filter(([option]) => given[option as keyof LimitNumbers] != null);
  if (numbers.length === 0)
    throw new TypeError(`The override of rate limit "${rule.name}" has no numbers. Give a "capacity".`);
  return {
    name: rule.name,
    kind: kind.name,
    keyDigest,
    numbers: Object.fromEntries(numbers.map(([option, value]) => [option, String(value)])),
  };
}

function vary(rule: Rule, entry: Entry): Rule {
  try {
    return withOverride(kindNamed(entry.record.kind)!, rule, entry.record.numbers);
  } catch (error) {
    logOnce('error', entry, 'invalid', `An override in Redis is ignored: ${(error as Error).message}`);
    return rule;
  }
}
