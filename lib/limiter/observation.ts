import { type Duration, type Numeric, Settings } from '../core/settings.js';

/** What a provider says about its own limit. Each value may be the text of a header, or missing. */
export interface Observation {
  /** The tokens that are left. */
  remaining?: Numeric | null;
  /** How long to pause: a number of seconds, a duration such as `'6m0s'`, or a date. */
  retryAfter?: Numeric | Duration | Date | null;
}

/** The tokens that are left, or Infinity if it does not say. */
export function remainingIn(observation: Observation): number {
  return readable(() => new Settings('observe', observation).unbounded('remaining')) ?? Infinity;
}

/** The pause that it asks for, or 0. */
export function blockMsIn(observation: Observation, now: number): number {
  const seconds = readable(() => new Settings('observe', observation).unbounded('retryAfter'));
  const pause = seconds === undefined ? observation : { retryAfter: `${seconds}s` };
  return readable(() => new Settings('observe', pause).durationOrDate('retryAfter', now)) ?? 0;
}

/** The values come from another server, so one that makes no sense counts as missing. */
function readable(read: () => number): number | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
