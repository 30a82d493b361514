/** What a limit says, with nothing about requests in it. */
export interface Terms {
  readonly name: string;
  /** Stands for the limit in bucket ids. */
  readonly tag: string;
  readonly capacity: number;
  readonly rate: number;
  readonly periodMs: number;
  /** Infinity for a token bucket, which holds nobody. */
  readonly immediate: number;
  readonly maxWaitMs: number;
  readonly blockMs: number;
  readonly dryRun: boolean;
}

/**
 * Terms, ready for arithmetic. Levels are compared in whole *units*, a fraction of a token chosen so
 * that a millisecond drains a whole number of them. That is why 3 per second does not drift.
 */
export interface Rule extends Terms {
  readonly unitsPerToken: number;
  readonly unitsPerMs: number;
  readonly tokensPerMs: number;
  readonly capacityUnits: number;
}

/** Up to here, the error of a few double operations is under half a unit, and rounding removes it. */
const EXACT_UNITS = 1e15;
/** Finer units serve fractional costs; this bound leaves levels far past capacity exact too. */
const REFINED_UNITS = 1e12;

export function createRule(terms: Terms): Rule {
  const { capacity, rate, periodMs } = terms;
  const denominator = Math.ceil(periodMs / (Number.isInteger(rate) ? gcd(rate, Math.ceil(periodMs)) : 1));
  let unitsPerToken = Math.max(1, Math.min(denominator, Math.floor(EXACT_UNITS / capacity)));
  for (let digits = 0; digits < 6 && capacity * unitsPerToken * 10 <= REFINED_UNITS; digits++) unitsPerToken *= 10;
  const unitsPerMs = (rate * unitsPerToken) / periodMs;
  const whole = Math.round(unitsPerMs);
  return {
    name: terms.name,
    tag: terms.tag,
    capacity,
    rate,
    periodMs,
    immediate: terms.immediate,
    maxWaitMs: terms.maxWaitMs,
    blockMs: terms.blockMs,
    dryRun: terms.dryRun,
    unitsPerToken,
    unitsPerMs: Math.abs(unitsPerMs - whole) < whole * 1e-15 ? whole : unitsPerMs,
    tokensPerMs: rate / periodMs,
    capacityUnits: toUnits(capacity, unitsPerToken),
  };
}

/** Rounds toward 0, so that three costs of 2/3 fit in 2, but never makes a cost free. */
export function toUnits(tokens: number, unitsPerToken: number): number {
  const size = Math.min(Math.abs(tokens), Number.MAX_SAFE_INTEGER);
  return Math.sign(tokens) * Math.max(1, Math.floor(size * unitsPerToken + 0.01));
}

function gcd(a: number, b: number): number {
  return b === 0 ? a : gcd(b, a % b);
}
