import type { Customer } from '../protocol.js';

/** The customer whom support is looking at. */
export interface Subject {
  customer: Customer;
  /** Their key, if we know it. */
  key: string | undefined;
}

export function typedSubject(key: string): Subject {
  return { customer: { key }, key };
}

/** By the id even if the key is shown, because that key can be a subnet, which nobody can type. */
export function listedSubject(id: string, key: string | undefined): Subject {
  return { customer: { id }, key };
}

const LONGEST_NAME = 60;

/** For a sentence. */
export function nameOf({ key }: Subject): string {
  if (key === undefined) return 'this customer';
  const shortened = key.length > LONGEST_NAME ? `${key.slice(0, LONGEST_NAME)}…` : key;
  // The two marks keep a key's own direction of writing from turning the sentence around.
  return `“\u2068${shortened}\u2069”`;
}

/** For a list. The end of the id tells the hidden ones apart. */
export function labelOf({ customer, key }: Subject): string {
  return key ?? `Hidden (…${customer.id!.slice(-6)})`;
}
