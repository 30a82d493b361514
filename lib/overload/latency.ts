import { FadingMean } from './fading-mean.js';

/** A faster answer has waited for nothing, like a cache hit. Such answers would hide the queue that the others are in. */
export const INSTANT_MS = 5;
/** An answer is slow from this many times the usual latency. A pool then has enough waiting to stay busy after a cut. */
const SLOW_FACTOR = 1.5;
/** A slow answer must also take this much longer, because nobody minds a shorter delay. */
const SLOW_EXTRA_MS = 40;
/** A delay of less than this share of a slow answer's is noise. */
const NO_DELAY_SHARE = 0.2;
/** A streak is this many slow answers in a row. A queue delays every answer, and chance seldom delays so many. */
const STREAK_LENGTH = 8;
/** The usual latency follows this much of the past. With less, a queue that grows slowly would pass for normal. */
const MEMORY_MS = 30_000;
/**
 * An answer counts as at most this many usual ones, so that one long poll does not move the mean. That holds from the
 * second answer on, or a queue that forms as the process starts would make a cheap route look heavy.
 */
const OUTLIER_FACTOR = 4;
/** Answers that stay slow for this long, and are in no queue that we can find, are the new normal. */
const SETTLE_MS = 5000;

/** One answer, or the mean of several. */
export interface Sample {
  readonly latencyMs: number;
  /** How many requests of its route were running when the request began. */
  readonly running: number;
}

/** Knows how long one route usually takes, and notices when all of its answers are slow. */
export class Latency {
  /** The first streak since the last quick answer. */
  firstStreak: Sample | undefined;
  /** How much longer than usual the last few answers took. */
  delayMs = 0;
  private firstStreakAt = 0;
  /** A latency that has turned out not to come from a queue. */
  private toleratedMs = 0;
  private readonly usual = new FadingMean(MEMORY_MS);
  private answersLearned = 0;
  private slowAnswers: Sample[] = [];

  get usualMs(): number {
    return Math.max(INSTANT_MS, this.usual.value);
  }

  /** From this latency, an answer is slow. */
  get slowMs(): number {
    return slowFrom(Math.max(this.usualMs, this.toleratedMs));
  }

  /** Whether there have been enough answers to say what is usual. */
  get isKnown(): boolean {
    return this.answersLearned >= STREAK_LENGTH;
  }

  get isSlowOnAverage(): boolean {
    return this.usualMs + this.delayMs >= this.slowMs;
  }

  /** Whether the last few answers took as long as usual. */
  get hasNoDelay(): boolean {
    return this.delayMs < NO_DELAY_SHARE * (slowFrom(this.usualMs) - this.usualMs);
  }

  /** @param lagMs How much of the latency the event loop itself may have caused. */
  isSlow(latencyMs: number, lagMs: number): boolean {
    return this.isKnown && latencyMs >= this.slowMs + lagMs;
  }

  noteDelay(latencyMs: number): void {
    this.delayMs += (latencyMs - this.usualMs - this.delayMs) / STREAK_LENGTH;
  }

  noteQuickAnswer(latencyMs: number, now: number): void {
    if (!this.isKnown) return this.learn(latencyMs, now);
    this.noteRecovery(latencyMs);

    const isAsUsual = !this.firstStreak && this.toleratedMs === 0;
    if (isAsUsual) {
      // The slow answers before this one were chance, and so belong to what is usual.
      for (const answer of this.slowAnswers) this.learn(answer.latencyMs, now);
      this.learn(latencyMs, now);
    }
    this.forgetStreaks();
  }

  /** Under a cap, even a quick answer may have been in a queue. So it does not change a usual latency that is known. */
  noteQuickAnswerUnderCap(latencyMs: number, now: number): void {
    if (!this.isKnown) return this.learn(latencyMs, now);
    this.noteRecovery(latencyMs);
    this.forgetStreaks();
  }

  /** Adds a slow answer to the streak. Gives the mean of the streak if that is now complete. */
  extendStreak(answer: Sample, now: number): Sample | undefined {
    this.slowAnswers.push(answer);
    if (this.slowAnswers.length < STREAK_LENGTH) return undefined;

    const streak = meanOf(this.slowAnswers);
    this.slowAnswers = [];
    if (!this.firstStreak) {
      this.firstStreak = streak;
      this.firstStreakAt = now;
    }
    return streak;
  }

  /** Whether the answers have been slow for so long that this is the new normal. */
  hasSettled(streak: Sample, now: number): boolean {
    return now - this.firstStreakAt > SETTLE_MS + streak.latencyMs;
  }

  /** Takes this latency as normal, until the route is as quick as before. */
  tolerate(latencyMs: number): void {
    this.toleratedMs = latencyMs;
    this.forgetStreaks();
  }

  private noteRecovery(latencyMs: number): void {
    this.noteDelay(latencyMs);
    if (latencyMs < slowFrom(this.usualMs)) this.toleratedMs = 0;
  }

  private learn(latencyMs: number, now: number): void {
    const mostMs = this.answersLearned > 0 ? OUTLIER_FACTOR * this.usualMs : Infinity;
    this.usual.add(Math.min(latencyMs, mostMs), now);
    this.answersLearned++;
  }

  private forgetStreaks(): void {
    if (this.slowAnswers.length > 0) this.slowAnswers = [];
    this.firstStreak = undefined;
  }
}

function slowFrom(usualMs: number): number {
  return SLOW_FACTOR * usualMs + SLOW_EXTRA_MS;
}

function meanOf(samples: readonly Sample[]): Sample {
  const mean = (field: keyof Sample): number => samples.reduce((sum, each) => sum + each[field], 0) / samples.length;
  return { latencyMs: mean('latencyMs'), running: mean('running') };
}
