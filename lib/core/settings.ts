import { inspect, types } from 'node:util';
import { parseDuration } from './duration.js';

/** A length of time with its unit: `'500ms'`, `'5 minutes'`, `'1d'`. */
export type Duration = string;

/** A duration, or `Infinity` to wait as long as it takes. */
export type MaxWait = Duration | number;

/** A number, or its digits as they come from the environment. */
export type Numeric = number | string;

/** Such as `5`, `-2.5`, `.5`, `1_000` or `1e6`. `Number` alone would also accept `0x10` and empty text. */
const DECIMAL = /^[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
/** Such as `Wed, 21 Oct 2026 07:28:00 GMT`. */
const HTTP_DATE = /^[a-z]{3,9}, .+ GMT$/i;
const ENDS_IN_CAPITAL_M = /\d\s*M$/;
const TRAILING_COMMA = /,\s*$/;
const WORDS_FOR_TRUE = ['1', 'yes', 'on'];
const WORDS_FOR_FALSE = ['0', 'no', 'off'];

/**
 * Reads options as people type them. Every error says which option is wrong, where it is, and how to fix it.
 * A method that reads an option uses its `fallback` if the option is undefined, and throws if the value is not valid.
 */
export class Settings {
  readonly values: Readonly<Record<string, unknown>>;

  /** @param place Where the options were given. Each message starts with it. */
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

  /** Whether the option was given, even as null. */
  has(option: string): boolean {
    return this.values[option] !== undefined;
  }

  /** Whether the option was given, and is not null. A plan is often a database row, where null means "not set". */
  hasValue(option: string): boolean {
    return this.has(option) && this.values[option] !== null;
  }

  isFunction(option: string): boolean {
    return typeof this.values[option] === 'function';
  }

  /** The value as it was given, unchecked. */
  get(option: string, fallback?: unknown): unknown {
    return this.has(option) ? this.values[option] : fallback;
  }

  /** The value as trimmed text, unchecked. An object gives empty text, or `[5]` would pass for 5. */
  typed(option: string, fallback?: unknown): string {
    const given = this.get(option, fallback);
    return typeof given === 'object' ? '' : String(given).trim();
  }

  /** Throws if there is any other option. */
  allowOnly(known: readonly string[]): this {
    const unknown = this.names().find((option) => !known.includes(option));
    if (unknown === undefined) return this;
    throw new TypeError(`${this.place}: "${unknown}" is not an option. Use one of: ${known.join(', ')}.`);
  }

  reject(option: string, advice: string): never {
    throw new TypeError(`${this.place}: "${option}" is ${show(this.values[option])}. ${advice}`);
  }

  /**
   * @param expected Says in words what `accepts` accepts, for the message.
   * @param accepts It gets NaN for a value that is not a number.
   */
  number(option: string, expected: string, accepts: (value: number) => boolean, fallback?: number): number {
    const digits = this.typed(option, fallback);
    const value = DECIMAL.test(digits) ? Number(digits.replaceAll('_', '')) : NaN;
    if (value > Number.MAX_SAFE_INTEGER) this.reject(option, 'Give a number below 2^53.');
    if (!accepts(value)) this.reject(option, `Give ${expected}.`);
    return value;
  }

  positive(option: string): number {
    return this.number(option, 'a number above 0, such as 100 or 2.5', (value) => value > 0);
  }

  /** A number of 0 or more, or Infinity. */
  unbounded(option: string, fallback?: number): number {
    if (this.isInfinity(option, fallback)) return Infinity;
    return this.number(option, 'a number of 0 or more, or Infinity', (value) => value >= 0, fallback);
  }

  /** In milliseconds, 0 included. */
  duration(option: string, fallback?: Duration): number {
    const text = this.typed(option, fallback);
    if (DECIMAL.test(text)) {
      this.reject(option, `A bare number has no unit: write '${text}s' for seconds or '${text}ms' for milliseconds.`);
    }
    if (ENDS_IN_CAPITAL_M.test(text)) {
      this.reject(option, "M could be minutes or months: write '1 minute' or '30 days'.");
    }
    return (
      parseDuration(text) ?? this.reject(option, "Give one number and a unit, such as '500ms', '5 minutes' or '30d'.")
    );
  }

  positiveDuration(option: string, fallback?: Duration): number {
    const durationMs = this.duration(option, fallback);
    if (durationMs === 0) this.reject(option, "Give a duration above 0, such as '1s'.");
    return durationMs;
  }

  /** A duration, or Infinity. */
  unboundedDuration(option: string, fallback?: Duration): number {
    return this.isInfinity(option) ? Infinity : this.duration(option, fallback);
  }

  /** One duration, or several above 0: an array, or text with commas, as it comes from the environment. */
  durations(option: string, fallback?: Duration): number[] {
    const given = this.get(option, fallback);
    const items = typeof given === 'string' ? given.replace(TRAILING_COMMA, '').split(',') : [given].flat();

    return items.map((item) => {
      // Each item is read alone, so that a message shows the one that is wrong.
      const alone = new Settings(this.place, { [option]: item ?? null });
      return items.length > 1 ? alone.positiveDuration(option) : alone.duration(option);
    });
  }

  /** A duration, or the time from `now` until a `Date` or an HTTP date. */
  durationOrDate(option: string, now: number): number {
    const given = this.get(option);
    const isDate = types.isDate(given) || HTTP_DATE.test(this.typed(option));
    if (!isDate) return this.duration(option);

    const time = new Date(given as Date | string).getTime();
    if (Number.isNaN(time)) this.reject(option, 'Give a valid date.');
    return Math.max(0, time - now);
  }

  /**
   * One of `choices`, in upper or lower case. The first choice is the default.
   * @param callbackExample For the message, if the option also takes a function.
   */
  choice<const T extends string | boolean>(option: string, choices: readonly T[], callbackExample?: string): T {
    const word = wordOf(this.get(option, choices[0]));
    const chosen = choices.find((choice) => String(choice) === word);
    if (chosen !== undefined) return chosen;

    const orCallback = callbackExample ? ` Or give a function: ${callbackExample}` : '';
    return this.reject(option, `Use one of: ${choices.map(show).join(', ')}.${orCallback}`);
  }

  /** A string that is not empty, trimmed. */
  text(option: string, fallback?: string): string {
    const given = this.get(option, fallback);
    const text = typeof given === 'string' ? given.trim() : '';
    if (text === '') this.reject(option, 'Give a string that is not empty.');
    return text;
  }

  /** A function, or undefined if the option was not given. */
  callback<T>(option: string, example: string = '(req, ctx) => ...'): T | undefined {
    if (this.has(option) && !this.isFunction(option)) this.reject(option, `Give a function: ${example}`);
    return this.get(option) as T | undefined;
  }

  private isInfinity(option: string, fallback?: number): boolean {
    return /^infinity$/i.test(this.typed(option, fallback));
  }
}

/** The value in lower case, with each way to write a boolean turned into `true` or `false`. */
function wordOf(value: unknown): string {
  const word = String(value).trim().toLowerCase();
  if (WORDS_FOR_TRUE.includes(word)) return 'true';
  if (WORDS_FOR_FALSE.includes(word)) return 'false';
  return word;
}

function show(value: unknown): string {
  return inspect(value, { depth: -1, maxStringLength: 60 });
}
