import { isIP } from 'node:net';
import { callerId, type CallerId, type LimitNumbers } from '../index.js';
import type { DashboardSettings } from './options.js';

/** A customer, as the service takes one and as the audit log is told. It has one of the two. */
export interface NamedCustomer {
  key?: string;
  id?: CallerId;
}

/** Reads the body of a call. The service checks the values, so this checks only their types. */
export class Input {
  private readonly fields: Record<string, unknown>;

  constructor(
    body: unknown,
    private readonly normalizeKey: DashboardSettings['normalizeKey'],
  ) {
    if (!isObject(body)) throw new TypeError("The request has no JSON object in it. Is the app's JSON parser on?");
    this.fields = body;
  }

  has(field: string): boolean {
    return this.fields[field] !== undefined;
  }

  text(field: string): string {
    const value = this.fields[field];
    if (typeof value !== 'string' || value === '') throw new TypeError(`"${field}" must be text that is not empty.`);
    return value;
  }

  optionalText(field: string): string | undefined {
    return this.has(field) ? this.text(field) : undefined;
  }

  date(field: string): Date {
    const value = this.fields[field];
    if (typeof value !== 'number') throw new TypeError(`"${field}" must be a time in milliseconds.`);
    return new Date(value);
  }

  customer(): NamedCustomer {
    return this.has('id') ? { id: callerId(this.text('id')) } : { key: this.key() };
  }

  /** It must be said, so that a missing key does not make a change for everyone. */
  isForEveryone(): boolean {
    return this.fields.everyone === true && !this.has('key') && !this.has('id');
  }

  numbers(): LimitNumbers {
    const { numbers } = this.fields;
    if (!isObject(numbers)) throw new TypeError('"numbers" must be an object, such as { "capacity": 100 }.');
    return numbers.capacity === 'Infinity' ? { ...numbers, capacity: Infinity } : numbers;
  }

  private key(): string {
    const typed = this.text('key');
    if (!this.normalizeKey || isIP(typed)) return typed;
    const key = this.normalizeKey(typed);
    // With no key, an override would be for everyone.
    if (typeof key !== 'string' || key === '')
      throw new TypeError(`The app's "normalizeKey" gave no key for that text.`);
    return key;
  }
}

export function keyOf({ key, id }: NamedCustomer): string | CallerId {
  return id ?? key!;
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
