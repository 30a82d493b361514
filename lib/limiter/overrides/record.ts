// An override in its three forms: as the app gives it, as it is stored, and as `overrides()` lists it.
import { readScale, withOverride } from '../../config/numbers.js';
import type { ParsedLimit } from '../../config/parse-limit.js';
import { Settings } from '../../core/settings.js';
import type { LimitKind, LimitNumbers } from '../../kinds/index.js';
import type { StoredOverride } from '../../store/redis/override-storage.js';

const NUMERIC_OPTIONS = ['capacity', 'rate', 'scale'];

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

export function describeOverride({ record, expiresAt }: Override): RateLimitOverride {
  const numbers = Object.entries(record.numbers).map(([option, text]) => [option, parseValue(option, text)]);
  const described: RateLimitOverride = { name: record.name, ...Object.fromEntries(numbers) };
  if (record.keyDigest) described.keyDigest = record.keyDigest;
  if (expiresAt < Infinity) described.expiresAt = new Date(expiresAt);
  return described;
}

function parseValue(option: string, text: string): number | boolean | string {
  if (NUMERIC_OPTIONS.includes(option)) return Number(text);
  if (option === 'soft') return text === 'true';
  return text;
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

  const numbers: Record<string, string> = {};
  for (const [option, value] of Object.entries(clean)) {
    const wasGiven = given[option as keyof LimitNumbers] != null;
    if (wasGiven) numbers[option] = String(value);
  }
  if (Object.keys(numbers).length === 0) {
    throw new TypeError(`The override of rate limit "${rule.name}" has no numbers. Give a "capacity".`);
  }
  return { name: rule.name, kind: kind.name, keyDigest, numbers };
}
