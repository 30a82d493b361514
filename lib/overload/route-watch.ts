/** A faster answer has waited for nothing, like a cache hit. It would hide the queue that the others are in. */
export const LEAST_LATENCY_MS = 5;
/** A sample has at least so many answers, over at least this long. */
const [SAMPLE_SIZE, SAMPLE_MS] = [6, 25];
/** A queue shows as latency that grows by this factor, so many times in a row. A slower dependency gives one step. */
const [GROWTH, STEPS] = [1.4, 2];
/** This much more latency is always a step. Otherwise a long queue that grows slowly would pass for normal. */
const LONG_STEP_MS = 200;
/** Each step must leave so many more requests running for each one that was answered. */
const PILE_UP = 0.1;
/** Throughput must have risen by this factor. Less can be chance, while a dependency is only getting slower. */
const BUSIER = 1.2;
/** From this much extra latency, a slow pile-up is enough, also if throughput has fallen. */
const [LONG_QUEUE_MS, SLOW_PILE_UP] = [500, 0.01];
/** Latency that has not grown for this long is the new normal. */
const SETTLE_MS = 5000;
/** How fast the usual latency follows. It rises slowly, or a growing queue would pass for normal. */
const [RISE_MS, FALL_MS] = [5000, 500];

/** The most latency that a route has without a queue worth the name. */
export function toleratedMs(usualMs: number): number {
  return 2 * usualMs + 20;
}

interface Sample {
  readonly startedAt: number;
  count: number;
  totalMs: number;
  leastMs: number;
  mostMs: number;
  /** The longest time with no answer. */
  gapMs: number;
}

/** Where the latency stood at its last step up. */
interface Step {
  readonly number: number;
  readonly at: number;
  readonly leastMs: number;
  readonly running: number;
  readonly answered: number;
}

/** Watches one route for evidence that something behind it is full: a pool, a lock, another service. */
export class RouteWatch {
  running = 0;
  /** Its mean latency with no queue. */
  usualMs = 0;
  /** Answers in each millisecond: usually, and when it was found to be full. */
  private usualRate = 0;
  fullRate = 0;
  private answered = 0;
  private lastAnswerAt = 0;
  private sample: Sample | undefined;
  private step: Step | undefined;

  /** @param isWatched False if the route makes requests wait on purpose. */
  constructor(
    readonly name: string,
    readonly isWatched: boolean = true,
  ) {}

  /** Notes an answer. Returns true if the route is full. `stalledAt` is when the loop last stalled. */
  observe(latencyMs: number, now: number, stalledAt: number): boolean {
    const sample = (this.sample ??= emptySample(now));
    sample.gapMs = Math.max(sample.gapMs, now - Math.max(this.lastAnswerAt, sample.startedAt));
    sample.leastMs = Math.min(sample.leastMs, latencyMs);
    sample.mostMs = Math.max(sample.mostMs, latencyMs);
    sample.totalMs += latencyMs;
    sample.count++;
    this.lastAnswerAt = now;
    this.answered++;
    if (sample.count < SAMPLE_SIZE || now - sample.startedAt < SAMPLE_MS) return false;
    this.sample = emptySample(now);
    const isFull = this.judge(sample, now, stalledAt);
    if (isFull) this.sample = this.step = undefined;
    return isFull;
  }

  private judge(
    { startedAt, count, totalMs, leastMs, mostMs, gapMs }: Sample,
    now: number,
    stalledAt: number,
  ): boolean {
    const [spanMs, meanMs, { step }] = [now - startedAt, totalMs / count, this];
    if (this.usualMs === 0 || (step && now - step.at > SETTLE_MS + leastMs))
      [this.usualMs, this.step] = [meanMs, undefined];
    if (leastMs < toleratedMs(this.usualMs)) {
      this.usualMs = follow(this.usualMs, meanMs, spanMs / (meanMs > this.usualMs ? RISE_MS : FALL_MS));
      this.usualRate = follow(this.usualRate, count / spanMs, spanMs / FALL_MS);
      this.step = undefined;
      return false;
    }
    // A queue delays neighbours alike, and lets them out one after another. Long polls and uploads do neither.
    const isLikeQueue = mostMs < 2 * leastMs && gapMs < leastMs / 2;
    if (!isLikeQueue || (step && leastMs < Math.min(GROWTH * step.leastMs, step.leastMs + LONG_STEP_MS))) return false;

    const { running, answered } = this;
    this.step = {
      number: step && this.hasPiledUp(step, leastMs, now, stalledAt) ? step.number + 1 : 0,
      at: now,
      leastMs,
      running,
      answered,
    };
    return this.step.number >= STEPS;
  }

  private hasPiledUp(since: Step, leastMs: number, now: number, stalledAt: number): boolean {
    const answered = this.answered - since.answered;
    const pileUp = (this.running - since.running) / answered;
    this.fullRate = answered / (now - since.at);
    if (leastMs > this.usualMs + LONG_QUEUE_MS) return pileUp > SLOW_PILE_UP;
    const expected = this.usualRate * (now - since.at);
    // Among few answers, chance can give even more.
    const isBusier = answered >= Math.max(BUSIER * expected, expected + Math.sqrt(expected));
    return pileUp > PILE_UP && isBusier && stalledAt < since.at - since.leastMs;
  }
}

function emptySample(startedAt: number): Sample {
  return { startedAt, count: 0, totalMs: 0, leastMs: Infinity, mostMs: 0, gapMs: 0 };
}

/** Moves an average towards a value, by as much as `weight` lifetimes of that average have passed. */
function follow(average: number, value: number, weight: number): number {
  return value + (average - value) * Math.exp(-weight);
}
