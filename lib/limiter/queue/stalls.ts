// After a stall of the event loop, waiters have turns that are long past. If they all left, they would leave together,
// and that burst is what the limit is there to prevent.
import type { Take } from '../../core/operation.js';
import type { Admission, Grant } from './admission.js';
import type { Line, Waiter } from './line.js';

/** A turn may be used this late. So at most this many milliseconds' worth of turns go together. */
const MAX_LATENESS_MS = 20;

/**
 * Returns whether the waiter may leave. If it has missed a turn in a stall, it must ask the store again. But not for
 * ever, or a process that is always slow would serve nobody.
 */
export function tryToUseTurns(waiter: Waiter, admission: Admission, now: number): boolean {
  const missed = admission.grants.filter((grant) => hasMissedTurn(grant, now));
  if (missed.length === 0) return true;

  if (!waiter.wasStalled) {
    waiter.wasStalled = true;
    return false;
  }
  const isBlocked = waiter.flow.lines.some(({ forecast }) => forecast.unblockedAt > now);
  if (isBlocked) return false;

  // At a high rate, to ask again for every waiter would itself be a stall. So recent turns stand in for missed ones.
  const hasRecentTurns = missed.every((grant) => endOfRecentTurn(grant, now) <= now);
  if (hasRecentTurns) {
    for (const grant of missed) grant.line.caughtUpTo = endOfRecentTurn(grant, now);
    return true;
  }

  // If it is leaving straight after the store's answer, a third answer would come no sooner.
  return !admission.hadToWait;
}

/** @param line The take's line, unless it was sent without the queue. */
export function hasMissedTurn(
  { take, turnAt, line }: { take: Take; turnAt: number; line?: Line },
  now: number,
): boolean {
  return take.rule.hasRate && turnAt < oldestUsableTurnAt(line, now);
}

/** Where the take's turn would end, if it got the oldest turn that may still be used. */
function endOfRecentTurn({ line, take }: Grant, now: number): number {
  return oldestUsableTurnAt(line, now) + take.rule.drainMs(take.units);
}

function oldestUsableTurnAt(line: Line | undefined, now: number): number {
  return Math.max(line?.caughtUpTo ?? -Infinity, now - MAX_LATENESS_MS);
}
