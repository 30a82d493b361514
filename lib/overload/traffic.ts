import { FadingMean } from './fading-mean.js';

/** The usual rate is the mean of this much of the past. */
const MEMORY_MS = 30_000;
/** We need this much of the past to say what is usual. */
const LEAST_HISTORY_MS = 1000;
/** The recent time between two requests is the mean of about this many, which is steady and still follows a surge. */
const GAPS_IN_MEAN = 16;
/** A longer time without requests counts as this, so that it does not hide the surge that follows. */
const LONGEST_GAP_MS = 1000;

/** How many requests one route starts in a millisecond. */
export class Traffic {
  lastStartAt = -Infinity;
  /** The rate is infinite while it is unknown, so that nothing looks like a surge. */
  usualRate = Infinity;
  /** How much of the past the usual rate is the mean of. */
  historyMs = 0;
  private readonly usual = new FadingMean(MEMORY_MS);
  private meanGapMs = 0;
  private startsSinceLearning = 0;

  get recentRate(): number {
    return this.meanGapMs > 0 ? 1 / this.meanGapMs : 0;
  }

  noteStart(now: number): void {
    const gapMs = Math.min(LONGEST_GAP_MS, now - this.lastStartAt);
    this.meanGapMs += (gapMs - this.meanGapMs) / GAPS_IN_MEAN;
    this.lastStartAt = now;
    this.startsSinceLearning++;
  }

  /** Adds the starts since the last call, which was `elapsedMs` ago, to what is usual. */
  learn(elapsedMs: number, now: number): void {
    this.usual.add(this.startsSinceLearning / elapsedMs, now, Math.min(MEMORY_MS, elapsedMs));
    this.startsSinceLearning = 0;
    this.historyMs = Math.min(MEMORY_MS, this.historyMs + elapsedMs);
    if (this.historyMs >= LEAST_HISTORY_MS) this.usualRate = this.usual.value;
  }
}
