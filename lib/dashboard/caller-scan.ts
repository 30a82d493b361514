import { setImmediate as nextTurn } from 'node:timers/promises';
import type { CallerState } from '../index.js';
import type { Ranking } from './protocol.js';
import { Top } from './top.js';

/** Scans then take at most a tenth of the time, however many keys Redis has. */
const REST_FACTOR = 9;
const SHORTEST_REST_MS = 2000;
/** A page that shows the limit asks more often than this. */
const UNWATCHED_MS = 10_000;
const CALLERS_PER_TURN = 500;

/** One pass over the callers of one limit. */
export class CallerScan {
  /** It never rejects. */
  readonly ended: Promise<void>;
  scanned = 0;
  isRunning = true;
  failure: { error: unknown } | undefined;
  private result: Pick<Ranking, 'busiest' | 'blocked'> | undefined;
  private readonly startedAt = Date.now();
  private watchedAt = this.startedAt;
  private restsUntil = Infinity;
  private isCancelled = false;

  constructor(callers: AsyncIterable<CallerState>) {
    this.ended = this.run(callers);
  }

  /** Undefined unless the scan has gone to the end. */
  get ranking(): Ranking | undefined {
    return this.result && { ...this.result, startedAt: this.startedAt, ageMs: Date.now() - this.startedAt };
  }

  /** A scan stops only at its next caller, which can be far off. So the next one waits, or they would pile up. */
  get isDue(): boolean {
    if (this.isRunning) return false;
    return this.isCancelled || Date.now() >= this.restsUntil;
  }

  watch(): void {
    this.watchedAt = Date.now();
  }

  /** Stops it, and lets the next one start with no rest. */
  cancel(): void {
    this.isCancelled = true;
  }

  private async run(callers: AsyncIterable<CallerState>): Promise<void> {
    try {
      this.result = await this.rank(callers);
    } catch (error) {
      this.failure = { error };
    }
    const now = Date.now();
    this.isRunning = false;
    this.restsUntil = now + Math.max(SHORTEST_REST_MS, REST_FACTOR * (now - this.startedAt));
  }

  private async rank(callers: AsyncIterable<CallerState>): Promise<CallerScan['result']> {
    const busiest = new Top(({ used }) => used);
    const blocked = new Top(({ blockedMs }) => blockedMs);
    for await (const caller of callers) {
      if (Date.now() - this.watchedAt > UNWATCHED_MS) this.cancel();
      if (this.isCancelled) return undefined;
      busiest.add(caller);
      blocked.add(caller);
      this.scanned++;
      // The app's requests and support's search go on meanwhile.
      if (this.scanned % CALLERS_PER_TURN === 0) await nextTurn();
    }
    return { busiest: busiest.toExcerpt(), blocked: blocked.toExcerpt() };
  }
}
