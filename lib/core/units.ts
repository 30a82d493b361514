// Users count in tokens, which may be fractions. We compare levels in whole *units*, which keeps the arithmetic exact.
// With 1,000 units to a token, costs of 0.1 and 0.2 are 100 and 200 units, and fill a capacity of 0.3 exactly.
// A fractional cost is counted to a billionth of a token, or to about a part in 10^12 of the capacity if that is coarser.

/** We make units finer while the capacity stays within this many. Levels far past the capacity are then still exact. */
const MAX_CAPACITY_UNITS = 1e13;
const MAX_DECIMALS = 9;
/** A rule without a limit gets the units of a rule with this capacity. */
const CAPACITY_IF_UNLIMITED = 1e5;

/** Multiplies `leastUnitsPerToken` by 10 as often as is safe. Finer units serve fractional costs better. */
export function finestUnitsPerToken(capacity: number, leastUnitsPerToken: number): number {
  const tokens = capacity === Infinity ? CAPACITY_IF_UNLIMITED : capacity;
  let unitsPerToken = leastUnitsPerToken;
  for (let decimals = 0; decimals < MAX_DECIMALS; decimals++) {
    if (tokens * unitsPerToken * 10 > MAX_CAPACITY_UNITS) break;
    unitsPerToken *= 10;
  }
  return unitsPerToken;
}
