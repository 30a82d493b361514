import { hash } from 'node:crypto';
import { clientOf } from './address.js';
import { packed } from './packed-id.js';

/** A client's address as a key. Made by `ipKey`. */
export class IpKey {
  constructor(readonly address: string | undefined) {}

  toString(): string {
    return this.address ?? 'unknown';
  }
}

/** Who is counted: a string, a number, a bigint, an id object with its own `toString`, or `ipKey(address)`. */
export type RateLimitKey = string | number | bigint | IpKey | { toString(): string };

/** Counts by address, as the guard does: no port or zone, mapped IPv4 as IPv4, IPv6 by subnet. */
export function ipKey(address: string | undefined): IpKey {
  return new IpKey(address);
}

export const KEY_KINDS =
  'a string that is not empty, a number, a bigint, an id with its own toString, or ipKey(address)';

/** With this length a key under the default prefix is 30 bytes, the most that Redis allocates 32 for. */
const TAG_LENGTH = 9;
/** Longer keys are always hashed, so that callers cannot choose how much memory they use. */
const LONGEST_PLAIN_KEY = 48;

/** Callers come back, and finding their id is faster than making it. */
const MAX_RECENT = 20_000;
/** A full cache takes no newcomers, or a flood of new keys would pay for it twice. It starts anew after this many. */
const MISSES_BEFORE_RENEWAL = 10 * MAX_RECENT;

/** For an address, and for any other key. */
type KeyKind = 'a' | 's';

/**
 * Makes ids of the form `{caller}tag`. The braces are a Cluster hash tag, so one caller's ids share a slot.
 * In memory, most ids are only the key and the tag.
 */
export class Ids {
  /** By the limit's tag, and then by the key's text. */
  private readonly recent = new Map<string, Record<KeyKind, Map<string, string>>>();
  private misses = 0;
  /** Stacked limits ask for one caller several times in a row. */
  private last = { kind: '', text: '', name: '' };

  /** @param hashed Whether ids leave the process, and so must not show the key. */
  constructor(
    private readonly ipv6Subnet: number,
    private readonly hashed: boolean,
  ) {}

  /** Undefined if `key` is not a valid key. */
  of(tag: string, key: unknown): string | undefined {
    if (key instanceof IpKey) {
      const address = (typeof key.address === 'string' && key.address) || 'unknown';
      return this.recent.get(tag)?.a.get(address) ?? this.add(tag, 'a', address);
    }
    const text = textOf(key);
    if (!text) return undefined;
    // A key that starts with a brace could imitate an id of the other form.
    if (!this.hashed && text.length <= LONGEST_PLAIN_KEY && text[0] !== '{') return packed.join(text, tag);
    return this.recent.get(tag)?.s.get(text) ?? this.add(tag, 's', text);
  }

  private add(tag: string, kind: KeyKind, text: string): string {
    const id = flat('{', this.nameOf(kind, text), '}', tag);
    if (text.length > LONGEST_PLAIN_KEY) return id;
    if (++this.misses <= MAX_RECENT) {
      if (!this.recent.has(tag)) this.recent.set(tag, { a: new Map(), s: new Map() });
      this.recent.get(tag)![kind].set(detached(text), id);
    } else if (this.misses > MISSES_BEFORE_RENEWAL) {
      this.recent.clear();
      this.misses = 0;
    }
    return id;
  }

  private nameOf(kind: KeyKind, text: string): string {
    if (text !== this.last.text || kind !== this.last.kind) {
      const name = this.makeName(kind, kind === 'a' ? clientOf(text, this.ipv6Subnet) : text);
      this.last = { kind, text, name };
    }
    return this.last.name;
  }

  private makeName(kind: KeyKind, text: string): string {
    // A digest has no space, so it never equals a plain key.
    if (!this.hashed && text.length <= LONGEST_PLAIN_KEY) return `${kind} ${text}`;
    // UTF-8 would turn every lone surrogate into the same character.
    return sha256(text.isWellFormed() ? kind + text : JSON.stringify(text), 16);
  }
}

/** Unlike `+`, `join` makes a string of its own, which a Map finds faster. */
function flat(...parts: string[]): string {
  return parts.join('');
}

/** A copy for keeping. A string that was cut from a request's body keeps the whole body alive. */
export function detached(text: string): string {
  return flat(text.slice(0, 1), text.slice(1));
}

/** More state that belongs to a caller's limit. It is stored under the same id with a suffix. */
const SUFFIXES = { departures: ':d', rejections: ':g', refunds: ':r', restored: ':s' };

export function relatedId(id: string, purpose: keyof typeof SUFFIXES): string {
  return id + SUFFIXES[purpose];
}

/** Stands for a limit in ids. */
export function limitTag(identity: string): string {
  return sha256(JSON.stringify(identity), TAG_LENGTH);
}

export function sha256(text: string, length: number): string {
  return hash('sha256', text, 'base64url').slice(0, length);
}

function textOf(key: unknown): string | undefined {
  if (typeof key === 'string') return key;
  if (typeof key === 'bigint' || Number.isFinite(key)) return String(key);
  if (typeof key !== 'object' || key === null || Array.isArray(key)) return undefined;
  if (Buffer.isBuffer(key)) return key.toString('hex');
  // A parsed body can have no `toString`, or one that is data.
  const text: unknown = typeof key.toString === 'function' ? key.toString() : undefined;
  return typeof text === 'string' && !text.startsWith('[object ') ? text : undefined;
}
