import { hash } from 'node:crypto';
import { clientOf } from './address.js';
import { IdIndex } from './id-index.js';
import { LONGEST_ID, packed } from './packed-id.js';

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
/** More state that belongs to a caller's limit. It is stored under the same id with a suffix. */
const SUFFIXES = { counted: ':c', departures: ':d', rejections: ':g', refunds: ':r', restored: ':s' };
/** Longer keys are always hashed, so that callers cannot choose how much memory they use. */
const LONGEST_PLAIN_KEY = LONGEST_ID - TAG_LENGTH - SUFFIXES.refunds.length;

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
  /** From a key and a tag to a place in `recentIds`. */
  private readonly recent = new IdIndex();
  private readonly recentIds: string[] = [];
  /** Since the cache was last emptied. */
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
      return this.recall(tag, 'a', address);
    }
    const text = textOf(key);
    if (!text) return undefined;
    // A key that starts with a brace could imitate an id of the other form.
    if (!this.hashed && text.length <= LONGEST_PLAIN_KEY && text[0] !== '{') return packed.join(text, tag);
    return this.recall(tag, 's', text);
  }

  private recall(tag: string, kind: KeyKind, text: string): string {
    if (text.length > LONGEST_PLAIN_KEY) return this.make(tag, kind, text);
    // No tag has a colon, so no other key can imitate an address.
    const asked = packed.join(text, kind === 'a' ? `${tag}:a` : tag);
    const row = this.recent.find(asked);
    if (row !== undefined) return this.recentIds[row];
    if (this.misses === 0) {
      this.recent.resize(MAX_RECENT, 0);
      this.recentIds.length = 0;
    }
    this.misses = (this.misses + 1) % MISSES_BEFORE_RENEWAL;
    const id = this.make(tag, kind, text);
    if (this.recentIds.length < MAX_RECENT) this.recent.add(this.recentIds.push(id) - 1, asked);
    return id;
  }

  private make(tag: string, kind: KeyKind, text: string): string {
    // Unlike `+`, `join` makes a string of its own, which is faster to read.
    return ['{', this.nameOf(kind, text), '}', tag].join('');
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

/** A copy for keeping. A string that was cut from a request's body keeps the whole body alive. */
export function detached(text: string): string {
  return [text.slice(0, 1), text.slice(1)].join('');
}

export function relatedId(id: string, purpose: keyof typeof SUFFIXES): string {
  // Packed from its parts, because a table may look it up next.
  return packed.join(id, SUFFIXES[purpose]);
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
