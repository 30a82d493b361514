// An override in its three forms: as the app gives it, as it is stored, and as `overrides()` lists it.
import { readScale, withOverride } from '../../config/numbers.js';
import type { ParsedLimit } from '../../config/parse-limit.js';
import type { CallerId } from '../../core/caller-id.js';
import { sha256 } from '../../core/key.js';
import { Settings } from '../../core/settings.js';
import { KINDS, type KnownKind, type LimitKind, type LimitNumbers } from '../../kinds/index.js';
import type { OptionTypes } from '../../kinds/kind.js';
import type { StoredOverride } from '../../store/redis/override-storage.js';

const COMMON_OPTION_TYPES: OptionTypes = { capacity: 'number', scale: 'number' };
/** It has the options of all kinds, because another release may have stored an override of a kind that we do not know. */
const OPTION_TYPES: OptionTypes = Object.assign({}, COMMON_OPTION_TYPES, ...KINDS.map((kind) => kind.overridable));
const KEY_DIGEST_LENGTH = 16;

/** One entry of `RateLimitService.overrides()`. */
export interface RateLimitOverride extends LimitNumbers {
  /** The limit's name. */
  name: string;
  /** For one key: the caller. It works wherever a key does. */
  id?: CallerId;
  /** For one key: a digest that stands for the limit and the key. */
  keyDigest?: string;
  /** For one key, if the limit has `showKeys`. */
  key?: string;
  note?: string;
  setAt: Date;
  expiresAt?: Date;
}

/** What is stored as JSON. Numbers are text there, because JSON has no Infinity. */
export interface OverrideRecord {
  readonly name: string;
  readonly kind: LimitKind;
  readonly keyDigest?: string;
  readonly key?: string;
  readonly note?: string;
  /**
   * The text of an address can mean two callers: that address, and a key with that text. Each gets a record, and the
   * address's record has the other's `keyDigest` here. The two are listed and cleared as one.
   */
  readonly twinOf?: string;
  readonly numbers: Readonly<Record<string, string>>;
}

export interface Override extends StoredOverride {
  readonly record: OverrideRecord;
  /** On the store's clock. */
  readonly setAt: number;
}

/** @param audience The text of an id. */
export function keyDigestOf(audience: string): string {
  return sha256(audience, KEY_DIGEST_LENGTH);
}

export function createOverride(record: OverrideRecord, setAt: number, expiresAt: number): Override {
  return { record, setAt, expiresAt, json: JSON.stringify({ ...record, setAt }) };
}

/** Throws if it is damaged. */
export function parseOverride(stored: StoredOverride): Override {
  const { name, kind, keyDigest, key, note, twinOf, numbers = {}, setAt = 0 } = JSON.parse(stored.json);
  return { ...stored, setAt, record: { name, kind, keyDigest, key, note, twinOf, numbers } };
}

export function describeOverride({ record, setAt, expiresAt }: Override, id: CallerId | undefined): RateLimitOverride {
  const numbers = Object.entries(record.numbers).map(([option, text]) => [option, parseValue(option, text)]);
  const described: RateLimitOverride = { name: record.name, ...Object.fromEntries(numbers), setAt: new Date(setAt) };
  if (id) described.id = id;
  if (record.keyDigest) described.keyDigest = record.keyDigest;
  if (record.key) described.key = record.key;
  if (record.note) described.note = record.note;
  if (expiresAt < Infinity) described.expiresAt = new Date(expiresAt);
  return described;
}

/** Whether `listed` is from `describeOverride` for this override. It may have been through JSON since. */
export function isDescribedBy({ record, setAt, expiresAt }: Override, listed: RateLimitOverride): boolean {
  const isSameOwner = record.name === listed.name && record.keyDigest === (listed.keyDigest ?? undefined);
  const isTemporary = expiresAt < Infinity;
  return isSameOwner && isTemporary === Boolean(listed.expiresAt) && setAt === new Date(listed.setAt).getTime();
}

export function haveSameTerms(first: Override, second: Override): boolean {
  const termsOf = ({ record, expiresAt }: Override): string =>
    JSON.stringify([record.numbers, record.note, Math.ceil(expiresAt)]);
  return termsOf(first) === termsOf(second);
}

function parseValue(option: string, text: string): number | boolean | string {
  const type = OPTION_TYPES[option];
  if (type === 'number') return Number(text);
  if (type === 'boolean') return text === 'true';
  return text;
}

/** `describe` may leave out a boolean that is false, but an override that turns one off must store that. */
function falseBooleansOf({ overridable }: KnownKind): Record<string, boolean> {
  const booleans = Object.keys(overridable).filter((option) => overridable[option] === 'boolean');
  return Object.fromEntries(booleans.map((option) => [option, false]));
}

/** Checks the numbers, and writes them in one clean form. */
export function toRecord({ kind, rule }: ParsedLimit, given: LimitNumbers): OverrideRecord {
  const varied = withOverride(kind, rule, given);
  const clean: Record<string, unknown> = {
    capacity: varied.capacity,
    ...falseBooleansOf(kind),
    ...kind.describe(varied),
  };
  if (given.scale !== undefined) clean.scale = readScale(new Settings(rule.name, given));

  const numbers: Record<string, string> = {};
  for (const [option, value] of Object.entries(clean)) {
    const wasGiven = given[option as keyof LimitNumbers] != null;
    if (wasGiven) numbers[option] = String(value);
  }
  if (Object.keys(numbers).length === 0) {
    throw new TypeError(`The override of rate limit "${rule.name}" has no numbers. Give a "capacity".`);
  }
  return { name: rule.name, kind: kind.name, numbers };
}
