// The store admits a take up to a few milliseconds before its turn: see `LEAD_MS` in timing.ts. This finds those turns.
import type { Outcome, Take } from '../../core/operation.js';
import type { Line } from './line.js';

/** The store's answer to one of a waiter's takes. */
export interface Answer {
  readonly line: Line;
  readonly take: Take;
  readonly outcome: Outcome;
}

/** A take that the store has admitted. */
export interface Grant extends Answer {
  /** When its turn comes, on the process's clock. */
  readonly turnAt: number;
}

/** What the store has admitted for one waiter. */
export interface Admission {
  readonly grants: readonly Grant[];
  /** The latest of their turns. */
  readonly leavesAt: number;
  /** Whether the waiter could not leave as soon as the answer came. */
  readonly hadToWait: boolean;
}

/** @param answeredAt When the answer came, or would have come without a stall. */
export function toGrant({ line, take, outcome }: Answer, answeredAt: number): Grant {
  return { line, take, outcome, turnAt: answeredAt + earlyMs(outcome) };
}

/** Whether the limit has already forgotten what was taken, so that there is nothing to refund. */
export function hasDrained({ outcome, turnAt }: Pick<Grant, 'outcome' | 'turnAt'>, now: number): boolean {
  const { rule } = outcome.operation;
  const msSinceTaken = earlyMs(outcome) + (now - turnAt);
  return !rule.holdsSlots && rule.lifetimeMs(outcome.state) <= msSinceTaken;
}

/** How long before its turn a take was admitted. Only a limit with a rate admits a take early. */
function earlyMs({ operation, used, added, taken }: Outcome): number {
  const { rule, ceiling, withinMs = 0 } = operation as Take;
  if (!taken || !rule.enforced || withinMs === Infinity || !rule.hasRate) return 0;

  // The take's ceiling was raised by what drains in `withinMs`. Its turn comes when the level is down to the real one.
  const realCeiling = ceiling - Math.floor(withinMs / rule.drainMs(1));
  const usedBefore = used - added;
  return Math.max(0, rule.drainMs(usedBefore - realCeiling));
}
