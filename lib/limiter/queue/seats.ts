// `maxQueue` counts only the calls that really have to wait, and not those that the store is about to admit. Each call
// that has to wait takes a *seat* in all its lines. `costsAhead` are those of the waiters before it in its own flow.
import { costIn, type Costs, type Line, type Seat, type Waiter } from './line.js';
import { findRefusal, queueIsFull } from './refusals.js';

/** Refuses the waiter if it cannot be served. Otherwise, if it cannot go at once, it gets its seats. */
export function refuseOrSeat(waiter: Waiter, costsAhead: Costs, now: number): void {
  const refusal = findRefusal(waiter, costsAhead, now);
  if (refusal) return waiter.refuse(refusal);
  if (waiter.seats) return;

  const mustWait = waiter.flow.lines.some((line) => mustWaitIn(line, waiter, costIn(costsAhead, line), now));
  if (mustWait) seatIfRoom(waiter, costsAhead, now);
}

/** A full line gives up a waiter of a lower priority. If it has none, this waiter is refused. */
export function seatIfRoom(waiter: Waiter, costsAhead: Costs, now: number): void {
  const { lines } = waiter.flow;
  const lineWithoutRoom = lines.find((line) => isFullFor(waiter, line) && !hasLowerPriority(line, waiter));
  if (lineWithoutRoom) return waiter.refuse(queueIsFull(waiter, lineWithoutRoom, costsAhead, now));

  for (const line of lines) {
    if (isFullFor(waiter, line)) refuseLowest(line, now);
  }
  waiter.seats = lines.map((line): Seat => ({ waiter, line, heapIndex: 0 }));
  for (const seat of waiter.seats) seat.line.seats.add(seat);

  // The listener may end the wait, so it must not run in the middle of our work.
  if (waiter.onWait) void Promise.resolve().then(waiter.onWait);
}

function mustWaitIn(line: Line, waiter: Waiter, costAhead: number, now: number): boolean {
  const { forecast } = line;
  if (forecast.isStoreUnavailable) return true;
  if (forecast.expectedTurnAt(waiter.demandIn(line), costAhead, now) > now) return true;

  // There is room, but it may be for a call that waits already.
  const next = line.next(now);
  return next?.seats !== undefined && next !== waiter && next.priority >= waiter.priority;
}

function isFullFor(waiter: Waiter, line: Line): boolean {
  const { rule } = waiter.demandIn(line);
  return rule.enforced && line.seats.size >= rule.maxQueue;
}

function hasLowerPriority(line: Line, waiter: Waiter): boolean {
  const lowest = line.seats.first?.waiter;
  return lowest !== undefined && lowest.priority < waiter.priority;
}

function refuseLowest(line: Line, now: number): void {
  const lowest = line.seats.first?.waiter;
  lowest?.refuse(queueIsFull(lowest, line, lowest.flow.queuedCosts, now));
}
