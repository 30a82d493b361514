// Numbers and times, in the reader's own format and time zone.

const UNITS = [
  { letters: 'd', word: 'day', ms: 86_400_000 },
  { letters: 'h', word: 'hour', ms: 3_600_000 },
  { letters: 'm', word: 'minute', ms: 60_000 },
  { letters: 's', word: 'second', ms: 1000 },
  { letters: 'ms', word: 'millisecond', ms: 1 },
];
const SECONDS_MATTER_MS = 120_000;

export function formatNumber(value: number): string {
  return value.toLocaleString(undefined, { maximumFractionDigits: 2 });
}

export function counted(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** Rounded, such as "5 minutes". */
export function formatSpan(ms: number): string {
  const unit = UNITS.find((each) => each.ms > 1000 && ms >= 1.5 * each.ms);
  return unit ? counted(Math.round(ms / unit.ms), unit.word) : counted(Math.ceil(ms / 1000), 'second');
}

/** What follows "every": '1m' is "minute", and '15m' is "15 minutes". A quota's 'month' stays as it is. */
export function formatPeriod(per: string): string {
  const unit = UNITS.find(({ letters }) => letters === per.replace(/^[\d.]+/, ''));
  if (!unit) return per;
  const count = parseFloat(per);
  return count === 1 ? unit.word : counted(count, unit.word);
}

export function formatClock(at: number): string {
  return new Date(at).toLocaleTimeString(undefined, { hour: 'numeric', minute: '2-digit' });
}

/** With the date, unless it is today. */
export function formatTime(at: number, now: number = Date.now()): string {
  const date = new Date(at);
  const today = new Date(now);
  if (date.toDateString() === today.toDateString()) return formatClock(at);
  const year = date.getFullYear() === today.getFullYear() ? undefined : 'numeric';
  return date.toLocaleString(undefined, { year, month: 'short', day: 'numeric', hour: 'numeric', minute: '2-digit' });
}

/** Such as "2:35 PM (in 5 minutes)". */
export function formatEnd(inMs: number, now: number = Date.now()): string {
  return `${formatEndTime(inMs, now)} (in ${formatSpan(inMs)})`;
}

/** It rounds up, so that a customer who is told this time is not refused again. */
export function formatEndTime(inMs: number, now: number = Date.now()): string {
  if (inMs < SECONDS_MATTER_MS) return new Date(roundUp(now + inMs, 1000)).toLocaleTimeString();
  // The answer's way here takes a moment, which must not turn midnight into a minute past.
  return formatTime(roundUp(now + inMs - 2000, 60_000), now);
}

function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}
