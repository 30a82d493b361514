// A key is what the app counts by, such as a user's id. callers.ts turns a key into the `caller` of an id.
import { hash } from 'node:crypto';

/** A client's address as a key. Made by `ipKey`. */
export class IpKey {
  constructor(readonly address: string | undefined) {}

  toString(): string {
    return this.address ?? 'unknown';
  }
}

/** Who is counted: a string, a number, a bigint, an id object with its own `toString`, `ipKey(address)`, or a `CallerId`. */
export type RateLimitKey = string | number | bigint | IpKey | { toString(): string };

/** Counts by address, as the guard does: no port or zone, mapped IPv4 as IPv4, IPv6 by subnet. Invalid ones are one client. */
export function ipKey(address: string | undefined): IpKey {
  return new IpKey(address);
}

/** For messages about a key that is not valid. */
export const KEY_KINDS =
  'a string that is not empty, a number, a bigint, an id with its own toString, or ipKey(address)';

const TAG_LENGTH = 9;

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
