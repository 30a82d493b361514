// Durations as text, in both directions.
import ms from 'ms';

/** Some APIs write several units together, as in `6m0s`. */
const SEVERAL_UNITS = /^([\d.]+(h|m|s|ms)){2,}$/;
const BETWEEN_UNITS = /(?<=[a-z])(?=\d)/;
/** About 300 years. */
const TOO_LONG_MS = 1e13;

/** The largest comes first. */
const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 };

/** In milliseconds, 0 included. Undefined if the text is not a duration. */
export function parseDuration(text: string): number | undefined {
  if (text === '') return undefined;

  let totalMs = 0;
  for (const part of partsOf(text)) totalMs += ms(part as ms.StringValue);

  // The total is NaN if `ms` could not read a part.
  const isValid = totalMs >= 0 && totalMs < TOO_LONG_MS;
  // Without the rounding, '1.1h' would be 3960000.0000000005.
  return isValid ? Number(totalMs.toPrecision(15)) : undefined;
}

/** Each part has one number and one unit. */
function partsOf(text: string): string[] {
  if (SEVERAL_UNITS.test(text)) return text.split(BETWEEN_UNITS);
  // A unit alone, as in `per: 'minute'`, means one of it.
  const hasNumber = /\d/.test(text);
  return [hasNumber ? text : `1 ${text}`];
}

/** Uses the largest unit that gives a whole number: 90,000 is `90s`, and 120,000 is `2m`. */
export function writeDuration(durationMs: number): string {
  for (const [unit, unitMs] of Object.entries(UNITS)) {
    if (durationMs % unitMs === 0) return `${durationMs / unitMs}${unit}`;
  }
  return `${durationMs}ms`;
}
