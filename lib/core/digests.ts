import { detached, sha256 } from './key.js';

/** With a limit's tag, a Redis key under the default prefix is 30 bytes. That is the most that fits in 32 bytes there. */
export const DIGEST_LENGTH = 16;
/** Longer keys are always hashed, so that callers cannot choose how much memory they use. */
export const LONGEST_PLAIN_KEY = 44;
const MAX_DIGESTS = 20_000;
const MISSES_BETWEEN_CLEARS = 10 * MAX_DIGESTS;

/** Hashes keys, and keeps the recent digests. Callers come back, and finding a digest is faster than making it. */
export class Digests {
  private readonly recent = new Map<string, string>();
  private misses = 0;

  constructor(private readonly letter: string) {}

  of(text: string): string {
    const known = this.recent.get(text);
    if (known !== undefined) return known;

    // UTF-8 would turn every lone surrogate into the same character. JSON keeps them apart.
    const input = text.isWellFormed() ? this.letter + text : JSON.stringify(text);
    const digest = sha256(input, DIGEST_LENGTH);
    this.remember(text, digest);
    return digest;
  }

  /** A full cache takes no new keys until it is next cleared. Else a flood of new keys would pay to fill it all the time. */
  private remember(text: string, digest: string): void {
    this.misses++;
    if (this.misses % MISSES_BETWEEN_CLEARS === 0) this.recent.clear();

    const hasRoom = this.recent.size < MAX_DIGESTS;
    if (hasRoom && text.length <= LONGEST_PLAIN_KEY) this.recent.set(detached(text), detached(digest));
  }
}
