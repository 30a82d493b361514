import type { Engine } from '../engine.js';
import { type Admission, type Answer, toGrant } from './admission.js';
import { canUseTakesOf, handOver } from './hand-over.js';
import type { Line, Waiter } from './line.js';

/** One list of takes that was sent for a waiter. */
export interface Attempt {
  waiter: Waiter;
  /** Undefined until the store has admitted the takes. */
  admission: Admission | undefined;
}

/**
 * The attempts of one flow. Takes are sent a little early, and without waiting for the answer to the last ones. So this
 * keeps each admitted waiter until its turn, and lets the waiters leave in order.
 */
export class InFlight {
  /** The oldest first. */
  private readonly attempts: Attempt[] = [];
  private cancelTimer: (() => void) | undefined;

  /** @param onAttemptEnded Called once for each attempt. */
  constructor(
    private readonly engine: Engine,
    private readonly onAttemptEnded: () => void,
  ) {}

  get isEmpty(): boolean {
    return this.attempts.length === 0;
  }

  /** The waiter's takes are about to be sent. */
  add(waiter: Waiter): Attempt {
    const attempt: Attempt = { waiter, admission: undefined };
    this.attempts.push(attempt);
    this.moveAheadOfLaterCalls(waiter);
    return attempt;
  }

  /** @param cameFrom The line where the flow was parked when the takes were sent. */
  onRefused(attempt: Attempt, cameFrom: Line): void {
    this.attempts.splice(this.attempts.indexOf(attempt), 1);
    this.end(attempt, cameFrom);
    this.letDueWaitersLeave();
  }

  /** @param answeredAt When the answer came, or would have come without a stall. */
  onAdmitted(attempt: Attempt, answers: readonly Answer[], answeredAt: number): void {
    const isFirst = attempt === this.attempts[0];
    const grants = answers.map((answer) => toGrant(answer, answeredAt));
    const leavesAt = Math.max(...grants.map(({ turnAt }) => turnAt));
    const hadToWait = leavesAt > this.engine.clock.now() || !isFirst;
    attempt.admission = { grants, leavesAt, hadToWait };
    if (isFirst) this.letDueWaitersLeave();
  }

  /** A waiter that tries again swaps attempts with the later calls whose takes were sent meanwhile. */
  private moveAheadOfLaterCalls(waiter: Waiter): void {
    for (let i = this.attempts.length - 1; i > 0; i--) {
      const own = this.attempts[i];
      const earlier = this.attempts[i - 1];
      const other = earlier.waiter;
      const canSwap = canUseTakesOf(waiter, other) && canUseTakesOf(other, waiter);
      if (other.order < waiter.order || !canSwap) return;
      earlier.waiter = waiter;
      own.waiter = other;
    }
  }

  /** Goes on until an attempt has no answer yet, or its turn has not come. */
  private letDueWaitersLeave(): void {
    const { clock } = this.engine;
    const now = clock.now();
    this.cancelTimer?.();

    while (!this.isEmpty) {
      const [attempt] = this.attempts;
      const { waiter, admission } = attempt;
      if (!admission) return;
      if (admission.leavesAt > now) {
        this.cancelTimer = clock.schedule(admission.leavesAt - now, () => this.letDueWaitersLeave());
        return;
      }
      this.attempts.shift();
      handOver(this.engine, waiter, admission, now);
      this.end(attempt);
    }
  }

  /** A waiter that has not left goes back to its flow, where it has its old place in the order. */
  private end({ waiter }: Attempt, cameFrom?: Line): void {
    if (waiter.stage === 'sent') waiter.flow.enqueue(waiter, cameFrom);
    this.onAttemptEnded();
  }
}
