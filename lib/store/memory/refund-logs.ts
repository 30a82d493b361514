import { detached } from '../../core/key.js';
import type { Settle } from '../../core/operation.js';
import { EMPTY_LOG, MAX_REFUNDS } from '../../core/refunds.js';
import { emptyState, type Outcome, type RefundLog, type State } from '../../core/state.js';

const MAX_LOGS = 10_000;

/** The refund logs of the buckets in this process: see core/refunds.ts. */
export class RefundLogs {
  private current = new Map<string, RefundLog>();
  private previous = new Map<string, RefundLog>();
  private previousEndedAt = -Infinity;
  /** Refunds until this time may have been forgotten. */
  private completeAfter = -Infinity;

  /** The state with its log. If that may be incomplete, it says that all use ahead of the charge was refunded. */
  addTo(state: State | undefined, { id, charge }: Settle): State {
    let refunds = this.current.get(id) ?? this.previous.get(id);
    if (charge.at <= this.completeAfter) {
      const unknown = {
        tokens: charge.levelBefore,
        refundedAt: charge.at,
        refundOrder: Infinity,
        chargedAt: -Infinity,
        chargeOrder: 0,
      };
      const log = refunds ?? EMPTY_LOG;
      const entries = [unknown, ...log.entries].sort((a, b) => b.refundedAt - a.refundedAt);
      refunds = { ...log, entries: entries.slice(0, MAX_REFUNDS) };
    }
    return { ...(state ?? emptyState()), refunds };
  }

  save({ operation, refunds, at }: Outcome): void {
    if (!refunds) return;
    if (this.current.size >= MAX_LOGS / 2) {
      [this.previous, this.current] = [this.current, new Map()];
      [this.completeAfter, this.previousEndedAt] = [this.previousEndedAt, at];
    }
    this.current.set(detached(operation.id), refunds);
  }
}
