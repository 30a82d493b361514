import { refuses } from '../../core/apply.js';
import { isSameId } from '../../core/id.js';
import type { Outcome, Take } from '../../core/operation.js';
import { Charge } from '../charge.js';
import type { Ledger } from '../ledger.js';
import type { Attempt, Lane, Line, Waiter } from './line.js';
import { tooCostly } from './refusals.js';

/** After a stall, only so many milliseconds' worth of turns may go together. */
const STALL_MS = 20;

interface Missed {
  readonly line: Line;
  readonly until: number;
}

/** Follows takes from when they are sent until a call leaves with them, or they are given back. */
export class Departures {
  /** @param onDone Called once for each attempt, at its end. */
  constructor(
    private readonly ledger: Ledger,
    private readonly onDone: (lane: Lane) => void,
  ) {}

  add(owner: Waiter, takes: readonly Take[]): Attempt {
    const { attempts } = owner.lane;
    const attempt = { owner, takes, outcomes: [], turnAt: Infinity, isEarly: false };
    owner.stage = 'taking';
    owner.lane.users++;
    // A call that tries again changes places with the later calls that have been sent meanwhile.
    for (let i = attempts.push(attempt) - 1; i > 0; i--) {
      const other = attempts[i - 1].owner;
      if (other.order < owner.order || !canUse(owner, other) || !canUse(other, owner)) break;
      [attempts[i - 1].owner, attempts[i].owner] = [owner, other];
    }
    return attempt;
  }

  refuse(attempt: Attempt, outcomes: readonly Outcome[]): void {
    const { owner } = attempt;
    const { lane } = owner;
    const index = outcomes.findIndex((outcome) => refuses(outcome) && outcome.reason === 'too-costly');
    if (index >= 0) owner.finish(tooCostly(owner.demands[index], outcomes[index].operation.rule));
    lane.attempts.splice(lane.attempts.indexOf(attempt), 1);
    this.end(owner, lane.lines[outcomes.findIndex(refuses)]);
    this.release(lane);
  }

  /** @param answeredAt When the answer came, or would have come without a stall. */
  admit(attempt: Attempt, outcomes: readonly Outcome[], answeredAt: number): void {
    const isFirst = attempt === attempt.owner.lane.attempts[0];
    attempt.outcomes = outcomes;
    attempt.turnAt = answeredAt + Math.max(...outcomes.map(earlyMs));
    attempt.isEarly = attempt.turnAt > this.ledger.clock.now() || !isFirst;
    if (isFirst) this.release(attempt.owner.lane);
  }

  /** Lets the calls leave whose turns have come. */
  private release(lane: Lane): void {
    const { clock } = this.ledger;
    const now = clock.now();
    lane.cancelTimer?.();
    while (lane.attempts[0]?.turnAt <= now) this.handOver(lane.attempts.shift()!, now);
    const nextAt = lane.attempts[0]?.turnAt ?? Infinity;
    if (nextAt < Infinity) lane.cancelTimer = clock.schedule(nextAt - now, () => this.release(lane));
  }

  private handOver({ owner, takes, outcomes, turnAt, isEarly }: Attempt, now: number): void {
    const missed = missedTurns(owner.lane.lines, takes, turnAt, now);
    // After a stall, a call asks again. But not for ever, or a process that is always slow would serve nobody.
    const mayGoLate = owner.wasStalled && !owner.lane.lines.some(({ forecast }) => forecast.isBlocked(now));
    const mayGo = missed.length === 0 || (mayGoLate && (catchUp(missed, now) || !isEarly));
    owner.wasStalled ||= !mayGo;
    const heir = mayGo ? heirOf(owner) : undefined;
    const charges = takes.map((take, i) => new Charge(this.ledger, (heir ?? owner).demands[i], take, outcomes[i]));
    for (const [i, charge] of charges.entries()) {
      const { rule, units } = charge.take;
      // To refund what has drained would only load Redis, just when the process is behind.
      const hasDrained = rule.lifetimeMs(charge.outcome.state) <= now - turnAt + earlyMs(charge.outcome);
      const refund = heir ? charge.fitToDemand() : (!hasDrained || rule.holdsSlots) && charge.refund();
      if (refund) owner.lane.lines[i].forecast.onRefundSent(charge, units - rule.round(heir ? charge.demand.cost : 0));
    }
    heir?.finish(charges);
    this.end(owner);
  }

  private end(owner: Waiter, refusedBy?: Line): void {
    if (owner.stage === 'taking') owner.lane.add(owner, refusedBy);
    this.onDone(owner.lane);
  }
}

/** The lines in which the turn is too old. `until` is where it would end if it were the oldest that may be used. */
function missedTurns(lines: readonly Line[], takes: readonly Take[], turnAt: number, now: number): Missed[] {
  return takes.flatMap(({ rule, units }, i) => {
    const from = Math.max(lines[i].caughtUpTo, now - STALL_MS);
    return turnAt < from && rule.drainMs(1) > 0 ? { line: lines[i], until: from + rule.drainMs(units) } : [];
  });
}

/** Swaps missed turns for recent ones, if there are any left. At a high rate, to ask again for all is itself a stall. */
function catchUp(missed: readonly Missed[], now: number): boolean {
  if (missed.some(({ until }) => until > now)) return false;
  for (const { line, until } of missed) line.caughtUpTo = until;
  return true;
}

/** Who leaves with what was taken for `owner`. */
function heirOf(owner: Waiter): Waiter | undefined {
  const { first, lines } = owner.lane;
  if (owner.stage !== 'done') return first && first.order < owner.order && canUse(first, owner) ? first : owner;
  return [first, ...lines.map(({ parked }) => parked.next?.first)].find((other) => other && canUse(other, owner));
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
  if (!taken || !rule.enforced || withinMs === Infinity || rule.drainMs(1) === 0) return 0;
  return Math.max(0, rule.drainMs(used - added - ceiling + Math.floor(withinMs / rule.drainMs(1))));
}
