/** An answer that takes this much longer than the shortest round trip was held up by a stall. */
const SLACK_MS = 1;
/** With each answer, the shortest round trip may grow by this much. So it follows a link that gets slower. */
const GROWTH_MS = 1;

/** Knows how long the store takes to answer when nothing stalls. Its times are on the process's clock. */
export class RoundTrip {
  private shortestMs: number | undefined;

  /** Before the first answer we expect no delay. So on a slow link, a process's first calls seem stalled, and ask twice. */
  get usualMs(): number {
    return this.shortestMs ?? 0;
  }

  /** Call it as the request is sent, because later answers may be held up by the same stall. */
  answerDueAt(sentAt: number): number {
    return sentAt + this.usualMs + SLACK_MS;
  }

  noteAnswer(sentAt: number, now: number): void {
    this.shortestMs = Math.min(now - sentAt, (this.shortestMs ?? Infinity) + GROWTH_MS);
  }
}
