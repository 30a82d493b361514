import { type Decision, retryAfterMs, toDecision } from '../../core/decision.js';
import type { Outcome } from '../../core/operation.js';

/** A call whose turn was in time is not rejected because others that left late have delayed it by this much. */
export const GRACE_MS = 100;
/** Another process may lift a block or change the numbers, so we look again after this long. */
const LONGEST_PAUSE_MS = 5000;
/** No message tells us that another process has released a slot. We ask, less often as the wait gets longer. */
const SLOT_POLL_MS = { least: 10, most: 250, shareOfWait: 1 / 8 };

export function lacksSlot({ reason, operation }: Outcome): boolean {
  return reason === 'exhausted' && operation.rule.holdsSlots;
}

/** Why a whole line stands still, and until when. */
export class Pause {
  /** When to try again. */
  readonly until: number;
  /** A waiter whose deadline is before this time cannot be served. */
  readonly earliestEnd: number;
  /** Whether it is only the short wait for room on a bucket's meter. */
  readonly isSpacing: boolean;
  private readonly endsAt: number;

  /** @param waitedMs How long the line has already stood still. */
  constructor(
    readonly refusal: Outcome,
    now: number,
    waitedMs: number,
  ) {
    const { reason, operation } = refusal;
    this.endsAt = now + retryAfterMs(refusal);
    this.isSpacing = reason === 'exhausted' && operation.rule.drainMs(1) > 0;
    if (lacksSlot(refusal)) {
      const { least, most, shareOfWait } = SLOT_POLL_MS;
      [this.until, this.earliestEnd] = [now + Math.min(most, Math.max(least, waitedMs * shareOfWait)), now];
    } else {
      this.until = Math.min(this.endsAt, now + LONGEST_PAUSE_MS);
      this.earliestEnd = this.isSpacing ? this.endsAt - GRACE_MS : this.endsAt;
    }
  }

  /** Whether the refusal is about the caller, and not about one call's cost. */
  get stopsEveryone(): boolean {
    return this.refusal.reason === 'blocked';
  }

  /** Whether it is worth trying again after this correction. Tokens that come back do not lift a block. */
  mayEndWith({ operation, added }: Outcome): boolean {
    return operation.type === 'reset' || (added < 0 && !this.stopsEveryone);
  }

  /** Whether a waiter with this deadline can sit it out. Only events wait for Redis to come back. */
  allows(deadline: number): boolean {
    if (this.refusal.reason === 'unavailable') return deadline === Infinity;
    return this.refusal.reason !== 'too-costly' && deadline >= this.earliestEnd;
  }

  decisionAt(now: number): Decision {
    const decision = toDecision(this.refusal);
    return { ...decision, retryAfterMs: Math.max(1, Math.ceil(this.endsAt - now)) };
  }
}
