// After a stall of the event loop, calls hold turns that are long past. If they all left, they would leave together.
import type { Attempt, Line } from './line.js';

/** Only so many milliseconds' worth of turns may go together. */
const STALL_MS = 20;

/** A turn that is too old. `endsAt` is where it would end if it were the oldest that may still be used. */
interface Missed {
  readonly line: Line;
  readonly endsAt: number;
}

/** A call that has missed its turn asks again. But not for ever, or a process that is always slow would serve nobody. */
export function mayLeave(attempt: Attempt, now: number): boolean {
  const { owner, admission } = attempt;
  const missed = missedTurns(attempt, now);
  if (missed.length === 0) return true;
  if (!owner.wasStalled || owner.lane.lines.some(({ forecast }) => forecast.unblockedAt > now)) return false;
  return useRecentTurns(missed, now) || !admission!.isHeld;
}

function missedTurns({ owner, takes, admission }: Attempt, now: number): Missed[] {
  const missed: Missed[] = [];
  for (const [i, line] of owner.lane.lines.entries()) {
    const turnMs = takes[i].rule.drainMs(takes[i].units);
    const oldestAt = Math.max(line.caughtUpTo, now - STALL_MS);
    if (takes[i].rule.hasRate && admission!.turns[i] < oldestAt) missed.push({ line, endsAt: oldestAt + turnMs });
  }
  return missed;
}

/** Swaps missed turns for recent ones, if there are any left. At a high rate, to ask again for all is itself a stall. */
function useRecentTurns(missed: readonly Missed[], now: number): boolean {
  if (missed.some(({ endsAt }) => endsAt > now)) return false;
  for (const { line, endsAt } of missed) line.caughtUpTo = endsAt;
  return true;
}
