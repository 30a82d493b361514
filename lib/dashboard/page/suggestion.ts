// What the form for one customer starts with. If it is saved as it is, it doubles what they are allowed now.
import type { Finding, Override } from '../protocol.js';

/** A number is left out if it comes from a plan that we cannot see. A guess could lower a paying customer's limit. */
export interface Suggestion {
  mode: 'numbers' | 'percent';
  percent: number;
  capacity?: number;
  rate?: number;
  per?: string;
}

const FACTOR = 2;

export function suggestionFor(finding: Finding): Suggestion {
  const { limit, overrides, soft } = finding;
  const replaced = overrides.find(isTheirTemporaryOne);
  const lostScale = (!soft && replaced?.scale) || 1;
  const capacity = unscaledCapacity(finding);
  const rate = overrides.find((each) => each.rate !== undefined)?.rate ?? (limit.hasPlan ? undefined : limit.rate);
  const raise = (value: number | undefined): number | undefined => value && rounded(value * lostScale * FACTOR);

  // A percentage raises any plan. But it leaves a soft quota and a limit of 0 as they are.
  const losesNumbers = replaced !== undefined && replaced.scale === undefined;
  const percentWorks = !soft && finding.capacity !== 0 && !losesNumbers;
  return {
    mode: limit.hasPlan && percentWorks ? 'percent' : 'numbers',
    percent: rounded(100 * lostScale * FACTOR),
    capacity: raise(capacity),
    rate: raise(rate),
    per: overrides.find(({ per }) => per !== undefined)?.per ?? limit.per,
  };
}

/** The percentages that will multiply a new, temporary custom limit. */
export function lastingScales({ overrides, soft }: Finding): Override[] {
  return soft ? [] : overrides.filter((each) => each.scale !== undefined && !isTheirTemporaryOne(each));
}

function isTheirTemporaryOne({ id, expiresAt }: Override): boolean {
  return id !== undefined && expiresAt !== undefined;
}

function unscaledCapacity({ capacity = 0, limit, overrides, soft }: Finding): number | undefined {
  if (capacity === 0 || capacity === Infinity) return limit.hasPlan ? undefined : limit.capacity;
  return soft ? capacity : overrides.reduce((value, { scale = 1 }) => value / scale, capacity);
}

/** Drops the noise of a division. */
function rounded(value: number): number {
  return Number(value.toPrecision(12));
}
