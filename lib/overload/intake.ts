import { Break, SHORT_TURN_MS } from './break.js';
import type { LoopMeter } from './loop-meter.js';
import type { Loop } from './loop.js';

/** If the loop has accepted a connection in every turn for this long, more may be waiting in the kernel. */
const CROWDED_AFTER_MS = 50;
/** After a useless break, the next one waits this many times as long as that one took. */
const BACKOFF_FACTOR = 16;

/**
 * Says when to take a break from starting requests. While requests wait, a break follows each turn that starts some.
 * It goes on for either of two reasons:
 *
 * - New connections keep coming. Node accepts one in each turn. If each turn also ran a handler, we would see one
 *   request at a time, while a crowd waits in the kernel. The short turns of a break move that crowd into our backlog.
 * - The loop still runs long blocks. If we started more requests now, they would pile up between their I/O calls.
 */
export class Intake {
  private currentBreak: Break | undefined;
  private nextBreakAt = -Infinity;
  /** Since when every turn has accepted a connection. */
  private acceptingSince = Infinity;
  private running = 0;

  // These are about the current turn.
  private turnBeganAt: number;
  private connectionsBefore: number;
  private hasStartedInTurn = false;

  constructor(
    private readonly loop: Loop,
    private readonly meter: LoopMeter,
  ) {
    this.turnBeganAt = loop.now();
    this.connectionsBefore = loop.connections();
  }

  get isOnBreak(): boolean {
    return this.currentBreak !== undefined;
  }

  /** Whether a new request must wait, so that a break can show whether a crowd is behind it. */
  get needsBreak(): boolean {
    const crowdedSince = Math.max(this.acceptingSince, this.meter.idleAt, this.nextBreakAt);
    return this.turnBeganAt - crowdedSince > CROWDED_AFTER_MS;
  }

  noteStart(): void {
    this.running++;
    this.hasStartedInTurn = true;
  }

  noteEnd(startedAt: number): void {
    this.running--;
    this.currentBreak?.noteAnswer(startedAt);
  }

  /** Call it between two turns. */
  endTurn(now: number, hasBacklog: boolean): void {
    const connections = this.loop.connections();
    const hasAccepted = connections > this.connectionsBefore;
    this.acceptingSince = hasAccepted ? Math.min(this.acceptingSince, now) : Infinity;

    const { currentBreak } = this;
    if (currentBreak) {
      const turnMs = now - this.turnBeganAt;
      currentBreak.noteTurn(turnMs, this.running);
      const hasRunBlock = turnMs > SHORT_TURN_MS && this.meter.blockMs > SHORT_TURN_MS;
      const isNeeded = hasBacklog && (hasAccepted || hasRunBlock);
      if (!isNeeded || currentBreak.mustEnd(now)) this.endBreak(currentBreak, now);
    } else {
      const isNeeded = hasBacklog && (hasAccepted || this.hasStartedInTurn);
      if (isNeeded && now >= this.nextBreakAt) this.currentBreak = new Break(now, this.meter);
    }

    this.turnBeganAt = now;
    this.connectionsBefore = connections;
    this.hasStartedInTurn = false;
  }

  private endBreak({ since, wasUseless }: Break, now: number): void {
    const backoffMs = wasUseless ? BACKOFF_FACTOR * (now - since) : 0;
    this.nextBreakAt = now + backoffMs;
    this.currentBreak = undefined;
  }
}
