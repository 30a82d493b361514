import { type Duration, type Numeric, Settings } from '../core/settings.js';

/** A number from here on is a Unix time, in the year 2001 or later. As a pause, it would be 31 years. */
const EARLIEST_UNIX_SECONDS = 1e9;
const EARLIEST_UNIX_MS = EARLIEST_UNIX_SECONDS * 1000;
const ISO_DATE = /^\d{4}-\d\d-\d\dT/;

/** What a provider says about its own limit. Each value may be the text of a header, or missing. */
export interface Observation {
  /** The tokens that are left. */
  remaining?: Numeric | null;
  /** How long to pause: a number of seconds, a duration such as `'6m0s'`, a date, or a Unix time. */
  retryAfter?: Numeric | Duration | Date | null;
}

/** The tokens that are left, or Infinity if it does not say. */
export function remainingIn(observation: Observation): number {
  return tryToRead(() => new Settings('observe', observation).unbounded('remaining')) ?? Infinity;
}

/** The pause that it asks for, or 0. */
export function blockMsIn(observation: Observation, now: number): number {
  const asNumber = tryToRead(() => new Settings('observe', observation).unbounded('retryAfter'));
  const retryAfter = asNumber === undefined ? dateIfIso(observation?.retryAfter) : pauseOrDate(asNumber);
  return tryToRead(() => new Settings('observe', { retryAfter }).durationOrDate('retryAfter', now)) ?? 0;
}

/** Headers such as `x-ratelimit-reset` give a Unix time, in seconds or in milliseconds. */
function pauseOrDate(number: number): Duration | Date {
  if (number < EARLIEST_UNIX_SECONDS) return `${number}s`;
  if (number < EARLIEST_UNIX_MS) return new Date(number * 1000);
  return new Date(number);
}

function dateIfIso(value: unknown): unknown {
  return typeof value === 'string' && ISO_DATE.test(value) ? new Date(value) : value;
}

/** The values come from another server, so one that makes no sense counts as missing. */
function tryToRead(read: () => number): number | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
