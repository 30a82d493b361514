import { hash } from 'node:crypto';
import { clientOf } from './address.js';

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
export const TAG_LENGTH = 9;
/** Longer keys are always hashed, so that callers cannot choose how much memory they use. */
const LONGEST_PLAIN_KEY = 48;

/** Makes ids of the form `{caller}tag`. The braces are a Cluster hash tag, so one caller's ids share a slot. */
export class Ids {
  // Stacked limits, and floods, ask for one key many times in a row.
  private lastText = '';
  private lastKind = '';
  private lastCaller = '';
  private lastTag = '';
  private lastId = '';

  /** @param hashed Whether ids leave the process, and so must not show the key. */
  constructor(
    private readonly ipv6Subnet: number,
    private readonly hashed: boolean,
  ) {}

  /** Undefined if `key` is not a valid key. */
  of(tag: string, key: unknown): string | undefined {
    const kind = key instanceof IpKey ? 'a' : 's';
    const text = key instanceof IpKey ? clientOf(key.address, this.ipv6Subnet) : textOf(key);
    if (!text) return undefined;
    if (text !== this.lastText || kind !== this.lastKind) {
      this.lastCaller = this.callerOf(kind, text);
      this.lastText = text;
      this.lastKind = kind;
    } else if (tag === this.lastTag) {
      return this.lastId;
    }
    this.lastTag = tag;
    // Unlike `+`, `join` makes a flat string. A Map finds it faster, and it keeps no larger string alive.
    return (this.lastId = ['{', this.lastCaller, '}', tag].join(''));
  }

  private callerOf(kind: string, text: string): string {
    // A digest has no space, so it never equals a plain key.
    if (!this.hashed && text.length <= LONGEST_PLAIN_KEY) return `${kind} ${text}`;
    // UTF-8 would turn every lone surrogate into the same character.
    return sha256(text.isWellFormed() ? kind + text : JSON.stringify(text), 16);
  }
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

function sha256(text: string, length: number): string {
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
