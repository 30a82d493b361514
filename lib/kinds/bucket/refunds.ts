// How much of a charge a bucket can give back. refunds.lua.ts has the same steps.
//
// A charge starts to drain once the use ahead of it is gone. What has drained made room for other requests, so to
// refund it would create tokens. Use ahead of a charge also goes when it is refunded, so we keep a short log of refunds.
//
// With many requests at once the log is too short, and we withhold more than has drained. Each of them could then pay
// for the same drain, and the bucket would fill with requests that do not count. So we also note what has been paid for.
import type { PastCharge, SettleAction } from '../../core/action.js';
import { NEGLIGIBLE_TOKENS } from '../../core/rule.js';
import type { Refund, RefundLog } from './state.js';

export const MAX_REFUNDS = 64;
/** With this many refunds during one request, those close in time share an entry. */
export const MERGE_FROM = 16;
/** "Close" is within this fraction of the request's duration. */
export const MERGE_WITHIN = 1 / 8;

/** A paid span is given up once it lies further back than this many times a request's duration. */
export const PAID_WITHIN = 4;

export const EMPTY_LOG: RefundLog = { entries: [], paidFrom: 0, paidUntil: 0 };

/** The tokens of `charge` that can be given back without creating any. */
export function refundable(charge: PastCharge, log: RefundLog, rate: number, now: number): number {
  // After the clock steps back, the span means nothing.
  const paidMs = log.paidUntil > now ? 0 : Math.max(0, log.paidUntil - Math.max(log.paidFrom, charge.state.at));
  const unpaid = Math.max(0, now - charge.state.at - paidMs) * rate;
  return Math.max(undrained(charge, log.entries, rate, now), charge.tokens - unpaid);
}

/** Notes that `ms` of drain were withheld from a refund. To date it too early can only make later refunds smaller. */
export function addPayment(log: RefundLog, charge: PastCharge, ms: number, now: number): RefundLog {
  const isStale = log.paidUntil > now || charge.state.at - log.paidUntil > (now - charge.state.at) * PAID_WITHIN;
  const paidFrom = isStale ? charge.state.at : Math.min(log.paidFrom, charge.state.at);
  const paidMs = isStale ? 0 : log.paidUntil - log.paidFrom;
  return { ...log, paidFrom, paidUntil: Math.min(now, paidFrom + paidMs + ms) };
}

/** A log that says that all the use ahead of the charge was refunded. */
export function assumeWorst(log: RefundLog, { levelBefore, state }: PastCharge): RefundLog {
  const unknown = {
    tokens: levelBefore,
    refundedAt: state.at,
    refundOrder: Infinity,
    chargedAt: -Infinity,
    chargeOrder: 0,
  };
  const entries = [unknown, ...log.entries].sort((a, b) => b.refundedAt - a.refundedAt);
  return { ...log, entries: entries.slice(0, MAX_REFUNDS) };
}

/** The tokens of `charge` that have certainly not drained. */
function undrained(charge: PastCharge, log: readonly Refund[], rate: number, now: number): number {
  const recent = countSince(log, charge);
  let ahead = charge.levelBefore;
  for (let i = 0; i < recent; i++) if (isBefore(log[i].chargedAt, log[i].chargeOrder, charge)) ahead -= log[i].tokens;
  // The log may have lost refunds that matter, so assume the worst.
  if (recent === MAX_REFUNDS) ahead = 0;
  const drained = Math.max(0, now - charge.state.at) * rate;
  if (recent >= MERGE_FROM && drained < NEGLIGIBLE_TOKENS) return charge.tokens;
  return Math.max(0, Math.max(0, ahead) + charge.tokens - drained);
}

export function addEntry(
  log: readonly Refund[],
  { charge, order }: SettleAction,
  tokens: number,
  now: number,
): Refund[] {
  const entry = { tokens, refundedAt: now, refundOrder: order, chargedAt: charge.state.at, chargeOrder: charge.order };
  const [newest] = log;
  if (countSince(log, charge) < MERGE_FROM || slotOf(newest.refundedAt, charge, now) !== slotOf(now, charge, now)) {
    return [entry, ...log.slice(0, MAX_REFUNDS - 1)];
  }
  // The shared entry stands at the place of the earlier charge, which can only make later refunds smaller.
  const earlier = isBefore(newest.chargedAt, newest.chargeOrder, charge) ? newest : entry;
  return [{ ...earlier, tokens: tokens + newest.tokens, refundedAt: now, refundOrder: order }, ...log.slice(1)];
}

/** Fixed slots of time, so that an entry that keeps growing is closed at last. */
function slotOf(time: number, charge: PastCharge, now: number): number {
  let width = 1;
  while (width < (now - charge.state.at) * MERGE_WITHIN) width *= 2;
  return Math.floor(time / width);
}

function countSince(log: readonly Refund[], charge: PastCharge): number {
  let count = 0;
  while (count < log.length && !isBefore(log[count].refundedAt, log[count].refundOrder, charge)) count++;
  return count;
}

function isBefore(time: number, order: number, charge: PastCharge): boolean {
  return time < charge.state.at || (time === charge.state.at && order < charge.order);
}
