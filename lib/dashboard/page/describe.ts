// Limits and custom limits, in words that need no manual.
import type { Limit, Override } from '../protocol.js';
import { formatNumber, formatPeriod, formatTime } from './format.js';

export function describeLimit(limit: Limit): string {
  const capacity = formatNumber(limit.capacity);
  // There is no default, so that the compiler asks for the words of a new kind.
  switch (limit.kind) {
    case 'concurrency':
      return `${capacity} running at the same time`;
    case 'quota':
      return `${capacity} each ${formatPeriod(limit.per!)}`;
    case 'window':
      return `${capacity} in any ${formatPeriod(limit.per!)}`;
    case 'token':
    case 'leaky':
      return `${capacity} at once, then ${formatNumber(limit.rate!)} every ${formatPeriod(limit.per!)}`;
  }
}

/** The numbers, and what else a reader must know to make sense of them. */
export function describeLimitInFull(limit: Limit): string {
  const sentences = [
    `Allows ${describeLimit(limit)}, for each ${limit.countsBy === 'address' ? 'IP address' : 'customer'}.`,
    limit.perHandler && 'Each route is counted by itself.',
    limit.hasPlan && "A customer's plan can change these numbers.",
    limit.soft && 'It counts use above that, and refuses nobody for it.',
    limit.dryRun && 'It is on trial: it only notes whom it would refuse.',
  ];
  return sentences.filter(Boolean).join(' ');
}

/** It names only the numbers that the override has. The others may come from a plan that we cannot see. */
export function describeOverride(override: Override, limit: Limit | undefined): string {
  const { capacity, rate, per, scale, soft, timeZone, anchor } = override;
  if (capacity === 0 || scale === 0) return soft ? 'Nothing included, and nothing refused' : 'Refuse everything';
  if (capacity === Infinity) return 'No limit';
  if (scale !== undefined) return `${formatNumber(scale * 100)}% of the usual limit`;
  const period = per ?? limit?.per;
  const parts = [
    capacity !== undefined && `up to ${formatNumber(capacity)}`,
    rate !== undefined && `${formatNumber(rate)} more every ${formatPeriod(period ?? '1s')}`,
    rate === undefined && period !== undefined && limit?.rate === undefined && `per ${formatPeriod(period)}`,
    rate === undefined && per !== undefined && limit?.rate !== undefined && `refilled every ${formatPeriod(per)}`,
    soft !== undefined && (soft ? 'more is not refused' : 'more is refused'),
    anchor !== undefined && `periods start from ${formatTime(Date.parse(anchor))}`,
    timeZone !== undefined && `in the time zone ${timeZone}`,
  ];
  return capitalized(parts.filter(Boolean).join(', ').replace(', per ', ' per '));
}

export function describeEnd({ expiresAt }: Override): string {
  return expiresAt === undefined ? 'until it is removed' : `until ${formatTime(expiresAt)}`;
}

export function quoted(text: string): string {
  return `“${text}”`;
}

export function capitalized(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
