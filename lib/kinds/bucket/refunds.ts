// How much of a charge a bucket can give back. refunds.lua.ts has the same steps. Change both.
//
// Think of a bucket as a queue of tokens that drains from the front. A charge starts to drain when the use ahead of it
// is gone. The part that has drained has made room for other requests, so to refund that part would create tokens.
//
//   A bucket drains 1 token a second. 3 are in use when we charge 2. We refund that charge 4 s later.
//   The 3 ahead took 3 s, so 1 of our 2 has drained. The refund is 1.
//
// Use that is ahead of a charge also goes when it is refunded. So the *log* has an *entry* for each recent refund.
//
//   As above, but 1 of the 3 ahead was refunded meanwhile. The other 2 took 2 s, so both of ours have drained.
//   The refund is 0.
//
// With many requests at once, the log merges or drops entries. We then assume that less was ahead than really was, and
// so withhold too much. If every request paid for the same drain in this way, the bucket would fill with requests that
// should not count. So the log also has a *paid span*: a time whose drain has been withheld from a refund already.
//
//   A and B are each charged 1 at once, and refunded 0.5 s later. As far as the log knows, nothing was ahead of either.
//   A gets 0.5 back, and those 0.5 s are now paid. Only 0.5 tokens can drain in that time, so B gets all of its 1.
//
// In such a crowd the refunded requests still add nothing, but the last few tokens of other use may not drain until the
// crowd has gone. The log has no entry for a reset or a negative adjust, so a request that ran then is still refunded.
import type { PastCharge, SettleAction } from '../../core/action.js';
import { NEGLIGIBLE_TOKENS } from '../../core/rule.js';
import type { Refund, RefundLog } from './state.js';

/** The log drops its oldest entry when it would have more than this. */
export const MAX_REFUNDS = 64;
/** With this many entries during one request, refunds that are close in time share an entry. */
export const MERGE_FROM = 16;
/** "Close" is within this fraction of the request's duration. */
export const MERGE_WITHIN = 1 / 8;

/** We start a new paid span if the old one ended more than this many times a request's duration before the request. */
export const PAID_WITHIN = 4;

export const EMPTY_LOG: RefundLog = { entries: [], paidFrom: 0, paidUntil: 0 };

/**
 * The tokens of `charge` that can be given back without creating any. The entries and the paid span each give a safe
 * answer, so we take the larger. It may be more than the charge.
 */
export function refundable(charge: PastCharge, log: RefundLog, tokensPerMs: number, now: number): number {
  const byEntries = undrained(charge, log.entries, tokensPerMs, now);

  const unpaidMs = Math.max(0, now - charge.state.at - paidMsSince(charge, log, now));
  const byPaidSpan = charge.tokens - unpaidMs * tokensPerMs;

  return Math.max(byEntries, byPaidSpan);
}

/**
 * Makes the paid span longer, because the drain of `withheldMs` was withheld from a refund. We put the paid time as
 * early as we can. That is safe, because fewer of the later charges overlap it, and so their refunds are smaller.
 */
export function addPayment(log: RefundLog, charge: PastCharge, withheldMs: number, now: number): RefundLog {
  const chargedAt = charge.state.at;
  const hasClockSteppedBack = log.paidUntil > now;
  const isLongAgo = chargedAt - log.paidUntil > (now - chargedAt) * PAID_WITHIN;
  const startsAgain = hasClockSteppedBack || isLongAgo;

  const paidFrom = startsAgain ? chargedAt : Math.min(log.paidFrom, chargedAt);
  const paidMsBefore = startsAgain ? 0 : log.paidUntil - log.paidFrom;
  const paidUntil = Math.min(now, paidFrom + paidMsBefore + withheldMs);
  return { ...log, paidFrom, paidUntil };
}

/** Records that the settle has refunded so many tokens. */
export function addEntry(log: RefundLog, { charge, order }: SettleAction, tokens: number, now: number): RefundLog {
  const entry = { tokens, refundedAt: now, refundOrder: order, chargedAt: charge.state.at, chargeOrder: charge.order };
  const [newest] = log.entries;

  const isCrowded = countSince(charge, log.entries) >= MERGE_FROM;
  if (!isCrowded || !isCloseToNow(newest.refundedAt, charge, now)) {
    return { ...log, entries: [entry, ...log.entries].slice(0, MAX_REFUNDS) };
  }

  // The merged entry takes the earlier of the two charges. It is then ahead of more charges, which is the safe side.
  const { chargedAt, chargeOrder } = wasChargedBefore(newest, charge) ? newest : entry;
  const merged = { ...entry, tokens: tokens + newest.tokens, chargedAt, chargeOrder };
  return { ...log, entries: log.entries.with(0, merged) };
}

/** Adds an entry which says that all the use ahead of the charge was refunded at once. */
export function assumeWorst(log: RefundLog, charge: PastCharge): RefundLog {
  const worst = {
    tokens: charge.levelBefore,
    refundedAt: charge.state.at,
    refundOrder: Infinity,
    chargedAt: -Infinity,
    chargeOrder: 0,
  };
  const newestFirst = [worst, ...log.entries].sort((one, other) => other.refundedAt - one.refundedAt);
  return { ...log, entries: newestFirst.slice(0, MAX_REFUNDS) };
}

/** The tokens of `charge`, and of the use ahead of it, that have certainly not drained. */
function undrained(charge: PastCharge, entries: readonly Refund[], tokensPerMs: number, now: number): number {
  const recentCount = countSince(charge, entries);
  const drained = Math.max(0, now - charge.state.at) * tokensPerMs;

  const isEstimate = recentCount >= MERGE_FROM;
  if (isEstimate && drained < NEGLIGIBLE_TOKENS) return charge.tokens;

  // If every entry is newer than the charge, the log may have dropped refunds that matter. So we assume the worst.
  const mayBeIncomplete = recentCount === MAX_REFUNDS;
  const ahead = mayBeIncomplete ? 0 : unrefundedAhead(charge, entries.slice(0, recentCount));
  return Math.max(0, ahead + charge.tokens - drained);
}

/** The use that was ahead of the charge, less what has been refunded of it since. */
function unrefundedAhead(charge: PastCharge, refundsSince: readonly Refund[]): number {
  let ahead = charge.levelBefore;
  for (const refund of refundsSince) {
    if (wasChargedBefore(refund, charge)) ahead -= refund.tokens;
  }
  return Math.max(0, ahead);
}

/** How much of the time since the charge is in the paid span. */
function paidMsSince(charge: PastCharge, log: RefundLog, now: number): number {
  // After the clock steps back, the span means nothing.
  if (log.paidUntil > now) return 0;

  const overlapFrom = Math.max(log.paidFrom, charge.state.at);
  return Math.max(0, log.paidUntil - overlapFrom);
}

/**
 * Whether `time` and `now` are in the same slice of time. The slices are fixed, with a power of two as their length.
 * If we measured the distance to the newest entry instead, a stream of refunds would merge into that entry for ever.
 */
function isCloseToNow(time: number, charge: PastCharge, now: number): boolean {
  const leastSliceMs = (now - charge.state.at) * MERGE_WITHIN;
  let sliceMs = 1;
  while (sliceMs < leastSliceMs) sliceMs *= 2;
  return Math.floor(time / sliceMs) === Math.floor(now / sliceMs);
}

/** How many entries are newer than the charge. They are at the front of the list. */
function countSince(charge: PastCharge, entries: readonly Refund[]): number {
  const firstOlder = entries.findIndex((refund) => isBefore(refund.refundedAt, refund.refundOrder, charge));
  return firstOlder === -1 ? entries.length : firstOlder;
}

function wasChargedBefore(refund: Refund, charge: PastCharge): boolean {
  return isBefore(refund.chargedAt, refund.chargeOrder, charge);
}

function isBefore(time: number, order: number, charge: PastCharge): boolean {
  const chargedAt = charge.state.at;
  return time === chargedAt ? order < charge.order : time < chargedAt;
}
