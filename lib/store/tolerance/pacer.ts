// Fake timers leave these imports alone, so a test that uses them still gets its answers.
import { nextTick } from 'node:process';
import { setImmediate } from 'node:timers';

/** To watch a turn costs a quiet server a tenth of its speed. So after a quiet turn, this many answers go unwatched. */
const UNWATCHED_ANSWERS = 32;

/**
 * Says when the caller gets an answer that the process has decided by itself.
 *
 * The first request in a turn of the event loop gets it at once, so a quiet server waits for nothing. Later requests
 * get theirs at the end of the turn. A server that first reads many requests, and then answers them all, is faster.
 */
export class Pacer {
  private isWatchingTurn = false;
  private unwatchedAnswers = 0;
  private isGathering = false;
  private gathered: (() => void)[] = [];

  answer<T>(value: T): Promise<T> {
    if (this.isGathering) return new Promise((resolve) => this.gathered.push(() => resolve(value)));

    if (this.unwatchedAnswers > 0) {
      this.unwatchedAnswers--;
    } else if (!this.isWatchingTurn) {
      this.watchTurn();
      // Until the next tick, the calls come from the same request, or from one loop.
      nextTick(this.gather);
    }
    return Promise.resolve(value);
  }

  /** From now on, the answers of this turn wait for its end. */
  readonly gather = (): void => {
    if (!this.isWatchingTurn) this.watchTurn();
    this.isGathering = true;
  };

  private watchTurn(): void {
    this.isWatchingTurn = true;
    setImmediate(this.onEndOfTurn);
  }

  private readonly onEndOfTurn = (): void => {
    this.isWatchingTurn = false;
    this.isGathering = false;
    if (this.gathered.length === 0) this.unwatchedAnswers = UNWATCHED_ANSWERS;
    for (const release of this.gathered.splice(0)) release();
  };
}
