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
const TAG_LENGTH = 9;
/** Longer keys are always hashed, so that callers cannot choose how much memory they use. */
const LONGEST_PLAIN_KEY = 44;
const MAX_DIGESTS = 20_000;

/** Turns a key into the text that stands for the caller in ids. */
export class Callers {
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
    // In memory, all else starts with a brace, so a plain key cannot imitate it.
    return text.length <= LONGEST_PLAIN_KEY && text[0] !== '{' ? text : `{#${this.keys.of(text)}`;
  }
}

/** A fast path: callers come back, and finding a digest is faster than making it. */
class Digests {
  private readonly recent = new Map<string, string>();
  private misses = 0;

  constructor(private readonly letter: string) {}

  of(text: string): string {
    const known = this.recent.get(text);
    if (known !== undefined) return known;
    // UTF-8 would turn every lone surrogate into the same character.
    const digest = sha256(text.isWellFormed() ? this.letter + text : JSON.stringify(text), 16);
    // A full cache takes no newcomers for a while, or a flood of new keys would pay for it twice.
    if (++this.misses % (10 * MAX_DIGESTS) === 0) this.recent.clear();
    if (this.recent.size < MAX_DIGESTS && text.length <= LONGEST_PLAIN_KEY)
      this.recent.set(detached(text), detached(digest));
    return digest;
  }
}

/** A copy for keeping. A string that was cut from a request's body keeps the whole body alive. */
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

export function textOf(key: unknown): string | undefined {
  if (typeof key === 'string') return key;
  if (typeof key === 'bigint' || Number.isFinite(key)) return String(key);
  if (typeof key !== 'object' || key === null || Array.isArray(key)) return undefined;
  if (Buffer.isBuffer(key)) return key.toString('hex');
  // A parsed body can have no `toString`, or one that is data.
  const text: unknown = typeof key.toString === 'function' ? key.toString() : undefined;
  return typeof text === 'string' && !text.startsWith('[object ') ? text : undefined;
}
