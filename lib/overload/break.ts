import type { LoopMeter } from './loop-meter.js';

/** A longer turn has also run a handler that had started before the break, or a slice of a job in the background. */
export const SHORT_TURN_MS = 15;
/** A break ends when its short turns have taken this long, so that most of the CPU still goes to handlers. */
const MOST_SHORT_TURNS_MS = 5;
/** Long blocks make turns long and breaks rare. The short turns may then take as long as this many blocks. */
const SHORT_TURNS_IN_BLOCKS = 2;
/** Handlers may use this many long turns in a row before one of them answers. More must be the work of a job. */
const MOST_SILENT_TURNS = 2;
/** A break ends after this long in any case. */
const LONGEST_MS = 1000;

/**
 * A time in which we start no request from the backlog. Turns then get short as soon as the running handlers are done.
 * If they stay long, a job in the background has the CPU, and the break only delays requests.
 */
export class Break {
  /** A request that started from this time on may still be using the CPU. */
  private readonly recentSince: number;
  private readonly mostShortTurnsMs: number;
  private shortTurnsMs = 0;
  /** How many turns in a row have been long, and have answered no recent request. */
  private silentTurns = 0;
  private hasAnsweredInTurn = false;
  private hasFoundJob = false;

  constructor(
    readonly since: number,
    meter: LoopMeter,
  ) {
    this.recentSince = since - meter.lagMs(since);
    this.mostShortTurnsMs = Math.max(MOST_SHORT_TURNS_MS, SHORT_TURNS_IN_BLOCKS * meter.blockMs);
  }

  get wasUseless(): boolean {
    return this.hasFoundJob && this.shortTurnsMs === 0;
  }

  mustEnd(now: number): boolean {
    return this.hasFoundJob || this.shortTurnsMs >= this.mostShortTurnsMs || now - this.since >= LONGEST_MS;
  }

  /** An older request, such as a long poll, does not explain a long turn. */
  noteAnswer(startedAt: number): void {
    if (startedAt >= this.recentSince) this.hasAnsweredInTurn = true;
  }

  /** @param running How many requests the process still runs. */
  noteTurn(turnMs: number, running: number): void {
    if (turnMs <= SHORT_TURN_MS) {
      this.shortTurnsMs += turnMs;
    } else if (this.hasAnsweredInTurn) {
      this.silentTurns = 0;
    } else {
      this.silentTurns++;
      this.hasFoundJob = running === 0 || this.silentTurns > MOST_SILENT_TURNS;
    }
    this.hasAnsweredInTurn = false;
  }
}
