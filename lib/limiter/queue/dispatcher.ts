import type { Engine } from '../engine.js';
import { type Line, NO_COSTS, type Waiter } from './line.js';
import type { LineTable } from './line-table.js';
import { refuseOrSeat } from './seats.js';
import type { Sender } from './sender.js';
import { lineWithWaiterAhead, sendTimeIn, slowestLine } from './timing.js';

/** Two moves are ordinary: to a call's own limit, and back to a shared one. A third means that it has lost a turn. */
const MOVES_BEFORE_KEEPING_TURN = 3;
const SHORTEST_KEPT_TURN_MS = 250;

/** Decides what a line does next: it sends a waiter's takes, moves a flow to another line, or sleeps. */
export class Dispatcher {
  constructor(
    private readonly engine: Engine,
    private readonly table: LineTable,
    private readonly sender: Sender,
  ) {}

  /** Takes one step for a line that has been woken. If there may be another step, the line is woken again. */
  serve(line: Line): void {
    line.cancelTimer?.();
    const now = this.engine.clock.now();
    const waiter = line.next(now);
    if (!waiter) return this.sleep(line, Infinity, now);

    // We may know more now than when the waiter joined.
    refuseOrSeat(waiter, NO_COSTS, now);
    if (waiter.stage === 'done') return;

    // A line keeps a turn for one waiter only. One that was taken by another waiter may be free by now.
    if (waiter.keepsTurn(now)) {
      for (const needed of waiter.flow.lines) needed.keepTurnFor(waiter, now);
    }

    const slowest = slowestLine(waiter, line, now);
    if (slowest !== line) return this.move(waiter, { from: line, to: slowest }, now);

    const sendAt = sendTimeIn(line, waiter, now);
    if (sendAt > now) return this.sleep(line, sendAt, now);

    // All its lines have room. But in one of them, that room may be meant for another waiter.
    const contested = lineWithWaiterAhead(waiter, line, now);
    if (contested) return this.move(waiter, { from: line, to: contested }, now);

    void this.sender.sendTakes(waiter, line, now);
    line.wake();
  }

  /** Parks the waiter's flow in the line that holds it up, where it is not in the way of calls that could go. */
  private move(waiter: Waiter, { from, to }: { from: Line; to: Line }, now: number): void {
    // A line that only waits for its first answer from the store has not cost the waiter a turn.
    const isRealMove = to.forecast.lastAnswer !== undefined;
    if (isRealMove && !waiter.keepsTurn(now)) waiter.moves++;
    if (waiter.moves === MOVES_BEFORE_KEEPING_TURN) this.keepTurn(waiter, now);

    waiter.flow.parkIn(to);
    to.wake();
    from.wake();
  }

  /**
   * Makes all the waiter's lines leave room for it, for as long again as it has waited. So it gets enough time in the
   * end, but cannot hold up the others for ever.
   */
  private keepTurn(waiter: Waiter, now: number): void {
    const waitedMs = now - waiter.arrivedAt;
    waiter.moves = 0;
    waiter.keptTurn = {
      since: this.engine.backend.now() - waitedMs,
      until: now + Math.max(waitedMs, SHORTEST_KEPT_TURN_MS),
    };
    for (const line of waiter.flow.lines) {
      line.keepTurnFor(waiter, now);
      line.wake();
    }
  }

  /** The line has no takes to send before `sendAt`. It wakes then, or sooner for a poll or the end of a kept turn. */
  private sleep(line: Line, sendAt: number, now: number): void {
    const kept = line.keptAheadOf(line.firstParked, now);
    const keptTurnEndsAt = kept?.keptTurn?.until ?? Infinity;
    const wakeAt = Math.min(sendAt, keptTurnEndsAt);

    // The store's answer will wake the line, and tell it as much as a poll would.
    if (line.forecast.expectsAnswer) return this.wakeAt(line, wakeAt, now);

    // The process waits here for a waiter that keeps its turn, even if that waiter is parked in another line.
    const waiter = kept ?? line.firstParked;
    if (!waiter) return this.stopWaiting(line);

    const nextPollAt = this.sender.pollIfDue(line, waiter, now);
    this.wakeAt(line, Math.min(wakeAt, nextPollAt), now);
  }

  private wakeAt(line: Line, time: number, now: number): void {
    if (time < Infinity) line.cancelTimer = this.engine.clock.schedule(time - now, () => line.wake());
  }

  private stopWaiting(line: Line): void {
    line.claimKeeper.withdraw();
    this.table.forgetIfUnused(line);
  }
}
