// The Redis script (store/redis/script.ts) repeats this file operation for operation. Change both.
import { Action, asksAdmission, type Charge } from './charge.js';
import type { Rule } from './rule.js';

/** A bucket as it was last written. */
export interface Bucket {
  /** Tokens used, at the time `at`. */
  level: number;
  at: number;
  /** The rate it was written under, which may no longer be the limit's. */
  tokensPerMs: number;
  /** Counted from `at`, so that a clock that steps back cannot lengthen a block. */
  blockedMs: number;
}

/** Why a request was refused. */
export type RefusalReason = 'exhausted' | 'too-costly' | 'blocked' | 'unavailable';

/** What became of a charge, and its bucket afterwards. */
export interface Outcome extends Bucket {
  readonly charge: Charge;
  /** `level`, in whole units of the charge's rule. */
  readonly used: number;
  readonly reason: RefusalReason | undefined;
  /** Whether the cost was taken. A charge that fits is not, when another in its list is refused. */
  readonly taken: boolean;
  degraded: boolean;
  /** It was judged at some time in the `lagMs` before `at`. */
  lagMs: number;
}

export function emptyBucket(): Bucket {
  return { level: 0, at: 0, tokensPerMs: 0, blockedMs: 0 };
}

/** Applies `charges[i]` to `buckets[i]`, in place, taking all or nothing. No bucket may appear twice. */
export function applyCharges(charges: readonly Charge[], buckets: readonly Bucket[], now: number): Outcome[] {
  let admitted = true;
  for (let i = 0; i < charges.length; i++) {
    const { action, rule, ceiling } = charges[i];
    const bucket = buckets[i];
    // After a step back, draining goes on from the new time, even for a caller who is only ever refused.
    if (bucket.at > now) bucket.at = now;
    if (action === Action.Take && (blockedAt(bucket, now) > 0 || usedAt(bucket, rule, now) > ceiling)) admitted = false;
  }
  return charges.map((charge, i) => applyCharge(charge, buckets[i], now, admitted));
}

function applyCharge(charge: Charge, bucket: Bucket, now: number, admitted: boolean): Outcome {
  const { action } = charge;
  const inUse = charge.keepsPace && bucket.level > (now - bucket.at) * bucket.tokensPerMs;
  const rule = inUse ? { ...charge.rule, tokensPerMs: bucket.tokensPerMs } : charge.rule;
  let used = usedAt(bucket, rule, now);
  let blockedMs = blockedAt(bucket, now);
  let reason = refusal(charge, used, blockedMs);
  const taken = admitted && reason === undefined && asksAdmission(charge);
  // Use left from a faster plan keeps that plan's pace until it fits this one's capacity.
  const pace = used > rule.capacityUnits && !taken ? fastest(bucket, rule) : rule.tokensPerMs;

  let changed = true;
  if (taken) {
    used += charge.units;
  } else if (action >= Action.Adjust) {
    used += charge.units;
    used = action === Action.Reset ? 0 : Math.max(0, used, Math.min(charge.floor, used + charge.lift));
    blockedMs = action === Action.Reset ? 0 : Math.max(blockedMs, charge.blockMs);
    reason = refusal(charge, used, blockedMs);
  } else if (reason === 'exhausted' && charge.blockMs > 0) {
    blockedMs = charge.blockMs;
  } else {
    changed = false;
  }

  const level = changed ? used / rule.unitsPerToken : levelAt(bucket, rule, now);
  if (changed) {
    bucket.level = level;
    bucket.at = now;
    bucket.tokensPerMs = pace;
    bucket.blockedMs = blockedMs;
  }
  const tokensPerMs = fastest(bucket, rule);
  return { charge, level, at: now, tokensPerMs, blockedMs, used, reason, taken, degraded: false, lagMs: 0 };
}

function refusal({ ceiling }: Charge, used: number, blockedMs: number): RefusalReason | undefined {
  if (ceiling < 0) return 'too-costly';
  if (blockedMs > 0) return 'blocked';
  return used > ceiling ? 'exhausted' : undefined;
}

/** Nobody knows when the numbers changed, so the time since the last write drains at the better rate. */
function fastest(bucket: Bucket, rule: Rule): number {
  return Math.max(bucket.tokensPerMs, rule.tokensPerMs);
}

function levelAt(bucket: Bucket, rule: Rule, now: number): number {
  return Math.max(0, bucket.level - (now - bucket.at) * fastest(bucket, rule));
}

export function usedAt(bucket: Bucket, rule: Rule, now: number): number {
  return Math.floor(levelAt(bucket, rule, now) * rule.unitsPerToken + 0.5);
}

export function blockedAt(bucket: Bucket, now: number): number {
  return Math.max(0, bucket.blockedMs - (now - bucket.at));
}
