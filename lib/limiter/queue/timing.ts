// When a waiter may send its takes, and which of its lines holds it up. Nothing here changes anything.
import type { Line, Waiter } from './line.js';

/** How long before its turn a take may reach the store. Without this, each late timer and slow packet would waste rate. */
const LEAD_MS = 15;
/** We send a take this much later than we might, so that jitter does not get it refused. */
const JITTER_MS = 2;

/** How far off the turn may be that a take gets now. The turn must not be after the waiter's deadline. */
export function leadMs({ deadline }: Waiter, now: number): number {
  return Math.min(LEAD_MS, Math.max(0, deadline - now));
}

/** When this line lets the waiter send its takes. Infinity means that only an answer from the store can change that. */
export function sendTimeIn(line: Line, waiter: Waiter, now: number): number {
  const pausedUntil = line.forecast.pausedUntil(waiter.demandIn(line));
  return Math.max(now, roomTimeIn(line, waiter, now), pausedUntil);
}

/** The line that lets the waiter send last. In a tie, the waiter stays where it is parked. */
export function slowestLine(waiter: Waiter, parkedIn: Line, now: number): Line {
  let slowest = parkedIn;
  for (const line of waiter.flow.lines) {
    if (line !== slowest && sendTimeIn(line, waiter, now) > sendTimeIn(slowest, waiter, now)) slowest = line;
  }
  return slowest;
}

/** Another of the waiter's lines, in which it would pass a waiter that should go first. */
export function lineWithWaiterAhead(waiter: Waiter, parkedIn: Line, now: number): Line | undefined {
  return waiter.flow.lines.find((line) => line !== parkedIn && hasWaiterAhead(line, waiter, now));
}

/** Whether a line in which a flow is parked has room for its next waiter. */
export function isAboutToMove(line: Line, now: number): boolean {
  return roomTimeIn(line, line.next(now)!, now) <= now;
}

/** When the store should admit the waiter's take in this line, with room left for a waiter that keeps its turn here. */
function roomTimeIn(line: Line, waiter: Waiter, now: number): number {
  const kept = line.keptAheadOf(waiter, now);
  const costAhead = kept && kept !== waiter ? kept.demandIn(line).cost : 0;
  const earlyMs = Math.max(0, leadMs(waiter, now) - JITTER_MS);
  return line.forecast.expectedTurnAt(waiter.demandIn(line), costAhead, now, earlyMs);
}

function hasWaiterAhead(line: Line, waiter: Waiter, now: number): boolean {
  const other = line.next(now);
  if (!other) return false;
  if (other.priority !== waiter.priority) return other.priority > waiter.priority;
  if (waiter.keepsTurn(now)) return false;
  // The other waiter needs more room than there is. It would starve if cheaper calls could always pass it.
  return sendTimeIn(line, other, now) > now;
}
