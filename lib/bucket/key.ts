import { hash } from 'node:crypto';
import { clientOf } from './address.js';
import type { Rule } from './rule.js';

/** A client's address as a key. Made by `ipKey`. */
export class IpKey {
  constructor(readonly address: string | undefined) {}
}

/** Who is counted: a string, a number, a bigint, an id object with its own `toString`, or `ipKey(address)`. */
export type RateLimitKey = string | number | bigint | IpKey | { toString(): string };

/** Counts by address, as the guard does: no port or zone, mapped IPv4 as IPv4, IPv6 by subnet. */
export function ipKey(address: string | undefined): IpKey {
  return new IpKey(address);
}

export const KEY_KINDS =
  'a string that is not empty, a number, a bigint, an id with its own toString, or ipKey(address)';

/** Names buckets by a digest of their key, so that no caller's text reaches Redis or sets the size of a table. */
export class BucketIds {
  // Stacked limits, and floods, ask for one key many times in a row.
  private lastText = '';
  private lastKind = '';
  private lastDigest = '';
  private lastTag = '';
  private lastId = '';

  constructor(private readonly ipv6Subnet: number) {}

  /** Undefined if `key` is none of the allowed kinds. */
  of({ tag }: Rule, key: unknown): string | undefined {
    const kind = key instanceof IpKey ? 'a' : 's';
    const text = key instanceof IpKey ? clientOf(key.address, this.ipv6Subnet) : textOf(key);
    if (!text) return undefined;
    if (text !== this.lastText || kind !== this.lastKind) {
      // UTF-8 would turn every lone surrogate into the same character.
      this.lastDigest = sha256(text.isWellFormed() ? kind + text : JSON.stringify(text), 16);
      this.lastText = text;
      this.lastKind = kind;
    } else if (tag === this.lastTag) {
      return this.lastId;
    }
    this.lastTag = tag;
    // The braces make the caller the Cluster hash tag, so that all of one caller's buckets share a slot.
    // Unlike `+`, `join` makes a flat string, which a Map finds several times faster.
    return (this.lastId = ['{', this.lastDigest, '}', tag].join(''));
  }
}

/** With this length a key under the default prefix is 30 bytes, the most that Redis allocates 32 for. */
export function limitTag(identity: string): string {
  return sha256(JSON.stringify(identity), 9);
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
