// A key is what the app counts by, such as a user's id. This file turns a key into the `caller` of an id.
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

/** For messages about a key that is not valid. */
export const KEY_KINDS =
  'a string that is not empty, a number, a bigint, an id with its own toString, or ipKey(address)';

/** With these lengths, a Redis key under the default prefix is 30 bytes. That is the most that fits in 32 bytes there. */
const TAG_LENGTH = 9;
const DIGEST_LENGTH = 16;
/** Longer keys are always hashed, so that callers cannot choose how much memory they use. */
const LONGEST_PLAIN_KEY = 44;
const MAX_DIGESTS = 20_000;
const MISSES_BETWEEN_CLEARS = 10 * MAX_DIGESTS;

/** Turns a key into the text that stands for the caller in ids. */
export class Callers {
  // The two letters keep an address apart from a key that has the same text.
  private readonly addresses = new Digests('a');
  private readonly keys = new Digests('s');

  /** @param hashed Whether ids leave the process, and so must not show the key. */
  constructor(
    private readonly ipv6Subnet: number,
    private readonly hashed: boolean,
  ) {}

  /** Undefined if `key` is not a valid key. */
  of(key: unknown): string | undefined {
    if (key instanceof IpKey) {
      const client = clientOf(key.address, this.ipv6Subnet);
      return this.hashed ? this.addresses.of(client) : `{${client}`;
    }

    const text = textOf(key);
    if (!text) return undefined;
    if (this.hashed) return this.keys.of(text);

    // In memory, addresses and digests start with a brace. A key that starts with one is hashed, so it cannot imitate them.
    const canStayPlain = text.length <= LONGEST_PLAIN_KEY && text[0] !== '{';
    return canStayPlain ? text : `{#${this.keys.of(text)}`;
  }
}

/** Hashes keys, and keeps the recent digests. Callers come back, and finding a digest is faster than making it. */
class Digests {
  private readonly recent = new Map<string, string>();
  private misses = 0;

  constructor(private readonly letter: string) {}

  of(text: string): string {
    const known = this.recent.get(text);
    if (known !== undefined) return known;

    // UTF-8 would turn every lone surrogate into the same character. JSON keeps them apart.
    const input = text.isWellFormed() ? this.letter + text : JSON.stringify(text);
    const digest = sha256(input, DIGEST_LENGTH);
    this.remember(text, digest);
    return digest;
  }

  /** A full cache takes no new keys until it is next cleared. Else a flood of new keys would pay to fill it all the time. */
  private remember(text: string, digest: string): void {
    this.misses++;
    if (this.misses % MISSES_BETWEEN_CLEARS === 0) this.recent.clear();

    const hasRoom = this.recent.size < MAX_DIGESTS;
    if (hasRoom && text.length <= LONGEST_PLAIN_KEY) this.recent.set(detached(text), detached(digest));
  }
}

/**
 * A copy that is safe to keep for long. In V8, a string that was cut from a request's body keeps the whole body alive.
 * Joining two parts makes a new string.
 */
export function detached(text: string): string {
  return [text.slice(0, 1), text.slice(1)].join('');
}

/** Stands for a limit in ids. */
export function limitTag(identity: string): string {
  return sha256(JSON.stringify(identity), TAG_LENGTH);
}

export function sha256(text: string, length: number): string {
  return hash('sha256', text, 'base64url').slice(0, length);
}

/** A key as text. Undefined if it is not a valid key. */
export function textOf(key: unknown): string | undefined {
  if (typeof key === 'string') return key;
  if (typeof key === 'bigint' || Number.isFinite(key)) return String(key);
  if (typeof key !== 'object' || key === null || Array.isArray(key)) return undefined;
  if (Buffer.isBuffer(key)) return key.toString('hex');

  // An object from a parsed body may have no `toString`, or a field of that name.
  if (typeof key.toString !== 'function') return undefined;
  const text: unknown = key.toString();
  if (typeof text !== 'string') return undefined;

  // The default `toString` gives the same text for every object.
  return text.startsWith('[object ') ? undefined : text;
}
