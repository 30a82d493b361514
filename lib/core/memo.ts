import { detached } from './key.js';

/** The result for a longer text is not kept, so that callers cannot choose how much memory they use. */
const LONGEST_TEXT = 44;
const MAX_RESULTS = 20_000;
const MISSES_BETWEEN_CLEARS = 10 * MAX_RESULTS;

/** A fast path. The same clients come back, and to look up a result for a key or an address is faster than to compute it. */
export class Memo<Result extends string | boolean> {
  private readonly results = new Map<string, Result>();
  private misses = 0;

  /** @param compute It must always give the same result for the same text. */
  constructor(private readonly compute: (text: string) => Result) {}

  of(text: string): Result {
    const known = this.results.get(text);
    if (known !== undefined) return known;

    const result = this.compute(text);
    this.remember(text, result);
    return result;
  }

  /** A full memo takes no new texts until it is next cleared. Else a flood of new keys would pay to fill it all the time. */
  private remember(text: string, result: Result): void {
    this.misses++;
    if (this.misses % MISSES_BETWEEN_CLEARS === 0) this.results.clear();
    if (this.results.size >= MAX_RESULTS || text.length > LONGEST_TEXT) return;

    const kept = typeof result === 'string' ? (detached(result) as Result) : result;
    this.results.set(detached(text), kept);
  }
}
