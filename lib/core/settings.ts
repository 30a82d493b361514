import { inspect, types } from 'node:util';
import ms from 'ms';

/** A length of time with its unit: `'500ms'`, `'5 minutes'`, `'1d'`. */
export type Duration = string;

/** A duration, or `Infinity` to wait as long as it takes. */
export type MaxWait = Duration | number;

/** A number, or its digits as they come from the environment. */
export type Numeric = number | string;

const DECIMAL = /^[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** Reads options as people type them. Every error says which option is wrong, where it is, and how to fix it. */
export class Settings {
  readonly values: Readonly<Record<string, unknown>>;

  constructor(
    private readonly place: string,
    values: unknown,
  ) {
    if (typeof values !== 'object' || values === null || Array.isArray(values)) {
      throw new TypeError(`${place}: expected an object of options, but got ${show(values)}.`);
    }
    this.values = values as Record<string, unknown>;
  }

  names(): string[] {
    return Object.keys(this.values);
  }

  allowOnly(known: readonly string[]): this {
    const unknown = this.names().find((option) => !known.includes(option));
    if (unknown === undefined) return this;
    throw new TypeError(`${this.place}: "${unknown}" is not an option. Use one of: ${known.join(', ')}.`);
  }

  reject(option: string, advice: string): never {
    throw new TypeError(`${this.place}: "${option}" is ${show(this.values[option])}. ${advice}`);
  }

  get(option: string, fallback?: unknown): unknown {
    return this.values[option] === undefined ? fallback : this.values[option];
  }

  number(option: string, expected: string, accepts: (value: number) => boolean, fallback?: number): number {
    const digits = this.typed(option, fallback);
    const value = DECIMAL.test(digits) ? Number(digits.replaceAll('_', '')) : NaN;
    if (value > Number.MAX_SAFE_INTEGER) this.reject(option, 'Give a number below 2^53.');
    return accepts(value) ? value : this.reject(option, `Give ${expected}.`);
  }

  positive(option: string): number {
    return this.number(option, 'a number above 0, such as 100 or 2.5', (value) => value > 0);
  }

  /** A number of 0 or more, or Infinity. */
  unbounded(option: string, fallback?: number): number {
    if (/^infinity$/i.test(this.typed(option, fallback))) return Infinity;
    return this.number(option, 'a number of 0 or more, or Infinity', (value) => value >= 0, fallback);
  }

  has(option: string): boolean {
    return this.values[option] !== undefined;
  }

  /** In milliseconds, 0 included. */
  duration(option: string, fallback?: Duration): number {
    const text = this.typed(option, fallback);
    if (DECIMAL.test(text)) {
      this.reject(option, `A bare number has no unit: write '${text}s' for seconds or '${text}ms' for milliseconds.`);
    }
    if (/\d\s*M$/.test(text)) this.reject(option, "M could be minutes or months: write '1 minute' or '30 days'.");
    // A unit alone, as in `per: 'minute'`, means one of it. Some APIs write several, as in `6m0s`.
    const parts = /^([\d.]+(h|m|s|ms)){2,}$/.test(text)
      ? text.split(/(?<=[a-z])(?=\d)/)
      : [/\d/.test(text) ? text : `1 ${text || '?'}`];
    const value = parts.reduce((sum, part) => sum + ms(part as ms.StringValue), 0);
    if (value >= 0 && value < 1e13) return Number(value.toPrecision(15));
    return this.reject(option, "Give one number and a unit, such as '500ms', '5 minutes' or '30d'.");
  }

  /** One duration or several: an array, or text with commas, as it comes from the environment. */
  durations(option: string, fallback?: Duration): number[] {
    const given = this.get(option, fallback);
    const items = typeof given === 'string' ? given.replace(/,\s*$/, '').split(',') : [given].flat();
    const parts = items.map((item) => new Settings(this.place, { [option]: item ?? null }));
    return parts.map((part) => (items.length > 1 ? part.positiveDuration(option) : part.duration(option)));
  }

  /** A duration, or Infinity. */
  unboundedDuration(option: string, fallback?: Duration): number {
    return /^infinity$/i.test(this.typed(option)) ? Infinity : this.duration(option, fallback);
  }

  /** A duration, or the time from `now` until a `Date` or an HTTP date. */
  durationOrDate(option: string, now: number): number {
    const given = this.get(option);
    const isHttpDate = /^[a-z]{3,9}, .+ GMT$/i.test(this.typed(option));
    if (!types.isDate(given) && !isHttpDate) return this.duration(option);
    const time = new Date(given as Date | string).getTime();
    return Number.isNaN(time) ? this.reject(option, 'Give a valid date.') : Math.max(0, time - now);
  }

  positiveDuration(option: string, fallback?: Duration): number {
    return this.duration(option, fallback) || this.reject(option, "Give a duration above 0, such as '1s'.");
  }

  /** The first choice is the default. */
  /** @param callback An example, if the option also takes a function. */
  choice<const T extends string | boolean>(option: string, choices: readonly T[], callback?: string): T {
    const word = String(this.get(option, choices[0])).trim().toLowerCase();
    const typed = /^(1|yes|on)$/.test(word) ? 'true' : /^(0|no|off)$/.test(word) ? 'false' : word;
    const chosen = choices.find((choice) => String(choice) === typed);
    const orCallback = callback ? ` Or give a function: ${callback}` : '';
    return chosen ?? this.reject(option, `Use one of: ${choices.map(show).join(', ')}.${orCallback}`);
  }

  text(option: string, fallback?: string): string {
    const given = this.get(option, fallback);
    return (typeof given === 'string' && given.trim()) || this.reject(option, 'Give a string that is not empty.');
  }

  callback<T>(option: string, example: string = '(req, ctx) => ...'): T | undefined {
    const given = this.get(option);
    if (given === undefined || typeof given === 'function') return given as T | undefined;
    return this.reject(option, `Give a function: ${example}`);
  }

  /** The value as text. An object has none, or `[5]` would pass for 5. */
  typed(option: string, fallback?: unknown): string {
    const given = this.get(option, fallback);
    return typeof given === 'object' ? '' : String(given).trim();
  }
}

export function writeDuration(ms: number): Duration {
  const units = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 };
  const [unit, size] = Object.entries(units).find(([, length]) => ms % length === 0) ?? ['ms', 1];
  return `${ms / size}${unit}`;
}

function show(value: unknown): string {
  return inspect(value, { depth: -1, maxStringLength: 60 });
}
