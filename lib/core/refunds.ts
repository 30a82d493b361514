// How much of a charge a bucket can give back. store/redis/lua/bucket.ts has the same steps.
//
// A charge starts to drain once the use ahead of it is gone. What has drained made room for other requests, so to
// refund it would create tokens. Use ahead of a charge also goes when it is refunded, so we keep a short log of refunds.
import type { Charge } from './operation.js';
import type { Refund } from './state.js';

export const MAX_REFUNDS = 64;
/** With this many refunds during one request, those close in time share an entry. */
export const MERGE_FROM = 16;
/** "Close" is within this fraction of the request's duration. */
export const MERGE_WITHIN = 1 / 8;

/** Where we can only estimate a refund, a doubt of less than this many tokens goes in the caller's favour. */
export const NEGLIGIBLE_TOKENS = 1e-4;

/** The tokens of `charge` that have certainly not drained. */
export function refundable(charge: Charge, log: readonly Refund[], rate: number, now: number): number {
  const recent = countSince(log, charge.at);
  let ahead = charge.levelBefore;
  for (let i = 0; i < recent; i++) if (comesBefore(log[i], charge)) ahead -= log[i].tokens;
  // The log may have lost refunds that matter, so assume the worst.
  if (recent === MAX_REFUNDS) ahead = 0;
  const drained = Math.max(0, now - charge.at) * rate;
  if (recent >= MERGE_FROM && drained < NEGLIGIBLE_TOKENS) return charge.tokens;
  return Math.max(0, Math.max(0, ahead) + charge.tokens - drained);
}

export function logRefund(log: readonly Refund[], charge: Charge, tokens: number, now: number): Refund[] {
  const entry = { tokens, refundedAt: now, chargedAt: charge.at, levelBefore: charge.levelBefore };
  const [newest] = log;
  if (countSince(log, charge.at) < MERGE_FROM || slotOf(newest.refundedAt, charge, now) !== slotOf(now, charge, now)) {
    return [entry, ...log.slice(0, MAX_REFUNDS - 1)];
  }
  // The shared entry stands at the place of the earlier charge, which can only make later refunds smaller.
  const earlier = comesBefore(newest, charge) ? newest : entry;
  return [{ ...earlier, tokens: tokens + newest.tokens, refundedAt: now }, ...log.slice(1)];
}

/** Fixed slots of time, so that an entry that keeps growing is closed at last. */
function slotOf(time: number, charge: Charge, now: number): number {
  let width = 1;
  while (width < (now - charge.at) * MERGE_WITHIN) width *= 2;
  return Math.floor(time / width);
}

function countSince(log: readonly Refund[], time: number): number {
  let count = 0;
  while (count < log.length && log[count].refundedAt >= time) count++;
  return count;
}

function comesBefore({ chargedAt, levelBefore }: Refund, charge: Charge): boolean {
  return chargedAt < charge.at || (chargedAt === charge.at && levelBefore < charge.levelBefore);
}
