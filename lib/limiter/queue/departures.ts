import { isSameId } from '../../core/id.js';
import type { Outcome, Take } from '../../core/operation.js';
import { Charge } from '../charge.js';
import type { Engine } from '../engine.js';
import type { Attempt, Lane, Line, Waiter } from './line.js';
import { mayLeave } from './stalls.js';

/** A take is sent a few milliseconds before its turn. This holds its call until then, and keeps a lane's calls in order. */
export class Departures {
  /** @param onDone Called once for each attempt, at its end. */
  constructor(
    private readonly engine: Engine,
    private readonly onDone: (lane: Lane) => void,
  ) {}

  /** The takes are about to be sent. */
  add(owner: Waiter, takes: readonly Take[]): Attempt {
    const { lane } = owner;
    const attempt = { owner, takes, admission: undefined };
    lane.remove(owner);
    owner.stage = 'taking';
    lane.users++;
    lane.attempts.push(attempt);
    // A call that tries again changes places with the later calls that have been sent meanwhile.
    for (let i = lane.attempts.length - 1; i > 0; i--) {
      const other = lane.attempts[i - 1].owner;
      if (other.order < owner.order || !canUse(owner, other) || !canUse(other, owner)) break;
      lane.attempts[i - 1].owner = owner;
      lane.attempts[i].owner = other;
    }
    return attempt;
  }

  refuse(attempt: Attempt, cameFrom: Line): void {
    const { lane } = attempt.owner;
    lane.attempts.splice(lane.attempts.indexOf(attempt), 1);
    this.end(attempt.owner, cameFrom);
    this.release(lane);
  }

  /** @param answeredAt When the answer came, or would have come without a stall. */
  admit(attempt: Attempt, outcomes: readonly Outcome[], answeredAt: number): void {
    const { lane } = attempt.owner;
    const isFirst = attempt === lane.attempts[0];
    const turns = outcomes.map((outcome) => answeredAt + earlyMs(outcome));
    const leavesAt = Math.max(...turns);
    attempt.admission = { outcomes, turns, leavesAt, isHeld: leavesAt > this.engine.clock.now() || !isFirst };
    if (isFirst) this.release(lane);
  }

  /** Lets the calls leave whose turns have come. */
  private release(lane: Lane): void {
    const { clock } = this.engine;
    const now = clock.now();
    lane.cancelTimer?.();
    while (lane.attempts[0]?.admission) {
      const waitMs = lane.attempts[0].admission.leavesAt - now;
      if (waitMs > 0) {
        lane.cancelTimer = clock.schedule(waitMs, () => this.release(lane));
        return;
      }
      this.handOver(lane.attempts.shift()!, now);
    }
  }

  private handOver(attempt: Attempt, now: number): void {
    const { owner, takes } = attempt;
    const { outcomes, turns } = attempt.admission!;
    const isInTime = mayLeave(attempt, now);
    if (!isInTime) owner.wasStalled = true;
    const heir = isInTime ? heirOf(owner) : undefined;
    const { demands } = heir ?? owner;
    const charges = takes.map((take, i) => new Charge(this.engine, demands[i], take, outcomes[i]));
    for (const [i, charge] of charges.entries()) {
      // To refund what has drained would only load Redis, just when the process is behind.
      if (!heir && hasDrained(outcomes[i], now - turns[i])) continue;
      const refund = heir ? charge.fitToDemand() : charge.refund();
      const keptCost = heir ? demands[i].cost : 0;
      if (refund) owner.lane.lines[i].forecast.onRefundSent(charge, takes[i].cost - keptCost);
    }
    heir?.finish(charges);
    this.end(owner);
  }

  private end(owner: Waiter, cameFrom?: Line): void {
    if (owner.stage === 'taking') owner.lane.add(owner, cameFrom);
    this.onDone(owner.lane);
  }
}

/** Who leaves with what was taken for `owner`: an earlier call that has come back, or if it has gone, the next one. */
function heirOf(owner: Waiter): Waiter | undefined {
  const { first, lines } = owner.lane;
  const mayInherit = (other: Waiter | undefined): boolean =>
    other !== undefined && isThere(other) && canUse(other, owner);
  if (!isThere(owner)) return [first, ...lines.map(({ parked }) => parked.next?.first)].find(mayInherit);
  return first && first.order < owner.order && mayInherit(first) ? first : owner;
}

/** If very many calls are cancelled at once, the queue takes a moment to remove them all. */
function isThere({ stage, signal }: Waiter): boolean {
  return stage !== 'done' && !signal?.aborted;
}

/** Whether what was taken for `owner` is as good for `heir`. */
function canUse(heir: Waiter, owner: Waiter): boolean {
  if (heir.demands.length !== owner.demands.length || heir.lane.priority < owner.lane.priority) return false;
  return heir.demands.every(({ id, rule, cost }, i) => {
    const own = owner.demands[i];
    const isSameLimit = isSameId(id, own.id) && rule.capacity === own.rule.capacity;
    return isSameLimit && (rule.holdsSlots ? cost === own.cost : cost <= own.cost);
  });
}

/** How long before its turn a take was admitted. */
function earlyMs({ operation, used, added, taken }: Outcome): number {
  const { rule, ceiling, withinMs = 0 } = operation as Take;
  if (!taken || !rule.enforced || withinMs === Infinity || !rule.hasRate) return 0;
  const ceilingAtTurn = ceiling - Math.floor(withinMs / rule.drainMs(1));
  return Math.max(0, rule.drainMs(used - added - ceilingAtTurn));
}

function hasDrained(outcome: Outcome, msSinceTurn: number): boolean {
  const { rule } = outcome.operation;
  return !rule.holdsSlots && rule.lifetimeMs(outcome.state) <= earlyMs(outcome) + msSinceTurn;
}
