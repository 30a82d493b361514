import { readScale, withOverride } from '../../config/numbers.js';
import type { ParsedLimit } from '../../config/parse-limit.js';
import { Settings } from '../../core/settings.js';
import type { LimitKind, LimitNumbers } from '../../kinds/index.js';
import type { StoredOverride } from '../../store/redis/override-storage.js';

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

export interface Override extends StoredOverride {
  readonly record: OverrideRecord;
  /** On Redis's clock. */
  readonly setAt: number;
}

export function createOverride(record: OverrideRecord, setAt: number, expiresAt: number): Override {
  return { record, setAt, expiresAt, json: JSON.stringify({ ...record, setAt }) };
}

/** Throws if it is damaged. */
export function parseOverride(stored: StoredOverride): Override {
  const { name, kind, keyDigest, numbers = {}, setAt = 0 } = JSON.parse(stored.json);
  return { ...stored, setAt, record: { name, kind, keyDigest, numbers } };
}

export function describeOverride({ record: { name, keyDigest, numbers }, expiresAt }: Override): RateLimitOverride {
  const typed = Object.entries(numbers).map(([option, text]) => [
    option,
    /^(capacity|rate|scale)$/.test(option) ? Number(text) : option === 'soft' ? text === 'true' : text,
  ]);
  const expiry = expiresAt < Infinity && { expiresAt: new Date(expiresAt) };
  return { name, ...Object.fromEntries(typed), ...(keyDigest && { keyDigest }), ...expiry };
}

/** Checks the numbers, and writes them in one clean form. */
export function toRecord(
  { kind, rule }: ParsedLimit,
  given: LimitNumbers,
  keyDigest: string | undefined,
): OverrideRecord {
  const varied = withOverride(kind, rule, given);
  const clean: Record<string, unknown> = { capacity: varied.capacity, soft: false, ...kind.describe(varied) };
  if (given.scale !== undefined) clean.scale = readScale(new Settings(rule.name, given));
  const numbers = Object.entries(clean).filter(([option]) => given[option as keyof LimitNumbers] != null);
  if (numbers.length === 0)
    throw new TypeError(`The override of rate limit "${rule.name}" has no numbers. Give a "capacity".`);
  return {
    name: rule.name,
    kind: kind.name,
    keyDigest,
    numbers: Object.fromEntries(numbers.map(([option, value]) => [option, String(value)])),
  };
}
